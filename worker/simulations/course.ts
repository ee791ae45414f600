// One round of a simulation's work. Each of its parts may be repeated.
import { Checkpoint } from '../../protocol/checkpoints.ts'
import { idFrom } from '../../protocol/ids.ts'
import type { CreateRun } from '../../protocol/runs.ts'
import type { CreateSimulation, VariantReport } from '../../protocol/simulations.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import { unwrap } from '../http/outcome.ts'
import { orderOf } from '../runs/order.ts'
import { KEPT_MS } from '../runs/record.ts'
import { freshNameOf } from '../runs/sandbox.ts'
import { firstDifference } from '../runs/structure.ts'
import { deleteNamed, RemoteSandbox } from '../sandboxes/remote.ts'
import { needsSetup, setupRunOf, spentPartOf, trialOf } from './plan.ts'
import type { SimulationRecord, SimulationStore } from './record.ts'
import { hasResult, pairsOf } from './report.ts'

/** Of each variant, in the search for two traces that differ. */
const MAX_COMPARED = 10
const SETUP = -1

type Ending = NonNullable<SimulationRecord['ending']>

export class Course {
  readonly #env: Env
  readonly #store: SimulationStore
  readonly #plan: CreateSimulation
  readonly #projectId: string
  readonly #id: string

  constructor(env: Env, store: SimulationStore, plan: CreateSimulation) {
    this.#env = env
    this.#store = store
    this.#plan = plan
    this.#projectId = store.record.projectId
    this.#id = store.record.view.id
  }

  /** When its budget of time is spent. */
  get deadlineMs(): number {
    return Date.parse(this.#store.record.view.createdAt) + (this.#plan.budget.maxSeconds ?? Infinity) * 1000
  }

  async advance(): Promise<void> {
    const store = this.#store
    this.#watchBudget()
    if (!store.record.ending && !store.record.view.checkpoint) await this.#prepare()
    while (this.#mayGiveMore) await this.#give(store.record.given)
    for (const [runId, { index, isSubmitted, isCancelled }] of Object.entries(store.record.active)) {
      if (!isSubmitted) await this.#submit(runId, index)
      const { isAbrupt, ending } = store.record
      if (!isAbrupt || isCancelled) continue
      await this.#env.RUNS.getByName(runId).supersede(`Its simulation was stopped. ${ending?.stateReason}`)
      store.mark(runId, { isCancelled: true })
    }
    const { active, ending, view } = store.record
    if (Object.keys(active).length === 0 && (ending || view.ended === view.total)) await this.#end()
  }

  #watchBudget(): void {
    const { view, given, ending, isAbrupt } = this.#store.record
    const part = spentPartOf(this.#plan.budget, this.#store.trials, Date.now() - Date.parse(view.createdAt))
    const isOutOfTime = part === 'maxSeconds' && view.ended < view.total
    if (isOutOfTime ? isAbrupt : !part || ending || given === view.total) return
    const stateReason = `Its budget's ${part} was spent.`
    this.#store.update({ ending: ending ?? { state: 'cancelled', stateReason }, isAbrupt: isOutOfTime })
  }

  get #mayGiveMore(): boolean {
    const { ending, view, given, active } = this.#store.record
    return (
      !ending && view.checkpoint !== null && given < view.total && Object.keys(active).length < this.#plan.concurrency
    )
  }

  /** Noted before it is submitted, since its end may be heard of before the answer. */
  async #give(index: number): Promise<string> {
    const runId = await idFrom('run', `${this.#id} ${index}`)
    const { active, view } = this.#store.record
    const place = index === SETUP ? null : trialOf(this.#plan, index, view.checkpoint ?? '').place
    const entry = { index, place, isSubmitted: false, isCancelled: false }
    this.#store.update({ active: { ...active, [runId]: entry }, given: index + 1 })
    return runId
  }

  async #submit(runId: string, index: number): Promise<void> {
    const { checkpoint } = this.#store.record.view
    const run: CreateRun = index === SETUP ? setupRunOf(this.#plan) : trialOf(this.#plan, index, checkpoint ?? '').run
    const order = { ...orderOf(runId, this.#projectId, run), simulationId: this.#id }
    unwrap(await this.#env.DISPATCHERS.getByName(this.#projectId).submit(order))
    this.#store.mark(runId, { isSubmitted: true })
  }

  async #prepare(): Promise<void> {
    const [store, env, projectId] = [this.#store, this.#env, this.#projectId]
    const { setup, view } = store.record
    if (!needsSetup(this.#plan)) {
      const { id } = unwrap(await env.PROJECTS.getByName(projectId).checkpoint(this.#plan.run.sandbox.checkpoint ?? ''))
      return store.show({ checkpoint: id })
    }
    if (!view.setupRunId) return store.show({ setupRunId: await this.#give(SETUP) })
    if (!setup) return
    if (setup.state !== 'succeeded' || !setup.sandboxId)
      return store.update({
        ending: {
          state: 'failed',
          stateReason: `Its set-up, the run ${view.setupRunId}, failed. ${setup.stateReason}`,
        },
      })
    const draft = {
      id: await idFrom('checkpoint', this.#id),
      name: null,
      diskOnly: false,
      expiresAt: toTime(Date.now() + KEPT_MS),
    }
    const { id } = await new RemoteSandbox({ env, projectId }, setup.sandboxId).call(
      { kind: 'checkpoint', ...draft },
      Checkpoint,
    )
    store.show({ checkpoint: id })
    await this.#deleteSetupSandbox()
  }

  async #deleteSetupSandbox(): Promise<void> {
    const { setupRunId } = this.#store.record.view
    if (setupRunId) await deleteNamed({ env: this.#env, projectId: this.#projectId }, freshNameOf(setupRunId))
  }

  async #differenceOf(name: string, first: string): Promise<VariantReport['firstDifference']> {
    for (const [own, other] of pairsOf(this.#store.trials, first, name).slice(0, MAX_COMPARED)) {
      const structureOf = (runId: string) => this.#env.RUNS.getByName(runId).structure(this.#projectId)
      const [ownShapes, otherShapes] = await Promise.all([structureOf(own.runId), structureOf(other.runId)])
      // One may have been deleted.
      const difference = ownShapes.ok && otherShapes.ok && firstDifference(ownShapes.value, otherShapes.value)
      if (difference) return { case: own.case, runId: own.runId, otherRunId: other.runId, ...difference }
    }
    return null
  }

  #outcome(): Ending {
    const { ending, view } = this.#store.record
    const missing = this.#store.trials.filter((trial) => !hasResult(trial))
    if (ending || missing.length === 0) return ending ?? { state: 'succeeded', stateReason: null }
    const stateReason = `${missing.length} of its ${view.total} runs came to no result. ${missing[0]?.stateReason}`
    return { state: 'failed', stateReason }
  }

  async #end(): Promise<void> {
    const store = this.#store
    const [first = '', ...others] = store.record.variants
    const differences: VariantReport['firstDifference'][] = [null]
    for (const name of others) differences.push(await this.#differenceOf(name, first))
    await this.#deleteSetupSandbox()
    // By its id and not the view's, since one whose making was cut off may exist too.
    if (needsSetup(this.#plan))
      await this.#env.PROJECTS.getByName(this.#projectId).deleteCheckpoint(await idFrom('checkpoint', this.#id))
    store.update({ differences })
    store.show({ ...this.#outcome(), endedAt: toTime(Date.now()) })
  }
}
