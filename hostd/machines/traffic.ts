import { setTimeout as sleep } from 'node:timers/promises'
import { hasCode } from '../../protocol/errors.ts'
import type { Activity, Carrier } from './activity.ts'

const RETRY_MS = 250

export interface Sleeper {
  activity: Activity
  /** Whether the guest runs, may run, and is not about to be stopped. */
  isSettledAwake: () => boolean
  /** Whether it was sent to disk by request, from where only a call brings it back. */
  staysAsleep: () => boolean
  wake: (options: { isBrief: boolean }) => Promise<void>
}

/** Bytes of a connection wake a sandbox and keep it awake. Where it may not wake just now, they wait. */
export class Traffic {
  readonly #sleeper: Sleeper

  constructor(sleeper: Sleeper) {
    this.#sleeper = sleeper
  }

  async admit(carrier: Carrier, signal: AbortSignal): Promise<void> {
    const { activity, isSettledAwake } = this.#sleeper
    while (!isSettledAwake() && !(await this.#tryWake(carrier))) await sleep(RETRY_MS, null, { signal })
    activity.moved(carrier, performance.now())
  }

  async #tryWake(carrier: Carrier): Promise<boolean> {
    if (this.#sleeper.staysAsleep()) return false
    try {
      await this.#sleeper.wake({ isBrief: carrier === 'previewSocket' })
      return true
    } catch (error) {
      if (hasCode(error, 'unavailable', 'no_capacity', 'sandbox_busy')) return false
      throw error
    }
  }
}
