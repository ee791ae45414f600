export interface BucketLevel {
  tokens: number
  atMs: number
}

/** Lets `perSecond` through on average, and up to `burst` at once. By default it starts out full. */
export class TokenBucket {
  readonly #perMs: number
  readonly #burst: number
  #tokens: number
  #atMs: number

  constructor(perSecond: number, burst: number, level: BucketLevel = { tokens: burst, atMs: -Infinity }) {
    this.#perMs = perSecond / 1000
    this.#burst = burst
    this.#tokens = level.tokens
    this.#atMs = level.atMs
  }

  get level(): BucketLevel {
    return { tokens: this.#tokens, atMs: this.#atMs }
  }

  #refill(nowMs: number): void {
    this.#tokens = Math.min(this.#burst, this.#tokens + Math.max(0, nowMs - this.#atMs) * this.#perMs)
    this.#atMs = nowMs
  }

  tryTake(nowMs: number): boolean {
    this.#refill(nowMs)
    if (this.#tokens < 1) return false
    this.#tokens--
    return true
  }

  /** Takes them in any case, and returns how many milliseconds to wait before using them. */
  borrow(count: number, nowMs: number): number {
    this.#refill(nowMs)
    this.#tokens -= count
    return Math.max(0, -this.#tokens / this.#perMs)
  }
}
