import { z } from 'zod'
import { Counters, NO_COUNTERS } from '../../protocol/counters.ts'

const MINIMUM_MS = 60_000

/** The counters as of `atMs`, and the VMM's own CPU count at that instant. */
export const Meter = z.object({
  usage: Counters,
  atMs: z.number(),
  vmmCpuMs: z.number(),
  /** What the guest last said that it uses. While that is not known, all of its memory counts. */
  usedMiB: z.number().nullable().default(null),
  /** How far `minimumMs` has been counted. */
  minimumUntilMs: z.number().default(-1),
})
export type Meter = z.infer<typeof Meter>

export function newMeter(nowMs: number, usage = NO_COUNTERS): Meter {
  return { usage, atMs: nowMs, vmmCpuMs: 0, usedMiB: null, minimumUntilMs: -1 }
}

export type Stretch = { awake: true; memoryMiB: number; vmmCpuMs: number } | { awake: false; vmmCpuMs: number }

/**
 * Counts the time since the last reading. The CPU count is the kernel's, which goes on while hostd is
 * down, so nothing is lost or counted twice across a restart. What a VMM uses in standby is not counted.
 */
export function advance(meter: Meter, nowMs: number, stretch: Stretch): Meter {
  const { usage, atMs, vmmCpuMs, usedMiB, minimumUntilMs } = meter
  const elapsedMs = Math.max(0, nowMs - atMs)
  const reading = Math.floor(stretch.vmmCpuMs)
  if (!stretch.awake)
    return { ...meter, usage: { ...usage, standbyMs: usage.standbyMs + elapsedMs }, atMs: nowMs, vmmCpuMs: reading }
  const beginsMinute = elapsedMs > 0 && atMs > minimumUntilMs
  const [countedMs, untilMs] = beginsMinute
    ? [atMs, Math.max(nowMs, atMs + MINIMUM_MS)]
    : [minimumUntilMs, elapsedMs > 0 ? Math.max(nowMs, minimumUntilMs) : minimumUntilMs]
  return {
    usage: {
      ...usage,
      runningMs: usage.runningMs + elapsedMs,
      activeCpuMs: usage.activeCpuMs + Math.max(0, reading - vmmCpuMs),
      memoryMiBMs: usage.memoryMiBMs + elapsedMs * stretch.memoryMiB,
      usedMemoryMiBMs: usage.usedMemoryMiBMs + elapsedMs * Math.min(usedMiB ?? Infinity, stretch.memoryMiB),
      minimumMs: usage.minimumMs + untilMs - countedMs,
    },
    atMs: nowMs,
    vmmCpuMs: Math.max(reading, vmmCpuMs),
    usedMiB,
    minimumUntilMs: untilMs,
  }
}
