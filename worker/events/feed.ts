import type { AuditEntry, EventQuery, ProjectEvent } from '../../protocol/events.ts'
import type { Page } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { DAY_MS } from '../billing/figures.ts'
import { toTime } from '../database/database.ts'

interface Entries {
  event: ProjectEvent
  audit: AuditEntry
}
export type Drafts = { [Kind in keyof Entries]: Omit<Entries[Kind], 'seq' | 'id' | 'at'> }

const KEPT = { event: LIMITS.events, audit: LIMITS.auditEntries }
/** A page ends early here, since a thousand entries with large labels or policies would not fit an object's memory. */
const MAX_PAGE_LENGTH = 4 << 20

type Query = Pick<EventQuery, 'after' | 'cursor' | 'limit'> & { newestFirst?: boolean; type?: string }

/** A numbered log whose oldest entries go when it is too long or they are too old. */
export class Feed<Kind extends keyof Entries> {
  readonly #sql: SqlStorage
  readonly #table: string
  readonly #kept: { count: number; days: number }
  readonly #onAdded: () => void

  constructor(sql: SqlStorage, kind: Kind, onAdded = (): void => {}) {
    this.#sql = sql
    this.#table = `${kind}_feed_v1`
    this.#kept = KEPT[kind]
    this.#onAdded = onAdded
    sql.exec(`
      CREATE TABLE IF NOT EXISTS ${this.#table} (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, at INTEGER, type TEXT, once TEXT UNIQUE, json TEXT);
      CREATE INDEX IF NOT EXISTS ${kind}_feed_by_age ON ${this.#table} (at);`)
  }

  get lastSeq(): number {
    return this.#sql.exec<{ seq: number | null }>(`SELECT max(seq) AS seq FROM ${this.#table}`).one().seq ?? 0
  }

  /** Entries with the same `once` are one. */
  add(draft: Drafts[Kind], nowMs: number, once?: string): void {
    const json = JSON.stringify({ id: newId('event'), at: toTime(nowMs), ...draft })
    const insert = `INSERT OR IGNORE INTO ${this.#table} (at, type, once, json) VALUES (?, ?, ?, ?)`
    this.#sql.exec(insert, nowMs, draft.type, once === undefined ? null : `${draft.type} ${once}`, json)
    this.#sql.exec(`DELETE FROM ${this.#table} WHERE seq <= ?`, this.lastSeq - this.#kept.count)
    this.#sql.exec(`DELETE FROM ${this.#table} WHERE at < ?`, nowMs - this.#kept.days * DAY_MS)
    this.#onAdded()
  }

  read({ after = 0, cursor, limit, newestFirst, type }: Query, nowMs: number): Page<Entries[Kind]> {
    const [above, below] = newestFirst ? [after, cursor] : [cursor ?? after, undefined]
    const query = `SELECT seq, json FROM ${this.#table} WHERE seq > ? AND seq < ? AND +at >= ? AND coalesce(type = ?, 1)
      ORDER BY seq ${newestFirst ? 'DESC' : 'ASC'} LIMIT ?`
    const values = [above, below ?? Number.MAX_SAFE_INTEGER, nowMs - this.#kept.days * DAY_MS, type ?? null, limit + 1]
    const items: Entries[Kind][] = []
    let length = 0
    for (const { seq, json } of this.#sql.exec<{ seq: number; json: string }>(query, ...values)) {
      if (items.length === limit || length > MAX_PAGE_LENGTH) return { items, nextCursor: String(items.at(-1)?.seq) }
      items.push({ seq, ...JSON.parse(json) })
      length += json.length
    }
    return { items, nextCursor: null }
  }
}
