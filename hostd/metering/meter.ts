import { z } from 'zod'
import { NO_USAGE, Usage } from '../../protocol/usage.ts'

/** The counters as of `atMs`, and the VMM's own CPU count at that instant. */
export const Meter = z.object({ usage: Usage, atMs: z.number(), vmmCpuMs: z.number() })
export type Meter = z.infer<typeof Meter>

export function newMeter(nowMs: number, usage = NO_USAGE): Meter {
  return { usage, atMs: nowMs, vmmCpuMs: 0 }
}

export type Stretch = { awake: true; memoryMiB: number; vmmCpuMs: number } | { awake: false; vmmCpuMs: number }

/**
 * Counts the time since the last reading. The CPU count is the kernel's, which goes on while hostd is
 * down, so nothing is lost or counted twice across a restart. What a VMM uses in standby is not counted.
 */
export function advance({ usage, atMs, vmmCpuMs }: Meter, nowMs: number, stretch: Stretch): Meter {
  const elapsedMs = Math.max(0, nowMs - atMs)
  const reading = Math.floor(stretch.vmmCpuMs)
  if (!stretch.awake)
    return { usage: { ...usage, standbyMs: usage.standbyMs + elapsedMs }, atMs: nowMs, vmmCpuMs: reading }
  return {
    usage: {
      ...usage,
      runningMs: usage.runningMs + elapsedMs,
      memoryMiBMs: usage.memoryMiBMs + elapsedMs * stretch.memoryMiB,
      activeCpuMs: usage.activeCpuMs + Math.max(0, reading - vmmCpuMs),
    },
    atMs: nowMs,
    vmmCpuMs: Math.max(reading, vmmCpuMs),
  }
}
