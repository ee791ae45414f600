// Sums of a ledger's lines. What a sleeper has used since its last reading is worked out on the way, and not stored.
import { ApiError } from '../../protocol/errors.ts'
import type { Page } from '../../protocol/fields.ts'
import type { Usage, UsageQuery, UsageRow, UsageScope } from '../../protocol/usage.ts'
import { cursorAfter, toTime, toTimeOrNull } from '../database/database.ts'
import type { Account } from './account.ts'
import { Accrual } from './accrual.ts'
import type { Moment } from './books.ts'
import { addShare, DAY_MS, dayOf, type Days, FIGURES, type Figures, type Line, NO_FIGURES, toUsage } from './figures.ts'

const SUMS = FIGURES.map((name) => `total(${name}) AS ${name}`).join()
const HAS_LABEL = 'EXISTS (SELECT 1 FROM json_each(labels) WHERE key = ? AND value = ?)'
const NO_ACCOUNT = { kind: null, name: null, sandboxId: null, createdAt: null, deletedAt: null }
const NO_KEY = { sql: "''", values: [] }
const LAST_DAY = dayOf(Date.UTC(9999, 11, 31))

interface Clause {
  sql: string
  values: SqlStorageValue[]
}

interface Sum {
  figures: Figures
  storedBytes: number
}

interface Entry {
  key: string
  line: Line
  storedBytes: number
}

type Paging = Pick<UsageQuery, 'cursor' | 'limit'>

function newSum(): Sum {
  return { figures: { ...NO_FIGURES }, storedBytes: 0 }
}

function wrongCursor(): ApiError {
  return new ApiError('invalid_request', 'cursor: must be the nextCursor of an earlier page with the same groupBy.')
}

/** In hex, which SQLite and JavaScript put in the same order. A "-" stands for none, and comes first. */
function asKey(text: string, ...values: string[]): Clause {
  return { sql: `(SELECT iif(it IS NULL, '-', '_' || hex(it)) FROM (SELECT ${text} AS it))`, values }
}

function fromKey(key: string): string | null {
  const bytes = Uint8Array.from(key.slice(1).match(/../g) ?? [], (pair) => Number.parseInt(pair, 16))
  return key === '-' ? null : new TextDecoder('utf-8', { fatal: false, ignoreBOM: true }).decode(bytes)
}

/** One report, of the accounts and days in a scope. */
export class Report {
  readonly #sql: SqlStorage
  readonly #moment: Moment
  readonly #days: Days
  readonly #filter: Clause
  #total: Sum | undefined

  /** With an `id`, it is of that account alone. */
  constructor(sql: SqlStorage, moment: Moment, { from, to, label, id }: UsageScope & { id?: string }) {
    this.#sql = sql
    this.#moment = moment
    this.#days = { from: from ? dayOf(Date.parse(from)) : 0, to: (to ? dayOf(Date.parse(to)) : LAST_DAY) + 1 }
    this.#filter = {
      sql: [...label.map(() => HAS_LABEL), id ? 'id = ?' : '1'].join(' AND '),
      values: [...label.flatMap(({ key, value }) => [key, value]), ...(id ? [id] : [])],
    }
  }

  /** Ask for it after a page, which may have summed it on the way. */
  total(): Usage {
    const { figures, storedBytes } = this.#total ?? this.#pass(NO_KEY, 'k', () => {})
    return toUsage(figures, storedBytes)
  }

  page({ groupBy, ...paging }: Paging & Pick<UsageQuery, 'groupBy'>): Page<UsageRow> {
    if (groupBy === 'sandbox') return this.#byAccount(paging)
    if (groupBy === 'day') return this.#byDay(paging)
    if (groupBy === 'run') return this.#byKey(asKey("nullif(run, '')"), paging, { hasBytes: false })
    const value = asKey('(SELECT value FROM json_each(labels) WHERE key = ?)', groupBy.slice('label:'.length))
    return this.#byKey(value, paging, { hasBytes: true })
  }

  /** The lines that touch the days, with their keys. Those of a single day come already summed, by `groups`. */
  *#entries(key: Clause, groups: 'k' | 'day'): Generator<Entry> {
    const { from, to } = this.#days
    const needsAccount = this.#filter.values.length + key.values.length > 0
    const source = `FROM lines_v1 ${needsAccount ? 'JOIN accounts_v1 ON id = account' : ''}
      WHERE day + days > ? AND day < ? AND ${this.#filter.sql}`
    const stored = [
      `SELECT ${key.sql} AS k, day, days, run, ${SUMS} ${source} AND days = 1 GROUP BY ${groups}`,
      `SELECT ${key.sql} AS k, day, days, run, ${FIGURES.join()} ${source} AND days > 1`,
    ]
    for (const query of stored)
      for (const line of this.#sql.exec<Line & { k: string }>(query, ...key.values, from, to, ...this.#filter.values))
        yield { key: line.k, line, storedBytes: 0 }

    const open = `SELECT ${key.sql} AS k, json FROM (SELECT *, json ->> '$.activity.runId' AS run FROM accounts_v1
      WHERE deletedAt IS NULL AND createdAt < ? AND ${this.#filter.sql})`
    const nothing = { ...NO_FIGURES, day: 0, days: 0, run: '' }
    for (const { k, json } of this.#sql.exec<{ k: string; json: string }>(
      open,
      ...key.values,
      to * DAY_MS,
      ...this.#filter.values,
    )) {
      const { account, lines } = this.#projected(JSON.parse(json))
      yield { key: k, line: nothing, storedBytes: account.billedBytes }
      for (const line of lines) yield { key: k, line, storedBytes: 0 }
    }
  }

  /** Returns the total. */
  #pass(key: Clause, groups: 'k' | 'day', visit: (entry: Entry) => void): Sum {
    const total = newSum()
    for (const entry of this.#entries(key, groups)) {
      this.#addTo(total, entry)
      visit(entry)
    }
    return (this.#total = total)
  }

  #addTo(sum: Sum, { line, storedBytes }: Entry): Sum {
    addShare(sum.figures, line, this.#days)
    sum.storedBytes += storedBytes
    return sum
  }

  #projected(account: Account): Accrual {
    return new Accrual(account, this.#moment.tariffs).project(this.#moment.nowMs)
  }

  /** Of the first `count` keys after `after`, in their order. Later ones are dropped on the way, which bounds the memory. */
  #sums(by: Clause, after: string | undefined, count: number): Map<string, Sum> {
    let sums = new Map<string, Sum>()
    let last: string | undefined
    const firstOnes = (): [string, Sum][] => [...sums].toSorted(([a], [b]) => (a < b ? -1 : 1)).slice(0, count)
    this.#pass(by, 'k', (entry) => {
      const { key } = entry
      if ((after !== undefined && key <= after) || (last !== undefined && key > last)) return
      sums.set(key, this.#addTo(sums.get(key) ?? newSum(), entry))
      if (sums.size <= 2 * count) return
      sums = new Map(firstOnes())
      last = [...sums.keys()].at(-1)
    })
    return new Map(firstOnes())
  }

  #byKey(by: Clause, { cursor, limit }: Paging, { hasBytes }: { hasBytes: boolean }): Page<UsageRow> {
    if (cursor !== undefined && !/^(-|_[\dA-F]*)$/.test(cursor)) throw wrongCursor()
    const sums = [...this.#sums(by, cursor, limit + 1)]
    const items = sums.slice(0, limit).map(([key, { figures, storedBytes }]) => ({
      key: fromKey(key),
      ...NO_ACCOUNT,
      ...toUsage(figures, storedBytes),
      ...(!hasBytes && { storedBytes: null }),
    }))
    return { items, nextCursor: (sums.length > limit && sums[limit - 1]?.[0]) || null }
  }

  /** Oldest first. A day on which nothing was used has no row. */
  #byDay({ cursor, limit }: Paging): Page<UsageRow> {
    if (cursor !== undefined && !/^\d{1,7}$/.test(cursor)) throw wrongCursor()
    const from = Math.max(this.#days.from, Number(cursor ?? 0))
    const sums = new Map<number, Figures>()
    this.#pass(NO_KEY, 'day', ({ line }) => {
      for (let day = Math.max(from, line.day); day < Math.min(this.#days.to, line.day + line.days); day++)
        sums.set(day, addShare(sums.get(day) ?? { ...NO_FIGURES }, line, { from: day, to: day + 1 }))
    })
    const days = [...sums].toSorted(([a], [b]) => a - b)
    const items = days.slice(0, limit).map(([day, figures]) => ({
      key: toTime(day * DAY_MS).slice(0, 10),
      ...NO_ACCOUNT,
      ...toUsage(figures, 0),
      storedBytes: null,
    }))
    return { items, nextCursor: days[limit]?.[0].toString() ?? null }
  }

  /** Newest first. */
  #byAccount({ cursor, limit }: Paging): Page<UsageRow> {
    if (cursor !== undefined && !/^\d{1,15}\.\w{22}$/.test(cursor)) throw wrongCursor()
    const { from, to } = this.#days
    const [beforeMs = Number.MAX_SAFE_INTEGER, beforeId = ''] = cursor?.split('.') ?? []
    const linesOf = (account: string): string =>
      `SELECT * FROM lines_v1 WHERE account = ${account} AND day + days > ? AND day < ?`
    const query = `SELECT id, createdAt, json FROM accounts_v1 WHERE (createdAt, id) < (?, ?) AND ${this.#filter.sql}
      AND ((createdAt < ? AND coalesce(deletedAt >= ?, 1)) OR EXISTS (${linesOf('id')})) ORDER BY createdAt DESC, id DESC LIMIT ?`
    const values = [Number(beforeMs), beforeId, ...this.#filter.values, to * DAY_MS, from * DAY_MS, from, to, limit + 1]
    const rows = this.#sql.exec<{ id: string; createdAt: number; json: string }>(query, ...values).toArray()
    const items = rows.slice(0, limit).map(({ id, json }) => {
      const { account, lines: pending } = this.#projected(JSON.parse(json))
      const stored = this.#sql.exec<Line>(linesOf('?'), id, from, to).toArray()
      const figures = [...stored, ...pending].reduce((sum, line) => addShare(sum, line, this.#days), { ...NO_FIGURES })
      return {
        key: id,
        kind: account.kind,
        name: account.name,
        sandboxId: account.kind === 'sandbox' ? id : null,
        createdAt: toTime(account.createdAtMs),
        deletedAt: toTimeOrNull(account.deletedAtMs),
        ...toUsage(figures, account.billedBytes),
      }
    })
    const last = rows.length > limit ? rows[limit - 1] : undefined
    return { items, nextCursor: last ? cursorAfter(last) : null }
  }
}
