import type { Trial } from '../../protocol/simulations.ts'
import { toCsvLines } from '../http/csv.ts'

export function toCsv(trials: Trial[]): string {
  const plain = [
    'variant',
    'case',
    'repeat',
    'runId',
    'state',
    'stateReason',
    'exitCode',
    'score',
    'steps',
    'requests',
    'durationMs',
  ] as const
  const rows = trials.map((trial) => [
    ...plain.map((name) => trial[name]),
    trial.usage?.activeCpuMs,
    trial.usage?.memoryMiBMs,
    trial.findings.map(({ guardrail }) => guardrail).join(' '),
    trial.usage?.costMicroUsd.total,
  ])
  return toCsvLines([[...plain, 'activeCpuMs', 'memoryMiBMs', 'findings', 'costMicroUsd'], ...rows])
}
