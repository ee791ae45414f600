import { DurableObject } from 'cloudflare:workers'
import { ApiError } from '../../protocol/errors.ts'
import { hasEnded } from '../../protocol/runs.ts'
import { countOf, type CreateSimulation, type Simulation, type Trial } from '../../protocol/simulations.ts'
import { within } from '../../protocol/within.ts'
import { mayPass, Steps } from '../calls/steps.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import { attempt, type Outcome, type Reply, reply, toApiError } from '../http/outcome.ts'
import type { RunView } from '../runs/order.ts'
import { KEPT_MS } from '../runs/record.ts'
import { Sealer } from '../secrecy/sealer.ts'
import { Shelf } from '../trace/shelf.ts'
import { Course } from './course.ts'
import { noSimulation, SimulationStore } from './record.ts'
import { reportOf } from './report.ts'

const RETRY_MS = 5000
/** For how long a failure that could pass may go on. */
const PATIENCE_MS = 180_000
const CANCEL_WAIT_MS = 30_000

/** One simulation: it makes the checkpoint, gives its runs to the queue a few at a time, and keeps their results. */
export class SimulationObject extends DurableObject<Env> {
  readonly #store = new SimulationStore(this.ctx.storage.kv)
  readonly #steps = new Steps(this.ctx.storage.kv)
  readonly #shelf = new Shelf(
    this.env.BLOBS,
    this.ctx.storage.kv,
    new Sealer(this.env, this.ctx.id),
    () => `simulations/${this.ctx.id.toString()}`,
  )
  readonly #ended = Promise.withResolvers<void>()
  #plan: CreateSimulation | undefined
  /** Something has happened since the present round began. */
  #isStirred = false

  /** From the project's dispatcher. May be repeated. */
  begin(id: string, projectId: string, plan: CreateSimulation): Promise<Outcome<Reply>> {
    return attempt(async () => {
      if (!this.#store.recordIfAny) {
        await this.#shelf.keep('plan', { format: 1, plan })
        const unknown = { stateReason: null, checkpoint: null, setupRunId: null, endedAt: null }
        const view = {
          id,
          name: plan.name,
          state: 'running',
          total: countOf(plan),
          ended: 0,
          ...unknown,
          createdAt: toTime(Date.now()),
        } as const
        const progress = { setup: null, given: 0, active: {}, ending: null, isAbrupt: false, differences: [] }
        const variants = plan.variants.map(({ name }) => name)
        this.#store.put({ format: 1, projectId, view, variants, tolerance: plan.tolerance, ...progress })
        await this.#stir()
      }
      return reply(this.#view())
    })
  }

  /** From a run's object. */
  async noteEnded(run: RunView): Promise<void> {
    this.#store.noteEnded(run)
    if (this.#store.recordIfAny) await this.#stir()
  }

  get(projectId: string, waitMs = 0): Promise<Outcome<Reply>> {
    return this.#for(projectId, async () => {
      if (waitMs > 0 && !hasEnded(this.#store.record.view)) await within(waitMs, this.#ended.promise)
      return reply(this.#view())
    })
  }

  trials(projectId: string): Promise<Outcome<Trial[]>> {
    return this.#for(projectId, () => this.#store.trials)
  }

  /** Waits a while for the end. */
  async cancel(projectId: string): Promise<Outcome<Reply>> {
    const { view, ending, projectId: owner } = this.#store.recordIfAny ?? {}
    if (view && owner === projectId && !hasEnded(view)) {
      this.#store.update({
        ending: ending ?? { state: 'cancelled', stateReason: 'It was cancelled by request.' },
        isAbrupt: true,
      })
      await this.#stir()
    }
    return this.get(projectId, CANCEL_WAIT_MS)
  }

  delete(projectId: string): Promise<Outcome<void>> {
    return this.#for(projectId, () => {
      if (!hasEnded(this.#store.record.view))
        throw new ApiError('wrong_state', 'The simulation is running. Cancel it first.')
      return this.#erase()
    })
  }

  override async alarm(): Promise<void> {
    if (!this.#store.recordIfAny) return
    // First, so that a crash below does not end the work.
    await this.ctx.storage.setAlarm(Date.now() + RETRY_MS)
    this.#isStirred = false
    try {
      const nextMs = await this.#advance()
      this.#steps.endTrouble()
      if (nextMs !== null) await this.ctx.storage.setAlarm(this.#isStirred ? Date.now() : nextMs)
    } catch (thrown) {
      const error = toApiError(thrown)
      if (this.#store.recordIfAny?.ending !== null) return
      if (!mayPass(error) || error.code === 'quota_exceeded' || this.#steps.troubledForMs(PATIENCE_MS) > PATIENCE_MS)
        this.#store.update({ ending: { state: 'failed', stateReason: error.message }, isAbrupt: true })
    }
  }

  /** Returns when there is more to do, unless a run ends before. */
  async #advance(): Promise<number | null> {
    const store = this.#store
    let nextMs = Date.now() + KEPT_MS
    if (!hasEnded(store.record.view)) {
      const plan = (this.#plan ??= (await this.#shelf.recall<{ plan: CreateSimulation }>('plan'))?.plan)
      if (!plan) throw noSimulation()
      const course = new Course(this.env, store, plan)
      await course.advance()
      if (!store.record.isAbrupt) nextMs = Math.min(nextMs, course.deadlineMs)
    }
    const { projectId, view } = store.record
    await this.env.DISPATCHERS.getByName(projectId).noteSimulation(view.id, view)
    if (!view.endedAt) return nextMs
    this.#ended.resolve()
    await this.#shelf.drop('plan')
    const expiresMs = Date.parse(view.endedAt) + KEPT_MS
    return expiresMs > Date.now() ? expiresMs : this.#erase().then(() => null)
  }

  #stir(): Promise<void> {
    this.#isStirred = true
    return this.ctx.storage.setAlarm(Date.now())
  }

  async #erase(): Promise<void> {
    const { projectId, view } = this.#store.record
    await this.env.DISPATCHERS.getByName(projectId).noteSimulation(view.id, null)
    await this.#shelf.clear()
    await this.ctx.storage.deleteAlarm()
    await this.ctx.storage.deleteAll()
  }

  #view(): Simulation {
    const { view, variants, tolerance, differences } = this.#store.record
    return { ...view, report: reportOf(variants, this.#store.trials, tolerance, differences) }
  }

  #for<Value>(projectId: string, work: () => Value | Promise<Value>): Promise<Outcome<Value>> {
    return attempt(() => {
      if (this.#store.record.projectId !== projectId) throw noSimulation()
      return work()
    })
  }
}
