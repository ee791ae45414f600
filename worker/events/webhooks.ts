import { ApiError } from '../../protocol/errors.ts'
import type { CreateWebhook, NewWebhook, Webhook } from '../../protocol/events.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { DAY_MS } from '../billing/figures.ts'
import { toTime } from '../database/database.ts'
import { countRows, readObjectPage } from '../database/object-pages.ts'
import { fanOut } from '../http/fan-out.ts'
import { postSigned } from '../http/signed-post.ts'
import type { Sealer } from '../secrecy/sealer.ts'
import type { Feed } from './feed.ts'

/** After each failure in a row. The last goes on. */
const RETRY_SECONDS = [2, 10, 60, 300, 1800, 3600]
/** For one webhook in one alarm, which may make only so many calls. */
const BATCH = 20

interface Row extends Record<string, SqlStorageValue> {
  id: string
  json: string
  sealed: ArrayBuffer
  /** The last event that it is done with. */
  seq: number
  failures: number
}

function noWebhook(): ApiError {
  return new ApiError('webhook_not_found', 'This project has no webhook with that id.')
}

/** Sends each event to each webhook in order, at least once. One that still fails when it is a day old is passed over. */
export class Webhooks {
  readonly #sql: SqlStorage
  readonly #sealer: Sealer
  readonly #events: Feed<'event'>

  constructor(sql: SqlStorage, sealer: Sealer, events: Feed<'event'>) {
    this.#sql = sql
    this.#sealer = sealer
    this.#events = events
    // `dueAt` is null for one that is disabled.
    sql.exec(`CREATE TABLE IF NOT EXISTS webhooks_v1 (
      id TEXT PRIMARY KEY, createdAt INTEGER, json TEXT, sealed BLOB, seq INTEGER, failures INTEGER, dueAt INTEGER)`)
  }

  async add({ secret, ...draft }: CreateWebhook & { id: string; secret: string }): Promise<NewWebhook> {
    const sealed = await this.#sealer.seal(secret)
    if (countRows(this.#sql, 'webhooks_v1 WHERE id != ?', draft.id) >= LIMITS.webhooks)
      throw new ApiError('quota_exceeded', `A project may have ${LIMITS.webhooks} webhooks. Delete one.`)
    const nowMs = Date.now()
    const webhook: Webhook = { ...draft, state: 'active', problem: null, deliveredAt: null, createdAt: toTime(nowMs) }
    const insert = 'INSERT OR IGNORE INTO webhooks_v1 VALUES (?, ?, ?, ?, ?, 0, 0)'
    this.#sql.exec(insert, draft.id, nowMs, JSON.stringify(webhook), sealed, this.#events.lastSeq)
    return { ...this.get(draft.id), secret }
  }

  get(id: string): Webhook {
    const [row] = this.#sql.exec<Row>('SELECT json FROM webhooks_v1 WHERE id = ?', id).toArray()
    if (!row) throw noWebhook()
    return JSON.parse(row.json)
  }

  list(query: PageQuery): Page<Webhook> {
    return readObjectPage(this.#sql, { table: 'webhooks_v1' }, query)
  }

  delete(id: string): void {
    if (this.#sql.exec('DELETE FROM webhooks_v1 WHERE id = ? RETURNING id', id).toArray().length === 0)
      throw noWebhook()
  }

  nextDueMs(): number | null {
    const query = 'SELECT min(dueAt) AS first FROM webhooks_v1 WHERE seq < ?'
    return this.#sql.exec<{ first: number | null }>(query, this.#events.lastSeq).one().first
  }

  /** Call it from the alarm. */
  deliver(): Promise<void> {
    const due = 'SELECT * FROM webhooks_v1 WHERE dueAt <= ? AND seq < ?'
    return fanOut(this.#sql.exec<Row>(due, Date.now(), this.#events.lastSeq).toArray(), (row) => this.#deliverTo(row))
  }

  async #deliverTo({ id, json, sealed, seq, failures }: Row): Promise<void> {
    const secret = await this.#sealer.open<string>(new Uint8Array(sealed))
    let webhook: Webhook = JSON.parse(json)
    /** False if the webhook has been deleted. */
    const save = (dueAtMs: number | null): boolean => {
      const update = 'UPDATE webhooks_v1 SET json = ?, seq = ?, failures = ?, dueAt = ? WHERE id = ? RETURNING id'
      return this.#sql.exec(update, JSON.stringify(webhook), seq, failures, dueAtMs, id).toArray().length > 0
    }
    const { items } = this.#events.read({ after: seq, limit: BATCH }, Date.now())
    // Those that were left have expired.
    if (items.length === 0) seq = this.#events.lastSeq
    for (const event of items) {
      if (!save(0)) return
      if (webhook.types?.includes(event.type) !== false) {
        const message = { type: event.type, timestamp: event.at, data: event }
        const failure = await postSigned({ url: webhook.url, secret }, event.id, message)
        if (failure) {
          webhook = { ...webhook, state: failure.isFinal ? 'disabled' : 'failing', problem: failure.problem }
          const isStale = Date.now() - Date.parse(event.at) > DAY_MS
          const pauseSeconds = isStale ? 0 : (RETRY_SECONDS[Math.min(failures++, RETRY_SECONDS.length - 1)] ?? 0)
          if (isStale) seq = event.seq
          save(failure.isFinal ? null : Date.now() + pauseSeconds * 1000)
          return
        }
        webhook = { ...webhook, state: 'active', problem: null, deliveredAt: toTime(Date.now()) }
        failures = 0
      }
      seq = event.seq
    }
    save(0)
  }
}
