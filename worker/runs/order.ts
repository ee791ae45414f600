import type { CreateRun, Run, RunSummary } from '../../protocol/runs.ts'
import { toTime } from '../database/database.ts'

/** A trigger makes, reuses and deletes only sandboxes that have this, since a payload chooses their names. */
export const BOUND_LABELS = { 'catnap.bound': 'true' }

/** All that a run's object needs. It is stored, sealed. */
export interface RunOrder {
  format: 1
  id: string
  projectId: string
  run: Omit<CreateRun, 'input'>
  /** JSON, as the agent gets it. */
  input: string
  triggerId?: string
  simulationId?: string
  /** Its sandbox's name came from a payload. */
  isBound?: boolean
}

export function orderOf(id: string, projectId: string, { input = {}, ...run }: CreateRun): RunOrder {
  return { format: 1, id, projectId, run, input: JSON.stringify(input) }
}

/** A run, less its output, which is kept sealed. */
export type RunView = Omit<Run, 'output'>

export function firstView({ id, run, triggerId, simulationId }: RunOrder): RunView {
  return {
    id,
    state: 'queued',
    stateReason: null,
    exitCode: null,
    findings: [],
    score: null,
    steps: 0,
    requests: 0,
    durationMs: null,
    usage: null,
    sandboxId: null,
    sandboxName: run.sandbox.name,
    triggerId: triggerId ?? null,
    simulationId: simulationId ?? null,
    labels: run.labels,
    createdAt: toTime(Date.now()),
    startedAt: null,
    endedAt: null,
    artifacts: [],
    warnings: [],
    webhook: run.webhook ? { state: 'pending', attempts: 0, problem: null } : null,
    expiresAt: null,
  }
}

const LISTED_FINDINGS = 5

/** Of many findings it has the last few, since the last is what ended the run. */
export function summaryOf(view: RunView): RunSummary {
  const { artifacts: _, warnings: __, webhook: ___, expiresAt: ____, stateReason: _____, ...summary } = view
  return {
    ...summary,
    findings: view.findings.slice(-LISTED_FINDINGS).map(({ guardrail, step }) => ({ guardrail, step })),
  }
}
