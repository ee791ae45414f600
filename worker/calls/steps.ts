// Long work that an alarm runs again from the top after any interruption, passing over the steps that are done.
import type { ApiError } from '../../protocol/errors.ts'

const PREFIX = 'step_v1/'
const TROUBLE = 'trouble'

/** Wrapped, since a step's result may be undefined. */
interface Noted<Value> {
  value: Value
}

export class Steps {
  readonly #kv: SyncKvStorage

  constructor(kv: SyncKvStorage) {
    this.#kv = kv
  }

  recall<Value>(name: string): Noted<Value> | undefined {
    return this.#kv.get(PREFIX + name)
  }

  note(name: string, value: unknown): void {
    this.#kv.put(PREFIX + name, { value })
  }

  /** For work that may be repeated. Once it has ended, its result is given again in its place. */
  async once<Value>(name: string, signal: AbortSignal, work: () => Promise<Value>): Promise<Value> {
    const known = this.recall<Value>(name)
    if (known) return known.value
    signal.throwIfAborted()
    const value = await work()
    signal.throwIfAborted()
    this.note(name, value)
    return value
  }

  /** Notes a failure that could pass, and says for how long such have come without a pause of `pauseMs`. */
  troubledForMs(pauseMs: number): number {
    const nowMs = Date.now()
    const known = this.recall<{ sinceMs: number; lastMs: number }>(TROUBLE)?.value
    const sinceMs = known && nowMs - known.lastMs < pauseMs ? known.sinceMs : nowMs
    this.note(TROUBLE, { sinceMs, lastMs: nowMs })
    return nowMs - sinceMs
  }

  endTrouble(): void {
    this.#kv.delete(PREFIX + TROUBLE)
  }

  forgetSteps(): void {
    for (const [key] of Array.from(this.#kv.list({ prefix: PREFIX }))) this.#kv.delete(key)
  }
}

/** A failure of R2 is among the internal ones. */
export function mayPass({ code, retryAfterSeconds }: ApiError): boolean {
  return (retryAfterSeconds !== undefined && code !== 'spend_cap_reached') || code === 'internal'
}

/** Rejects when the signal fires, whatever the work is waiting for. */
export function untilAborted<Value>(signal: AbortSignal, work: Promise<Value>): Promise<Value> {
  const givenUp = new Promise<never>((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)))
  return Promise.race([work, givenUp])
}
