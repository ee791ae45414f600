// A sandbox's timeout, whose clock stands still while it is paused or stopped.
import type { Timeout } from '../../protocol/sandboxes.ts'
import { conditionOf, type SandboxRecord, timeoutAtMsOf } from './record.ts'

/** What a sandbox gets that resumes by itself, however short its timeout is. */
export const MIN_RESUMED_SECONDS = 300

export function startClock(timeout: Timeout | null, atLeastSeconds = 0): Pick<SandboxRecord, 'timeoutAtMs'> {
  return { timeoutAtMs: timeout && Date.now() + Math.max(timeout.seconds, atLeastSeconds) * 1000 }
}

export function isTimedOut(record: SandboxRecord): boolean {
  return (timeoutAtMsOf(record) ?? Infinity) <= Date.now()
}

/** Whether a call must resume it first. A pause for a fault or a limit is never undone by a call. */
export function isResumeDue(record: SandboxRecord): boolean {
  const { state, stateReason } = conditionOf(record)
  const isPlainPause = state === 'paused' && (stateReason === 'timeout' || stateReason === 'requested')
  return record.settings.timeout?.autoResume === true && (isPlainPause || isTimedOut(record))
}

export function endsWithin(record: SandboxRecord, seconds: number): boolean {
  return Boolean(record.settings.timeout) && (timeoutAtMsOf(record) ?? 0) < Date.now() + seconds * 1000
}
