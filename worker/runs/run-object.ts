import { DurableObject } from 'cloudflare:workers'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import type { Page } from '../../protocol/fields.ts'
import type { RunDiff } from '../../protocol/run-watch.ts'
import { hasEnded, type Run, type RunState, type RunSummary } from '../../protocol/runs.ts'
import type { TraceEvent } from '../../protocol/trace.ts'
import { within } from '../../protocol/within.ts'
import { mayPass, untilAborted } from '../calls/steps.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import { attempt, logFailure, type Outcome, type Reply, reply, toApiError } from '../http/outcome.ts'
import { conduct, type Ending, isLoss, ShiftOver } from './course.ts'
import { partName } from './harvest.ts'
import { firstView, type RunOrder, summaryOf } from './order.ts'
import { KEPT_MS, noRun, type RunRecord, RunStore } from './record.ts'
import { giveUpSandbox } from './sandbox.ts'
import { RunFailure } from './shift.ts'
import { type Shape, structureOf } from './structure.ts'
import { RETRY_SECONDS, sendWebhook } from './webhook.ts'

/** An alarm may run for 15 minutes. */
const SHIFT_MS = 300_000
/** How long the guest has to kill a run that is cancelled. */
const KILL_MS = 15_000
const RETRY_MS = 2000
/** For how long a failure that could pass may go on. A run waits longer for room than for a host that has it. */
const PATIENCE_MS = { room: 900_000, host: 180_000 }
const CANCEL_WAIT_MS = 30_000

export type Stream = 'trace' | 'logs'
export type Read = Page<TraceEvent> & { state: RunState }

/** One run: it drives the sandbox, keeps the trace, the log and the results, and tells of the end. */
export class RunObject extends DurableObject<Env> {
  readonly #store = new RunStore(this.env, this.ctx)
  #shift = new AbortController()
  #placing: Promise<void> | null = null

  /** For the project's dispatcher, as are the next two. May be repeated. */
  async place(order: RunOrder): Promise<RunSummary> {
    const store = this.#store
    const keep = async (): Promise<void> => {
      await store.shelf.keep('order', order)
      const progress = { cancellation: null, ending: null, isAnnounced: false, nextWebhookMs: 0 }
      store.put({ format: 1, projectId: order.projectId, view: firstView(order), ...progress })
      await this.ctx.storage.setAlarm(Date.now() + KEPT_MS)
    }
    if (!store.recordIfAny) await (this.#placing ??= keep().finally(() => (this.#placing = null)))
    return summaryOf(store.record.view)
  }

  /** Null if there is no such run any more. */
  async begin(): Promise<RunSummary | null> {
    const { view, cancellation } = this.#store.recordIfAny ?? {}
    if (view?.state === 'queued' && cancellation === null) {
      this.#store.show({ state: 'running', startedAt: toTime(Date.now()) })
      await this.ctx.storage.setAlarm(Date.now())
    }
    return view ? summaryOf(this.#store.record.view) : null
  }

  async supersede(reason: string): Promise<void> {
    const { view, cancellation, ending } = this.#store.recordIfAny ?? {}
    if (!view || cancellation !== null || ending) return
    this.#store.update({ cancellation: reason })
    this.#shift.abort()
    await this.ctx.storage.setAlarm(Date.now())
  }

  /** Waits a while for the end. */
  cancel(projectId: string): Promise<Outcome<Reply>> {
    return this.#for(projectId, async () => {
      await this.supersede('It was cancelled by request.')
      await this.#untilEnded(CANCEL_WAIT_MS)
      return reply(await this.#view())
    })
  }

  get(projectId: string, waitMs = 0): Promise<Outcome<Reply>> {
    return this.#for(projectId, () => this.#untilEnded(waitMs).then(async () => reply(await this.#view())))
  }

  /** Waits up to `waitMs` for an event. It is JSON, since RPC has no type for an event's fields. */
  read(projectId: string, stream: Stream, after: number, limit: number, waitMs = 0): Promise<Outcome<string>> {
    const store = this.#store
    return this.#for(projectId, async () => {
      await this.#untilEnded(waitMs, () => store[stream].lastSeq > after)
      // First, so that a reader who is told of the end has been given all that came before it.
      const { state } = store.record.view
      const read: Read = { ...(await store[stream].read(after, limit)), state }
      return JSON.stringify(read)
    })
  }

  diff(projectId: string): Promise<Outcome<Reply>> {
    return this.#for(projectId, async () => {
      const diff = await this.#store.shelf.recall<RunDiff>('diff')
      if (diff) return reply(diff)
      const why = hasEnded(this.#store.record.view) ? 'its command did not run to an end' : 'it has not ended yet'
      throw new ApiError('wrong_state', `The run has no diff: ${why}.`)
    })
  }

  artifactPart(projectId: string, index: number, part: number): Promise<Outcome<Uint8Array>> {
    return this.#for(projectId, () => this.#store.shelf.getBytes(partName(index, part)))
  }

  structure(projectId: string): Promise<Outcome<Shape[]>> {
    return this.#for(projectId, () => structureOf(this.#store.events()))
  }

  /** It then no longer expires. */
  keepAsBaseline(projectId: string): Promise<Outcome<void>> {
    return this.#for(projectId, ({ view: { state } }) => {
      if (state !== 'succeeded')
        throw new ApiError(
          'invalid_request',
          `A baseline must be a run that succeeded, and this one's state is ${state}.`,
        )
      this.#store.show({ expiresAt: null })
    })
  }

  delete(projectId: string): Promise<Outcome<void>> {
    return this.#for(projectId, async ({ view }) => {
      if (!hasEnded(view)) throw new ApiError('wrong_state', `The run is ${view.state}. Cancel it first.`)
      await this.#announce()
      await this.#erase()
    })
  }

  override async alarm(): Promise<void> {
    const store = this.#store
    const record = store.recordIfAny
    if (!record) return
    // First, so that a crash below does not end the work.
    await this.ctx.storage.setAlarm(Date.now() + RETRY_MS)
    try {
      if (record.view.state === 'queued' && Date.now() >= Date.parse(record.view.createdAt) + KEPT_MS)
        await this.supersede('It was queued for as long as a run is kept.')
      const nextMs = await this.#advance()
      await (nextMs === null ? this.ctx.storage.deleteAlarm() : this.ctx.storage.setAlarm(nextMs))
    } catch (error) {
      if (!(error instanceof ApiError)) logFailure('a run could not go on yet', error, { run: record.view.id })
    }
  }

  /** Returns when there is more to do. */
  async #advance(): Promise<number | null> {
    const store = this.#store
    if (!hasEnded(store.record.view)) {
      const order = await this.#order()
      const { view, cancellation } = store.record
      if (view.state === 'queued' && cancellation === null) return Date.parse(view.createdAt) + KEPT_MS
      const ending = store.record.ending ?? (await this.#work(order))
      if (typeof ending === 'number') return Date.now() + ending
      store.update({ ending })
      await this.#end(order, ending)
    }
    await this.#announce()
    const { webhook, expiresAt } = store.record.view
    if (webhook?.state === 'pending') return this.#callWebhook()
    if (expiresAt !== null && Date.parse(expiresAt) <= Date.now()) return this.#erase().then(() => null)
    await store.shelf.drop('order')
    return expiresAt === null ? null : Date.parse(expiresAt)
  }

  async #order(): Promise<RunOrder> {
    const order = await this.#store.shelf.recall<RunOrder>('order')
    if (!order) throw noRun()
    return order
  }

  /** A number is the milliseconds after which it is to go on. */
  async #work(order: RunOrder): Promise<Ending | number> {
    const store = this.#store
    const shift = (this.#shift = new AbortController())
    const { signal } = shift
    const isKilling = store.record.cancellation !== null && !store.steps.recall('follow')
    // Judged by a whole shift that began too late, so that an outage of the Worker fails no run.
    const isLast = isKilling || Date.now() > (store.steps.recall<number>('due')?.value ?? Infinity)
    const timer = setTimeout(() => shift.abort(), isKilling ? KILL_MS : SHIFT_MS)
    try {
      return await untilAborted(signal, conduct({ env: this.env, projectId: order.projectId, order, store, signal }))
    } catch (error) {
      if (!signal.aborted && !(error instanceof ShiftOver)) return this.#explain(error) ?? RETRY_MS
      if (!isLast || (isKilling && (!signal.aborted || store.steps.recall('follow')))) return 0
      return this.#explain(new RunFailure('Its sandbox had stopped answering when its time was up.')) ?? 0
    } finally {
      clearTimeout(timer)
    }
  }

  /** Null if the run goes on. */
  #explain(thrown: unknown): Ending | null {
    const { record, steps } = this.#store
    if (record.cancellation !== null) return { state: 'cancelled', stateReason: record.cancellation }
    const failed = (stateReason: string): Ending => ({ state: 'failed', stateReason })
    if (thrown instanceof RunFailure) return failed(thrown.message)
    const error = toApiError(thrown)
    if (steps.recall('attach') && isLoss(error))
      return failed(`It was interrupted, and a run is never started again. ${error.message}`)
    if (!mayPass(error)) return failed(error.message)
    const patienceMs = hasCode(error, 'no_capacity', 'quota_exceeded') ? PATIENCE_MS.room : PATIENCE_MS.host
    return steps.troubledForMs(PATIENCE_MS.host) > patienceMs ? failed(error.message) : null
  }

  async #end(order: RunOrder, ending: Ending): Promise<void> {
    const store = this.#store
    const hasBegun = store.record.view.state !== 'queued'
    const usage = hasBegun ? await giveUpSandbox({ env: this.env, projectId: order.projectId, order, store }) : null
    await store.addEvents('end', [{ type: 'run.ended', state: ending.state, reason: ending.stateReason }])
    store.show({ ...ending, usage, endedAt: toTime(Date.now()), expiresAt: toTime(Date.now() + KEPT_MS) })
    store.steps.forgetSteps()
  }

  async #announce(): Promise<void> {
    const { projectId, view, isAnnounced } = this.#store.record
    if (isAnnounced) return
    await this.env.DISPATCHERS.getByName(projectId).noteEnded(summaryOf(view))
    if (view.simulationId) await this.env.SIMULATIONS.getByName(view.simulationId).noteEnded(view)
    this.#store.update({ isAnnounced: true })
  }

  async #callWebhook(): Promise<number> {
    const store = this.#store
    const { webhook: target } = (await this.#order()).run
    if (!target || store.record.nextWebhookMs > Date.now()) return store.record.nextWebhookMs
    const webhook = await sendWebhook(target, await this.#view())
    const pauseSeconds = webhook.state === 'pending' ? (RETRY_SECONDS[webhook.attempts - 1] ?? 0) : 0
    store.show({ webhook })
    store.update({ nextWebhookMs: Date.now() + pauseSeconds * 1000 })
    return store.record.nextWebhookMs
  }

  async #erase(): Promise<void> {
    const { projectId, view } = this.#store.record
    await this.env.DISPATCHERS.getByName(projectId).forgetRun(view.id)
    await this.#store.shelf.clear()
    await this.ctx.storage.deleteAlarm()
    await this.ctx.storage.deleteAll()
  }

  async #untilEnded(waitMs: number, orUntil = (): boolean => false): Promise<void> {
    const untilMs = Date.now() + waitMs
    while (!orUntil() && !hasEnded(this.#store.record.view) && Date.now() < untilMs)
      await within(untilMs - Date.now(), this.#store.changed)
  }

  async #view(): Promise<Run> {
    const { view } = this.#store.record
    return { ...view, output: hasEnded(view) ? ((await this.#store.shelf.recall('output')) ?? null) : null }
  }

  #for<Value>(projectId: string, work: (record: RunRecord) => Value | Promise<Value>): Promise<Outcome<Value>> {
    return attempt(() => {
      if (this.#store.record.projectId !== projectId) throw noRun()
      return work(this.#store.record)
    })
  }
}
