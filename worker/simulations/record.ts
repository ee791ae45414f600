import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { CreateSimulation, SimulationSummary, Trial, VariantReport } from '../../protocol/simulations.ts'
import type { RunView } from '../runs/order.ts'
import type { Place } from './plan.ts'

const TRIALS = 'trial_v1/'
const SHOWN_LENGTH = 500

export interface SimulationRecord {
  format: 1
  projectId: string
  view: SimulationSummary
  variants: string[]
  tolerance: CreateSimulation['tolerance']
  /** The set-up's run, once it has ended. */
  setup: Pick<RunView, 'state' | 'stateReason' | 'sandboxId'> | null
  /** How many of its runs have been given out. */
  given: number
  /** Those that have not ended, by their ids. The set-up has no place. */
  active: Record<string, { index: number; place: Place | null; isSubmitted: boolean; isCancelled: boolean }>
  /** Set once no more runs are to begin. */
  ending: Pick<SimulationSummary, 'state' | 'stateReason'> | null
  /** Whether the runs under way are cancelled too. */
  isAbrupt: boolean
  differences: VariantReport['firstDifference'][]
}

export function noSimulation(): ApiError {
  return new ApiError(
    'simulation_not_found',
    `This project has no such simulation. One is kept for ${LIMITS.runDays} days.`,
  )
}

/** What a Simulation object stores, apart from its plan. */
export class SimulationStore {
  readonly #kv: SyncKvStorage

  constructor(kv: SyncKvStorage) {
    this.#kv = kv
  }

  get recordIfAny(): SimulationRecord | undefined {
    return this.#kv.get('record')
  }

  get record(): SimulationRecord {
    const record = this.recordIfAny
    if (!record) throw noSimulation()
    return record
  }

  put(record: SimulationRecord): void {
    this.#kv.put('record', record)
  }

  update(change: Partial<SimulationRecord>): void {
    this.put({ ...this.record, ...change })
  }

  show(change: Partial<SimulationSummary>): void {
    this.update({ view: { ...this.record.view, ...change } })
  }

  /** A run that has ended meanwhile stays so. */
  mark(runId: string, change: Partial<SimulationRecord['active'][string]>): void {
    const { active } = this.record
    if (active[runId]) this.update({ active: { ...active, [runId]: { ...active[runId], ...change } } })
  }

  get trials(): Trial[] {
    return Array.from(this.#kv.list<Trial>({ prefix: TRIALS }), ([, trial]) => trial)
  }

  /** May be repeated. Of the findings it keeps the first of each guardrail. */
  noteEnded(run: RunView): void {
    const { [run.id]: entry, ...active } = this.recordIfAny?.active ?? {}
    if (!entry) return
    const { id: runId, state, exitCode, score, steps, requests, durationMs, usage, sandboxId } = run
    const cut = (text: string): string => text.slice(0, SHOWN_LENGTH).toWellFormed()
    const stateReason = run.stateReason && cut(run.stateReason)
    if (!entry.place) return this.update({ active, setup: { state, stateReason, sandboxId } })
    const findings = run.findings
      .filter(({ guardrail }, index, all) => all.findIndex((each) => each.guardrail === guardrail) === index)
      .map((finding) => ({ ...finding, reason: cut(finding.reason) }))
    const trial: Trial = {
      runId,
      ...entry.place,
      state,
      stateReason,
      exitCode,
      findings,
      score,
      steps,
      requests,
      durationMs,
      usage,
    }
    this.#kv.put(TRIALS + String(entry.index).padStart(6, '0'), trial)
    this.update({ active })
    this.show({ ended: this.record.view.ended + 1 })
  }
}
