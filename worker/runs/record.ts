import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Finding, RunProgress } from '../../protocol/run-watch.ts'
import { Serial } from '../../protocol/serial.ts'
import type { TraceEvent } from '../../protocol/trace.ts'
import { Steps } from '../calls/steps.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import { Sealer } from '../secrecy/sealer.ts'
import { EventLog } from '../trace/event-log.ts'
import { Shelf } from '../trace/shelf.ts'
import type { RunView } from './order.ts'

export const KEPT_MS = LIMITS.runDays * 86_400_000

export interface RunRecord {
  format: 1
  projectId: string
  view: RunView
  /** Why it is to be cancelled. */
  cancellation: string | null
  /** Set when its result is known. Its state follows once its sandbox has been given up. */
  ending: Pick<RunView, 'state' | 'stateReason'> | null
  /** Whether the queue and its simulation have heard of its end. */
  isAnnounced: boolean
  nextWebhookMs: number
}

export function noRun(): ApiError {
  return new ApiError('run_not_found', `This project has no such run. A run is kept for ${LIMITS.runDays} days.`)
}

/** All that a Run object stores. */
export class RunStore {
  readonly steps: Steps
  readonly shelf: Shelf
  readonly trace: EventLog
  readonly logs: EventLog
  readonly #storage: DurableObjectStorage
  readonly #kv: SyncKvStorage
  /** A shift that was given up may still be in the middle of a write. */
  readonly #writes = new Serial()
  #changed = Promise.withResolvers<void>()

  constructor(env: Env, { id, storage }: DurableObjectState) {
    const { kv } = storage
    this.#storage = storage
    this.#kv = kv
    this.steps = new Steps(kv)
    this.shelf = new Shelf(env.BLOBS, kv, new Sealer(env, id), () => `runs/${id.toString()}`)
    this.trace = new EventLog(kv, this.shelf)
    this.logs = new EventLog(kv, this.shelf, 'logs_v1')
  }

  get recordIfAny(): RunRecord | undefined {
    return this.#kv.get('record')
  }

  get record(): RunRecord {
    const record = this.recordIfAny
    if (!record) throw noRun()
    return record
  }

  /** Resolves at the next change. */
  get changed(): Promise<void> {
    return this.#changed.promise
  }

  put(record: RunRecord): void {
    this.#kv.put('record', record)
    this.#changed.resolve()
    this.#changed = Promise.withResolvers()
  }

  update(change: Partial<RunRecord>): void {
    this.put({ ...this.record, ...change })
  }

  show(change: Partial<RunView>): void {
    this.update({ view: { ...this.record.view, ...change } })
  }

  /** Resolves once all that has been written is durable. */
  sync(): Promise<void> {
    return this.#storage.sync()
  }

  /** How far the guest's events have been stored. */
  get offset(): number {
    return this.steps.recall<number>('offset')?.value ?? 0
  }

  /** Takes what the guest gave for an offset, unless that has been taken or the run's result is known. */
  addProgress(from: number, { events, logs, offset, steps, requests, findings }: RunProgress): Promise<void> {
    return this.#writes.add(async () => {
      const writes = await Promise.all([this.trace.prepare(events), this.logs.prepare(logs)])
      if (from !== this.offset || this.record.ending) return
      // With no await between them, these commit together.
      for (const write of writes) write()
      this.steps.note('offset', offset)
      this.show({ steps, requests, findings })
      await Promise.all([this.trace.overflow(), this.logs.overflow()])
    })
  }

  /** Adds events and findings once under the name. */
  addEvents(
    name: string,
    events: ({ type: string } & Record<string, unknown>)[],
    findings: Finding[] = [],
  ): Promise<void> {
    const at = toTime(Date.now())
    const all = [...events, ...findings.map((finding) => ({ type: 'finding', ...finding }))]
    return this.#writes.add(async () => {
      const write = await this.trace.prepare(all.map((event) => JSON.stringify({ at, ...event })))
      const { view } = this.record
      if (this.steps.recall(`events ${name}`) || view.endedAt) return
      write()
      this.steps.note(`events ${name}`, true)
      const steps = Math.max(view.steps, ...events.map(({ step }) => Number(step ?? 0)))
      this.show({ steps, findings: [...view.findings, ...findings] })
    })
  }

  async *events(): AsyncGenerator<TraceEvent> {
    for (let after: number | null = 0; after !== null;) {
      const { items, nextCursor } = await this.trace.read(after, LIMITS.pageSize)
      yield* items
      after = nextCursor === null ? null : Number(nextCursor)
    }
  }
}
