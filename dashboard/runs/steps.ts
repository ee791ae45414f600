import type { TraceEvent } from '../../sdk/index.ts'
import { textOf } from '../format.ts'

/** One step of a run: its event, with its end and the findings about it. */
export interface Step {
  number: number
  type: string
  title: string
  atMs: number
  durationMs: number | null
  fields: Record<string, unknown>
  findings: string[]
}

function titleOf({ type, argv, path, method, url, host, port, name, valid }: TraceEvent): string {
  if (type === 'request') return `${textOf(method)} ${textOf(url)}`
  if (type === 'connection') return `${textOf(host)}:${textOf(port)}`
  if (typeof valid === 'boolean') return valid ? 'valid' : 'not valid'
  return textOf(argv) || textOf(path ?? name)
}

/** Events without a step are left out, and so are ends whose beginning is not among the events. */
export function stepsOf(events: TraceEvent[]): Step[] {
  const steps = new Map<number, Step>()
  for (const event of events) {
    const { seq: _seq, at, type, step: number, ...fields } = event
    if (typeof number !== 'number') continue
    const step = steps.get(number)
    const durationMs = typeof fields.durationMs === 'number' ? fields.durationMs : null
    if (type === 'finding') step?.findings.push(`${textOf(fields.guardrail)}: ${textOf(fields.reason)}`)
    else if (step) Object.assign(step, { durationMs, fields: { ...step.fields, ...fields } })
    else if (!type.endsWith('.ended'))
      steps.set(number, { number, type, title: titleOf(event), atMs: Date.parse(at), durationMs, fields, findings: [] })
  }
  return [...steps.values()]
}

/** A word or two on how it ended. */
export function outcomeOf({ fields: { refused, outcome, status, exitCode, signal } }: Step): string {
  if (refused) return 'refused'
  if (outcome === 'denied' || outcome === 'failed') return outcome
  return textOf(status ?? signal) || (typeof exitCode === 'number' && exitCode !== 0 ? `exit ${exitCode}` : '')
}
