// Reads a guest's answers about its run.
import { z } from 'zod'
import { Time } from '../../protocol/fields.ts'
import { GuestTally, type RunDiff, type RunProgress } from '../../protocol/run-watch.ts'
import { LAST_SIGNAL, signalName } from '../../protocol/signals.ts'
import { parseGuestJson, readBody, readResult } from '../channel/guest-call.ts'
import { GuestExit } from '../channel/guest-replies.ts'
import type { Stream } from '../channel/stream.ts'
import { Findings } from '../diff/files.ts'

/** Above a batch and its longest line, and below what a row of a Durable Object may have. */
const MAX_BATCH_BYTES = 1900 << 10
const LOG_TYPES = ['stdout', 'stderr', 'log.gap']

const GuestRunProgress = GuestTally.extend({ offset: z.int().nonnegative(), exit: GuestExit.nullable() })
const GuestRunEvent = z.looseObject({
  type: z.string().max(40),
  at: Time,
  step: z.int().optional(),
  signal: z.int().min(0).max(LAST_SIGNAL).transform(signalName).nullish(),
})

/** A line that a full disk has torn becomes a gap. */
export function sortLines(text: string): Pick<RunProgress, 'events' | 'logs'> {
  const sorted: Pick<RunProgress, 'events' | 'logs'> = { events: [], logs: [] }
  let dropped = 0
  for (const line of text.split('\n').filter(Boolean)) {
    try {
      const { seq: _, ...event } = GuestRunEvent.parse(JSON.parse(line))
      sorted[LOG_TYPES.includes(event.type) ? 'logs' : 'events'].push(JSON.stringify(event))
    } catch {
      dropped++
    }
  }
  if (dropped > 0) sorted.events.push(JSON.stringify({ at: new Date().toISOString(), type: 'trace.gap', dropped }))
  return sorted
}

export async function readProgress(stream: Stream): Promise<RunProgress> {
  const head = await readResult(stream, GuestRunProgress)
  return { ...head, ...sortLines(String(await readBody(stream, MAX_BATCH_BYTES))) }
}

export async function readRunDiff(stream: Stream): Promise<RunDiff> {
  const findings = new Findings(true)
  const ending = await findings.read(stream, '/')
  const truncated = !ending || parseGuestJson(z.object({ truncated: z.boolean() }), ending).truncated
  return { items: findings.items, truncated }
}
