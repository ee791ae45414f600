import type { TraceEvent } from '../../sdk/index.ts'
import { textOf } from '../format.ts'

export interface Span {
  /** A tier of standby, or else a state. */
  phase: string
  fromMs: number
  toMs: number
}

/** What a sandbox was doing from `sinceMs`, or its first known state, until `nowMs`. The spans touch and never overlap. */
export function spansOf(events: TraceEvent[], sinceMs: number, nowMs: number): Span[] {
  // A host that was lost hands its events over late.
  const changes = events
    .filter(({ type }) => type === 'state')
    .map(({ at, state, tier }) => ({ atMs: Date.parse(at), phase: textOf(state === 'standby' && tier ? tier : state) }))
    .toSorted((a, b) => a.atMs - b.atMs)
  const spans: Span[] = []
  for (const [index, { atMs, phase }] of changes.entries()) {
    const [fromMs, toMs] = [Math.max(atMs, sinceMs), Math.min(changes[index + 1]?.atMs ?? nowMs, nowMs)]
    const last = spans.at(-1)
    if (toMs <= fromMs) continue
    if (last?.phase === phase) last.toMs = toMs
    else spans.push({ phase, fromMs, toMs })
  }
  return spans
}

export function totalsOf(spans: Span[]): Map<string, number> {
  const totals = new Map<string, number>()
  for (const { phase, fromMs, toMs } of spans) totals.set(phase, (totals.get(phase) ?? 0) + toMs - fromMs)
  return totals
}
