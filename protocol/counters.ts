// What hostd counts for a sandbox. The Worker's ledger prices it.
import { z } from 'zod'

/** Cumulative, apart from `storedBytes`, which is the present amount. */
export const Counters = z.object({
  runningMs: z.number(),
  standbyMs: z.number(),
  activeCpuMs: z.number(),
  memoryMiBMs: z.number(),
  usedMemoryMiBMs: z.number().default(0),
  /** What `runningMs` would be if a wake began a whole minute, unless one that was begun still lasts. */
  minimumMs: z.number().default(0),
  storedBytes: z.number(),
})
export type Counters = z.infer<typeof Counters>

const WHILE_AWAKE = ['runningMs', 'activeCpuMs', 'memoryMiBMs', 'usedMemoryMiBMs', 'minimumMs'] as const

export const NO_COUNTERS: Counters = {
  runningMs: 0,
  standbyMs: 0,
  activeCpuMs: 0,
  memoryMiBMs: 0,
  usedMemoryMiBMs: 0,
  minimumMs: 0,
  storedBytes: 0,
}

/** Counters merge by maximum, so a report that is repeated or late counts once. */
export function mergeCounters(older: Counters, newer: Counters): Counters {
  const merged = { ...newer }
  for (const name of [...WHILE_AWAKE, 'standbyMs'] as const) merged[name] = Math.max(older[name], newer[name])
  return merged
}

/** Adds, or with a sign of -1 takes away, the counters of time awake. None falls below zero. */
export function addCounters(counters: Counters, other: Counters, sign: 1 | -1 = 1): Counters {
  const sum = { ...counters }
  for (const name of WHILE_AWAKE) sum[name] = Math.max(0, counters[name] + sign * other[name])
  return sum
}
