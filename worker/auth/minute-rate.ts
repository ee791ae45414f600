import { ApiError } from '../../protocol/errors.ts'
import { TokenBucket } from '../../protocol/token-bucket.ts'

/** One of a project's rate limits. A whole minute's worth may come at once. */
export class MinuteRate {
  readonly #what: string
  #perMinute = 0
  #bucket = new TokenBucket(0, 0)

  constructor(what: string) {
    this.#what = what
  }

  /** Counts one, or throws a 429 that says when the next will be taken. */
  take(perMinute: number, nowMs: number): void {
    if (perMinute !== this.#perMinute) this.#bucket = new TokenBucket(perMinute / 60, perMinute)
    this.#perMinute = perMinute
    if (this.#bucket.tryTake(nowMs)) return
    const retryAfterSeconds = Math.ceil(((1 - this.#bucket.level.tokens) * 60) / perMinute)
    const message = `The project may make ${perMinute} ${this.#what} a minute. Slow down, or ask the operator for more.`
    throw new ApiError('rate_limited', message, { retryAfterSeconds })
  }
}
