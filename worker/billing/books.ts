import type { Counters } from '../../protocol/counters.ts'
import { type Account, openAccount, type Reading } from './account.ts'
import { Accrual } from './accrual.ts'
import { FIGURES } from './figures.ts'
import { Shares } from './shares.ts'
import type { Tariffs } from './tariffs.ts'

const ADD_LINE = `INSERT INTO lines_v1 VALUES (?, ?, ?, ?, ${FIGURES.map(() => '?').join()})
  ON CONFLICT DO UPDATE SET ${FIGURES.map((name) => `${name} = ${name} + excluded.${name}`).join()}`

/** An instant, and the prices up to it. */
export interface Moment {
  nowMs: number
  tariffs: Tariffs
}

export interface Posting {
  /** Null for a first reading. */
  before: Account | null
  after: Account
}

/** A project's accounts and their lines. Every method is synchronous, and so atomic. */
export class Books {
  readonly #sql: SqlStorage
  readonly #shares: Shares

  constructor(sql: SqlStorage) {
    this.#sql = sql
    this.#shares = new Shares(sql)
    sql.exec(`
      CREATE TABLE IF NOT EXISTS accounts_v1 (id TEXT PRIMARY KEY, createdAt INTEGER, deletedAt INTEGER, labels TEXT, json TEXT);
      CREATE INDEX IF NOT EXISTS accounts_by_age ON accounts_v1 (createdAt, id);
      CREATE INDEX IF NOT EXISTS open_accounts ON accounts_v1 (id) WHERE deletedAt IS NULL;
      CREATE TABLE IF NOT EXISTS lines_v1 (account TEXT, day INTEGER, days INTEGER, run TEXT,
        ${FIGURES.map((name) => `${name} INTEGER`).join()}, PRIMARY KEY (account, day, days, run)) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS lines_by_end ON lines_v1 (day + days);`)
  }

  find(id: string): Account | null {
    const query = 'SELECT labels, json FROM accounts_v1 WHERE id = ?'
    const [row] = this.#sql.exec<{ labels: string; json: string }>(query, id).toArray()
    return row ? { ...JSON.parse(row.json), labels: JSON.parse(row.labels) } : null
  }

  post(reading: Reading, { nowMs, tariffs }: Moment): Posting {
    const { id, name, labels, isDeleted, activity } = reading
    const before = this.find(id)
    const accrual = new Accrual(before ?? openAccount(reading, nowMs), tariffs)
    const { account } = accrual
    accrual.storeUntil(nowMs)
    if (activity) accrual.count(activity.counters, nowMs)
    const heirs: string[] = []
    if (account.deletedAtMs === null) {
      const storedBytes = isDeleted ? 0 : reading.storedBytes
      heirs.push(...this.#shares.hold(id, isDeleted ? [] : reading.layers))
      const billedBytes = this.#shares.billedBytes(id, storedBytes)
      // What is being deleted may have given up its name already.
      Object.assign(account, {
        name: isDeleted ? (name ?? account.name) : name,
        labels,
        activity,
        storedBytes,
        billedBytes,
        deletedAtMs: isDeleted ? nowMs : null,
      })
    }
    this.#save(accrual)
    for (const heir of heirs)
      this.#revise(heir, tariffs, (other) => {
        other.storeUntil(nowMs)
        other.account.billedBytes = this.#shares.billedBytes(heir, other.account.storedBytes)
      })
    return { before, after: account }
  }

  /** A host's last word on a deleted sandbox, which may come long after the delete if the host was away. */
  postLate(id: string, hostId: string, counters: Counters, { nowMs, tariffs }: Moment): void {
    this.#revise(id, tariffs, (accrual) => {
      const { activity, counters: known } = accrual.account
      if (activity?.hostId === hostId) accrual.count({ ...counters, standbyMs: known.standbyMs }, nowMs)
    })
  }

  #revise(id: string, tariffs: Tariffs, change: (accrual: Accrual) => void): void {
    const account = this.find(id)
    if (!account) return
    const accrual = new Accrual(account, tariffs)
    change(accrual)
    this.#save(accrual)
  }

  #save({ account, lines }: Accrual): void {
    const { id, createdAtMs, deletedAtMs, labels } = account
    const put = `INSERT INTO accounts_v1 VALUES (?, ?, ?, ?, ?)
      ON CONFLICT DO UPDATE SET deletedAt = excluded.deletedAt, labels = excluded.labels, json = excluded.json`
    // The labels are kept apart, so that a report need not parse them.
    this.#sql.exec(
      put,
      id,
      createdAtMs,
      deletedAtMs,
      JSON.stringify(labels),
      JSON.stringify({ ...account, labels: {} }),
    )
    for (const line of lines)
      this.#sql.exec(ADD_LINE, id, line.day, line.days, line.run, ...FIGURES.map((name) => line[name]))
  }
}
