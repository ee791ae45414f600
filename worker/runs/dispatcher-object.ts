import { DurableObject } from 'cloudflare:workers'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import type { CreateRun, RunQuery, RunQueue, RunSummary } from '../../protocol/runs.ts'
import type { CreateSimulation, SimulationSummary } from '../../protocol/simulations.ts'
import type { CreateTrigger, Delivery } from '../../protocol/triggers.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import { type Call, Calls } from '../calls/calls.ts'
import type { Env } from '../env.ts'
import { attempt, logFailure, type Outcome, type Reply, reply, unwrap } from '../http/outcome.ts'
import { Sealer } from '../secrecy/sealer.ts'
import { SimulationList } from '../simulations/list.ts'
import { Shelf } from '../trace/shelf.ts'
import { Deliveries } from '../triggers/deliveries.ts'
import { Reception } from '../triggers/reception.ts'
import type { Posted } from '../triggers/signatures.ts'
import { Triggers } from '../triggers/triggers.ts'
import { admitRun } from './admission.ts'
import { Dispatch } from './dispatch.ts'
import { orderOf, type RunOrder } from './order.ts'

const PROJECT_ID = 'project_v1/id'
const RETRY_MS = 20_000

export type DispatcherOperation =
  | { kind: 'createRun'; id: string; run: CreateRun }
  | { kind: 'createTrigger'; id: string; trigger: CreateTrigger; origin: string }
  | { kind: 'redeliver'; id: string; trigger: string; delivery: string }
  | { kind: 'createSimulation'; id: string; simulation: CreateSimulation }

/** Owns a project's queue of runs, its triggers with their deliveries, and its lists of runs and simulations. */
export class DispatcherObject extends DurableObject<Env> {
  readonly #storage = this.ctx.storage
  readonly #sealer = new Sealer(this.env, this.ctx.id)
  readonly #projectId = (): string => this.#storage.kv.get<string>(PROJECT_ID) ?? ''
  readonly #shelf = new Shelf(this.env.BLOBS, this.#storage.kv, this.#sealer, () => `triggers/${this.#projectId()}`)
  readonly #dispatch = new Dispatch(this.env, this.#storage, this.#projectId)
  readonly #queue = this.#dispatch.queue
  readonly #triggers = new Triggers(this.env, this.#storage.sql, this.#shelf, this.#projectId)
  readonly #deliveries = new Deliveries(this.#storage.sql, this.#shelf)
  readonly #reception = new Reception(this.#triggers, this.#deliveries, this.#dispatch, this.#projectId)
  readonly #simulations = new SimulationList(this.#storage.sql)
  readonly #calls = new Calls<DispatcherOperation>(this.#storage, this.#sealer, (operation) =>
    this.#perform(operation).finally(() => this.#rearm()),
  )

  start(projectId: string, call: Call, operation: DispatcherOperation): Promise<Outcome<Reply | null>> {
    if (!this.#projectId()) this.#storage.kv.put(PROJECT_ID, projectId)
    return attempt(() => this.#calls.start(call, operation))
  }

  follow(callId: string): Promise<Outcome<Reply | null>> {
    return attempt(() => this.#calls.follow(callId))
  }

  runs(query: RunQuery): Page<RunSummary> {
    return this.#queue.list(query)
  }

  /** Undefined leaves the limit as it is. */
  async queue(concurrency?: number | null): Promise<RunQueue> {
    if (concurrency === undefined) return this.#queue.status
    this.#queue.setConcurrency(concurrency)
    await this.#dispatch.proceed()
    return this.#queue.status
  }

  /** From a simulation's object. */
  submit(order: RunOrder): Promise<Outcome<RunSummary>> {
    return attempt(() => this.#dispatch.submit(order))
  }

  /** From a run's object, as is the next. */
  noteEnded(run: RunSummary): Promise<void> {
    this.#queue.note(run)
    return this.#dispatch.proceed()
  }

  forgetRun(id: string): void {
    this.#queue.forget(id)
  }

  triggers(query: PageQuery, origin: string): Promise<Outcome<Reply>> {
    return attempt(async () => reply(await this.#triggers.list(query, origin)))
  }

  /** Reads it, after changing it if there is a patch, which is JSON. */
  trigger(reference: string, origin: string, patch?: string): Promise<Outcome<Reply>> {
    return this.#changing(async () => {
      const id = this.#triggers.resolve(reference)
      if (patch !== undefined) await this.#triggers.patch(id, JSON.parse(patch))
      return reply(await this.#triggers.view(id, origin))
    })
  }

  deleteTrigger(reference: string): Promise<Outcome<void>> {
    return this.#changing(async () => {
      const id = this.#triggers.resolve(reference)
      this.#deliveries.retireAll(id)
      await this.#triggers.delete(id)
    })
  }

  receive(triggerId: string, posted: Posted): Promise<Outcome<Delivery>> {
    return this.#changing(() => this.#reception.receive(triggerId, posted))
  }

  deliveries(reference: string, query: PageQuery): Promise<Outcome<Page<Delivery>>> {
    return attempt(() => this.#deliveries.list(this.#triggers.resolve(reference), query))
  }

  delivery(reference: string, id: string): Promise<Outcome<Reply>> {
    return attempt(async () => {
      const delivery = this.#deliveries.require(this.#triggers.resolve(reference), id)
      return reply({ ...delivery, payload: JSON.parse((await this.#deliveries.payloadOf(id)) ?? 'null') })
    })
  }

  simulations(query: PageQuery): Page<SimulationSummary> {
    return this.#simulations.list(query)
  }

  /** From a simulation's object. Null is for one that has been deleted. */
  noteSimulation(id: string, summary: SimulationSummary | null): void {
    this.#simulations.note(id, summary)
  }

  override async alarm(): Promise<void> {
    // First, so that a crash below does not end the work.
    await this.#storage.setAlarm(Date.now() + RETRY_MS)
    try {
      await this.#dispatch.proceed()
      await this.#reception.fireSchedules()
      await this.#deliveries.sweep()
    } catch (error) {
      return logFailure('unfinished work failed', error, { project: this.#projectId() })
    }
    await this.#storage.deleteAlarm()
    await this.#calls.sweep()
    await this.#dispatch.proceed()
    await this.#rearm()
  }

  #rearm(): Promise<void> {
    const times = [this.#triggers.nextDueMs(), this.#deliveries.nextSweepMs()].filter((time) => time !== null)
    return setAlarmBy(this.#storage, times.length === 0 ? null : Math.max(Date.now(), Math.min(...times)))
  }

  #changing<Value>(work: () => Promise<Value>): Promise<Outcome<Value>> {
    return attempt(() => work().finally(() => this.#rearm()))
  }

  async #perform(operation: DispatcherOperation): Promise<Reply> {
    const [{ env }, { id }, projectId] = [this, operation, this.#projectId()]
    switch (operation.kind) {
      case 'createRun':
        if (!this.#queue.stateOf(id)) await admitRun(env, projectId, operation.run)
        await this.#dispatch.submit(orderOf(id, projectId, operation.run))
        return { ...unwrap(await env.RUNS.getByName(id).get(projectId)), status: 202 }
      case 'createTrigger':
        await this.#triggers.create(id, operation.trigger)
        return reply(await this.#triggers.view(id, operation.origin), 201)
      case 'redeliver':
        return reply(
          await this.#reception.redeliver(this.#triggers.resolve(operation.trigger), operation.delivery, id),
          202,
        )
      default: {
        const { simulation } = operation
        this.#simulations.requireRoom(id)
        const networks = [...simulation.variants, simulation.setup].flatMap((each) => each?.network ?? [])
        await admitRun(env, projectId, simulation.run, networks)
        return { ...unwrap(await env.SIMULATIONS.getByName(id).begin(id, projectId, simulation)), status: 202 }
      }
    }
  }
}
