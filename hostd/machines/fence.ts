import { ApiError } from '../../protocol/errors.ts'

export const NO_LEASE = 'has lost its lease'

/**
 * Says whether guests may run. It reads the clocks itself, since a process that was stopped, or whose machine was
 * suspended, sees to its sockets before its timers. Only the wall clock counts a suspension.
 */
export class Fence {
  #reason: string | null = 'is starting'
  #until = { monotonicMs: 0, unixMs: 0 }

  /** Why no guest may run just now, or null. */
  get reason(): string | null {
    const isLeased = performance.now() < this.#until.monotonicMs && Date.now() < this.#until.unixMs
    return this.#reason ?? (isLeased ? null : NO_LEASE)
  }

  raise(reason: string): void {
    this.#reason = reason
  }

  lift(forMs: number): void {
    this.#reason = null
    this.#until = { monotonicMs: performance.now() + forMs, unixMs: Date.now() + forMs }
  }

  requireLifted(): void {
    const { reason } = this
    if (reason) throw new ApiError('unavailable', `The sandbox's host ${reason}. Try again.`)
  }
}
