// What a ledger adds up. Each is a whole number, and the last five are millionths of a dollar.
import type { Usage } from '../../protocol/usage.ts'

export const DAY_MS = 86_400_000

export const NO_FIGURES = {
  runningMs: 0,
  standbyMs: 0,
  activeCpuMs: 0,
  allocatedCpuMs: 0,
  memoryMiBMs: 0,
  usedMemoryMiBMs: 0,
  storedMiBMs: 0,
  cpu: 0,
  memory: 0,
  storage: 0,
  /** Like the next, without storage, which costs the same either way. */
  alwaysOn: 0,
  withMinimum: 0,
}
export type Figures = typeof NO_FIGURES
export type Figure = keyof Figures
export const FIGURES = Object.keys(NO_FIGURES).filter((name): name is Figure => name in NO_FIGURES)

/** A span of days since 1970 in UTC. `to` is the first that is left out. */
export interface Days {
  from: number
  to: number
}

/** What one account used in one day, or evenly over several whole days of sleep. */
export type Line = Figures & {
  day: number
  days: number
  /** Empty outside any run. */
  run: string
}

export function dayOf(ms: number): number {
  return Math.floor(ms / DAY_MS)
}

export function addTo(sum: Figures, more: Figures, sign: 1 | -1 = 1): Figures {
  for (const name of FIGURES) sum[name] += sign * more[name]
  return sum
}

/** Adds the line's share of those days. The shares of all its days come to exactly the line. */
export function addShare(sum: Figures, line: Line, { from, to }: Days): Figures {
  const { day, days } = line
  const [first, last] = [Math.max(0, from - day), Math.min(days, to - day)]
  if (first >= last) return sum
  for (const name of FIGURES) {
    const value = line[name]
    if (value === 0) continue
    const rest = value % days
    sum[name] +=
      ((value - rest) / days) * (last - first) + Math.floor((rest * last) / days) - Math.floor((rest * first) / days)
  }
  return sum
}

export function toUsage(figures: Figures, storedBytes: number): Usage {
  const { cpu, memory, storage, alwaysOn, withMinimum, ...amounts } = figures
  return {
    ...amounts,
    storedBytes,
    costMicroUsd: { cpu, memory, storage, total: cpu + memory + storage },
    comparedMicroUsd: { alwaysOn: alwaysOn + storage, withMinimum: withMinimum + storage },
  }
}

function toFigures({ costMicroUsd: { cpu, memory, storage }, comparedMicroUsd: compared, ...amounts }: Usage): Figures {
  const [alwaysOn, withMinimum] = [compared.alwaysOn - storage, compared.withMinimum - storage]
  return { ...amounts, cpu, memory, storage, alwaysOn, withMinimum }
}

/** What was used between two readings of one sandbox. */
export function usageSince(before: Usage, after: Usage): Usage {
  return toUsage(addTo(toFigures(after), toFigures(before), -1), after.storedBytes)
}
