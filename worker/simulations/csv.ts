import type { Trial } from '../../protocol/simulations.ts'

/** A spreadsheet takes a text that begins like a formula for one, so such a text gets an apostrophe. */
function toCell(value: string | number | null | undefined): string {
  if (typeof value !== 'string') return String(value ?? '')
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`
}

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
  ])
  return [[...plain, 'activeCpuMs', 'memoryMiBMs', 'findings'], ...rows]
    .map((row) => `${row.map(toCell).join(',')}\r\n`)
    .join('')
}
