import { ApiError } from '../../protocol/errors.ts'
import type { Page } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { hasEnded, type RunQuery, type RunQueue, type RunSummary } from '../../protocol/runs.ts'
import { countRows, readObjectPage } from '../database/object-pages.ts'
import type { RunOrder } from './order.ts'
import { type Entry, whoseTurn } from './turns.ts'

const CONCURRENCY = 'concurrency_v1'
const PAGE_ROWS = 50

/** `due` is what its run's object has yet to be told: `begin`, or why it is cancelled. */
const TABLES = `
  CREATE TABLE IF NOT EXISTS runs_v1 (id TEXT PRIMARY KEY, createdAt INTEGER, state TEXT, origin TEXT, json TEXT);
  CREATE INDEX IF NOT EXISTS runs_by_time ON runs_v1 (createdAt, id);
  CREATE INDEX IF NOT EXISTS runs_by_origin ON runs_v1 (origin, createdAt, id);
  CREATE TABLE IF NOT EXISTS queue_v1 (
    position INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE, kind TEXT, lane TEXT, queue TEXT, concurrency INTEGER,
    isBound INTEGER, hasTurn INTEGER DEFAULT 0, due TEXT);
  CREATE INDEX IF NOT EXISTS queue_by_turn ON queue_v1 (hasTurn, position);
  CREATE INDEX IF NOT EXISTS queue_by_lane ON queue_v1 (lane);
  CREATE INDEX IF NOT EXISTS queue_closing ON queue_v1 (position) WHERE kind = 'closing' AND hasTurn = 0;
  CREATE INDEX IF NOT EXISTS queue_due ON queue_v1 (position) WHERE due IS NOT NULL;`

export const BEGIN = 'begin'

export type Errand = { id: string; kind: Entry['kind']; lane: string | null; due: string }
type Row = Errand & { queue: string | null; concurrency: number; position: number }

/** A project's list of runs, and the order of those that have not ended. */
export class Queue {
  readonly #sql: SqlStorage
  readonly #kv: SyncKvStorage

  constructor({ sql, kv }: Pick<DurableObjectStorage, 'sql' | 'kv'>) {
    this.#sql = sql
    this.#kv = kv
    sql.exec(TABLES)
  }

  get status(): RunQueue {
    const count = (hasTurn: number): number =>
      countRows(this.#sql, "queue_v1 WHERE kind = 'run' AND hasTurn = ?", hasTurn)
    return { concurrency: this.#concurrency, running: count(1), queued: count(0) }
  }

  get #concurrency(): number {
    return this.#kv.get<number | null>(CONCURRENCY) ?? LIMITS.runsAtOnce.byDefault
  }

  setConcurrency(concurrency: number | null): void {
    this.#kv.put(CONCURRENCY, concurrency)
  }

  stateOf(id: string): string | undefined {
    return this.#sql.exec<{ state: string }>('SELECT state FROM runs_v1 WHERE id = ?', id).toArray()[0]?.state
  }

  requireRoom(): void {
    if (this.status.queued >= LIMITS.runsWaiting)
      throw new ApiError('quota_exceeded', `${LIMITS.runsWaiting} runs are queued, which is the project's limit.`)
  }

  /** A run that is known already stays as it is. With a `cancellation`, those before it in its sandbox are cancelled. */
  add(run: RunSummary, { run: { queue }, isBound = false }: RunOrder, cancellation?: string): void {
    const { id, createdAt, state, triggerId, simulationId, sandboxName } = run
    if (this.stateOf(id)) return
    const row = [id, Date.parse(createdAt), state, triggerId ?? simulationId, JSON.stringify(run)]
    this.#sql.exec('INSERT INTO runs_v1 VALUES (?, ?, ?, ?, ?)', ...row)
    if (!hasEnded(run))
      this.#enqueue({ id, kind: 'run', lane: sandboxName, queue: queue ?? null }, isBound, cancellation)
  }

  /** The sandbox is deleted once the runs before this have ended. */
  addClosing(id: string, lane: string, cancellation?: string): void {
    this.#enqueue({ id, kind: 'closing', lane, queue: null }, true, cancellation)
  }

  /** A name that came from a payload cancels only runs whose names did too. */
  #enqueue({ id, kind, lane, queue }: Entry, isBound: boolean, cancellation: string | undefined): void {
    const cancel = "UPDATE queue_v1 SET due = ? WHERE kind = 'run' AND lane = ? AND isBound >= ?"
    if (cancellation) this.#sql.exec(cancel, cancellation, lane, Number(isBound))
    const row = [id, kind, lane, queue?.name ?? null, queue?.concurrency ?? null, Number(isBound)]
    this.#sql.exec(
      'INSERT OR IGNORE INTO queue_v1 (id, kind, lane, queue, concurrency, isBound) VALUES (?, ?, ?, ?, ?, ?)',
      ...row,
    )
  }

  /** News of a start that comes after that of the end changes nothing. */
  note(run: RunSummary): void {
    const update = "UPDATE runs_v1 SET state = ?, json = ? WHERE id = ? AND state IN ('queued', 'running')"
    this.#sql.exec(update, run.state, JSON.stringify(run), run.id)
    if (hasEnded(run)) this.leave(run.id)
  }

  leave(id: string): void {
    this.#sql.exec('DELETE FROM queue_v1 WHERE id = ?', id)
  }

  forget(id: string): void {
    this.#sql.exec('DELETE FROM runs_v1 WHERE id = ?', id)
    this.leave(id)
  }

  /** In pages, so that a long queue is read only as far as it is needed. */
  *#entries(hasTurn: number): Generator<Entry> {
    const query = `SELECT * FROM queue_v1 WHERE hasTurn = ? AND position > ? ORDER BY position LIMIT ${PAGE_ROWS}`
    for (let after: number | undefined = 0; after !== undefined;) {
      const rows: Row[] = this.#sql.exec<Row>(query, hasTurn, after).toArray()
      for (const { id, kind, lane, queue: name, concurrency } of rows)
        yield { id, kind, lane, queue: name === null ? null : { name, concurrency } }
      after = rows[PAGE_ROWS - 1]?.position
    }
  }

  /** Gives out the turns that are free, and returns what has to be done about them and about cancellations. */
  errands(): Errand[] {
    const hasClosing = countRows(this.#sql, "queue_v1 WHERE kind = 'closing' AND hasTurn = 0") > 0
    for (const { id } of whoseTurn(this.#entries(1), this.#entries(0), this.#concurrency, hasClosing))
      this.#sql.exec('UPDATE queue_v1 SET hasTurn = 1, due = coalesce(due, ?) WHERE id = ?', BEGIN, id)
    return this.#sql
      .exec<Errand>('SELECT id, kind, lane, due FROM queue_v1 WHERE due IS NOT NULL ORDER BY position')
      .toArray()
  }

  noteDone({ id, due }: Errand): void {
    this.#sql.exec('UPDATE queue_v1 SET due = NULL WHERE id = ? AND due = ?', id, due)
  }

  list({ state, trigger, simulation, ...page }: RunQuery): Page<RunSummary> {
    const given = [
      ['state', state],
      ['origin', trigger],
      ['origin', simulation],
    ].filter(([, value]) => value)
    const where = ['1', ...given.map(([column]) => `${column} = ?`)].join(' AND ')
    return readObjectPage(this.#sql, { table: 'runs_v1', where, values: given.map(([, value = '']) => value) }, page)
  }
}
