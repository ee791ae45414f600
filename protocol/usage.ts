import { z } from 'zod'
import { Time } from './fields.ts'

/** Cumulative counters, apart from `storedBytes`, which is the present amount. */
export const Usage = z
  .object({
    runningMs: z.number(),
    standbyMs: z.number(),
    activeCpuMs: z.number(),
    memoryMiBMs: z.number(),
    storedBytes: z.number(),
  })
  .meta({ id: 'Usage' })
export type Usage = z.infer<typeof Usage>

export const NO_USAGE: Usage = { runningMs: 0, standbyMs: 0, activeCpuMs: 0, memoryMiBMs: 0, storedBytes: 0 }

/** Counters merge by maximum, so a report that is repeated or late counts once. */
export function mergeUsage(older: Usage, newer: Usage): Usage {
  return {
    runningMs: Math.max(older.runningMs, newer.runningMs),
    standbyMs: Math.max(older.standbyMs, newer.standbyMs),
    activeCpuMs: Math.max(older.activeCpuMs, newer.activeCpuMs),
    memoryMiBMs: Math.max(older.memoryMiBMs, newer.memoryMiBMs),
    storedBytes: newer.storedBytes,
  }
}

/** Adds, or with a sign of -1 takes away, the counters of time awake. None falls below zero. */
export function addUsage(usage: Usage, other: Usage, sign: 1 | -1 = 1): Usage {
  const sum = (name: keyof Usage): number => Math.max(0, usage[name] + sign * other[name])
  return { ...usage, runningMs: sum('runningMs'), activeCpuMs: sum('activeCpuMs'), memoryMiBMs: sum('memoryMiBMs') }
}

export const SandboxUsage = z
  .object({ sandboxId: z.string(), createdAt: Time, deletedAt: Time.nullable(), ...Usage.shape })
  .meta({ id: 'SandboxUsage' })
export type SandboxUsage = z.infer<typeof SandboxUsage>

/** `total` covers the whole project, whichever page this is. */
export const UsageReport = z
  .object({ total: Usage, items: z.array(SandboxUsage), nextCursor: z.string().nullable() })
  .meta({ id: 'UsageReport' })
export type UsageReport = z.infer<typeof UsageReport>
