import { addAbortListener } from 'node:events'
import { hasCode } from '../protocol/errors.ts'

/** Work that many sandboxes may wait for, and that is done on behalf of the first. If that one goes, the next takes over. */
export class SharedWork<Value> {
  readonly #underWay = new Map<string, Promise<Value>>()

  async join(key: string, work: () => Promise<Value>, signal?: AbortSignal): Promise<Value> {
    for (;;) {
      signal?.throwIfAborted()
      const theirs = this.#underWay.get(key)
      if (!theirs) break
      const givenUp = Promise.withResolvers<never>()
      using _listener = signal && addAbortListener(signal, () => givenUp.reject(signal.reason))
      try {
        return await Promise.race([theirs, givenUp.promise])
      } catch (error) {
        if (!hasCode(error, 'not_found', 'stale_epoch')) throw error
      }
    }
    const own = work().finally(() => this.#underWay.delete(key))
    this.#underWay.set(key, own)
    return own
  }
}
