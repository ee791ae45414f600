import { ask } from '../channel/guest-call.ts'
import { GuestMemory } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'

const EVERY_MS = 1000
const TIMEOUT_MS = 5000

/** Asks a running guest how much of its memory is in use. The host cannot tell: a page that is freed stays resident. */
export class MemoryProbe {
  #dueMs = 0

  /** Resolves to MiB, to null if the guest did not say, or to undefined if it was not asked. */
  async askIfDue(link: Link): Promise<number | null | undefined> {
    if (performance.now() < this.#dueMs) return undefined
    this.#dueMs = Infinity
    // One that does not answer is billed for all of its memory, and asked again.
    const memory = await ask(link, { op: 'memory' }, GuestMemory, TIMEOUT_MS).catch(() => null)
    this.#dueMs = performance.now() + EVERY_MS
    return memory && Math.ceil(memory.usedBytes / 2 ** 20)
  }
}
