import { setTimeout as sleep } from 'node:timers/promises'
import { hasCode } from '../../protocol/errors.ts'
import { Slots } from '../../protocol/slots.ts'

/** For the whole host, each way. A chunk under way takes some 30 MiB of memory. */
export const CHUNKS_AT_ONCE = 4
const TRIES = 4
const FIRST_PAUSE_MS = 250

function isPassing(error: unknown): boolean {
  return hasCode(error, 'unavailable', 'internal')
}

/** Runs chunk transfers a few at a time, and tries again after a failure that may pass. */
export class Transfers {
  readonly #slots = new Slots(CHUNKS_AT_ONCE)

  /** Blobs take turns chunk by chunk, so a large one does not hold up a small one. */
  async each(count: number, signal: AbortSignal, transfer: (index: number) => Promise<void>): Promise<void> {
    const waiting = Array.from({ length: count }, (_, index) => index).values()
    const failed = new AbortController()
    const stopped = AbortSignal.any([signal, failed.signal])
    const inTurn = async (): Promise<void> => {
      for (const index of waiting) await this.#slots.use(() => this.#persist(() => transfer(index), stopped))
    }
    // All have ended before the caller closes the file.
    await Promise.all(
      Array.from({ length: CHUNKS_AT_ONCE }, () => inTurn().catch((error: unknown) => failed.abort(error))),
    )
    stopped.throwIfAborted()
  }

  async #persist(transfer: () => Promise<void>, signal: AbortSignal): Promise<void> {
    for (let tries = 1; ; tries++) {
      signal.throwIfAborted()
      try {
        return await transfer()
      } catch (error) {
        if (tries === TRIES || !isPassing(error)) throw error
        await sleep(FIRST_PAUSE_MS * 2 ** tries)
      }
    }
  }
}
