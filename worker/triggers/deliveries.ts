import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Delivery } from '../../protocol/triggers.ts'
import { readObjectPage } from '../database/object-pages.ts'
import { KEPT_MS } from '../runs/record.ts'
import type { Shelf } from '../trace/shelf.ts'

/** A row without a trigger has left the log. It stays until it expires, so that a late repeat is still known. */
const TABLE = `
  CREATE TABLE IF NOT EXISTS deliveries_v1 (
    id TEXT PRIMARY KEY, triggerId TEXT, createdAt INTEGER, isRejected INTEGER, hasPayload INTEGER, json TEXT);
  CREATE INDEX IF NOT EXISTS deliveries_by_trigger ON deliveries_v1 (triggerId, createdAt, id);
  CREATE INDEX IF NOT EXISTS deliveries_by_time ON deliveries_v1 (createdAt);
  CREATE INDEX IF NOT EXISTS deliveries_retired ON deliveries_v1 (id) WHERE triggerId IS NULL AND hasPayload;`
/** Apart from the others, so that whoever has the URL and not the secret can push none of those out. */
const KEPT_REJECTED = 20
const SWEEP_BATCH = 200

/** The log of a project's deliveries, and their payloads. */
export class Deliveries {
  readonly #sql: SqlStorage
  readonly #shelf: Shelf

  constructor(sql: SqlStorage, shelf: Shelf) {
    this.#sql = sql
    this.#shelf = shelf
    sql.exec(TABLE)
  }

  #first(where: string, ...values: string[]): Delivery | undefined {
    const [row] = this.#sql.exec<{ json: string }>(`SELECT json FROM deliveries_v1 WHERE ${where}`, ...values).toArray()
    return row && JSON.parse(row.json)
  }

  find(id: string): Delivery | undefined {
    return this.#first('id = ?', id)
  }

  require(triggerId: string, id: string): Delivery {
    const delivery = this.#first('id = ? AND triggerId = ?', id, triggerId)
    if (!delivery) throw new ApiError('delivery_not_found', "The trigger's log has no such delivery.")
    return delivery
  }

  list(triggerId: string, query: PageQuery): Page<Delivery> {
    return readObjectPage(this.#sql, { table: 'deliveries_v1', where: 'triggerId = ?', values: [triggerId] }, query)
  }

  keepPayload(id: string, text: string): Promise<void> {
    return this.#shelf.keep(`payload/${id}`, text)
  }

  payloadOf(id: string): Promise<string | undefined> {
    return this.#shelf.recall(`payload/${id}`)
  }

  /** Replaces one with the same id. */
  add(triggerId: string, delivery: Delivery): Delivery {
    const isRejected = Number(delivery.outcome === 'rejected')
    const row = [
      delivery.id,
      triggerId,
      Date.parse(delivery.receivedAt),
      isRejected,
      1 - isRejected,
      JSON.stringify(delivery),
    ]
    this.#sql.exec('INSERT OR REPLACE INTO deliveries_v1 VALUES (?, ?, ?, ?, ?, ?)', ...row)
    const older = `id IN (SELECT id FROM deliveries_v1 WHERE triggerId = ? AND isRejected = ?
      ORDER BY createdAt DESC, id DESC LIMIT -1 OFFSET ?)`
    if (isRejected) this.#sql.exec(`DELETE FROM deliveries_v1 WHERE ${older}`, triggerId, 1, KEPT_REJECTED)
    else
      this.#sql.exec(
        `UPDATE deliveries_v1 SET triggerId = NULL WHERE ${older}`,
        triggerId,
        0,
        LIMITS.deliveriesPerTrigger,
      )
    return delivery
  }

  retireAll(triggerId: string): void {
    this.#sql.exec('UPDATE deliveries_v1 SET triggerId = NULL, createdAt = 0 WHERE triggerId = ?', triggerId)
  }

  #retired(limit: number): { id: string }[] {
    return this.#sql
      .exec<{ id: string }>('SELECT id FROM deliveries_v1 WHERE triggerId IS NULL AND hasPayload LIMIT ?', limit)
      .toArray()
  }

  nextSweepMs(): number | null {
    if (this.#retired(1).length > 0) return Date.now()
    const { oldest } = this.#sql
      .exec<{ oldest: number | null }>('SELECT min(createdAt) AS oldest FROM deliveries_v1')
      .one()
    return oldest === null ? null : oldest + KEPT_MS
  }

  async sweep(): Promise<void> {
    const expiredMs = Date.now() - KEPT_MS
    this.#sql.exec('UPDATE deliveries_v1 SET triggerId = NULL WHERE createdAt <= ?', expiredMs)
    for (const { id } of this.#retired(SWEEP_BATCH)) {
      await this.#shelf.drop(`payload/${id}`)
      this.#sql.exec('UPDATE deliveries_v1 SET hasPayload = 0 WHERE id = ?', id)
    }
    this.#sql.exec('DELETE FROM deliveries_v1 WHERE createdAt <= ? AND NOT hasPayload', expiredMs)
  }
}
