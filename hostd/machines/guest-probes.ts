import type { Link } from '../channel/link.ts'
import { ask } from '../channel/guest-call.ts'
import { GuestMemory, GuestWork } from '../channel/guest-replies.ts'
import type { Activity } from './activity.ts'
import type { Logbook } from './logbook.ts'

const TIMEOUT_MS = { work: 10_000, memory: 5000 }
const MEMORY_EVERY_MS = 1000

/** Asks a running guest for what only it knows: its part of the idle rule, and the memory that it uses. */
export class GuestProbes {
  readonly #link: Link
  readonly #activity: Activity
  readonly #logbook: Logbook
  #isAskingForWork = false
  #memoryDueMs = 0

  constructor(link: Link, activity: Activity, logbook: Logbook) {
    this.#link = link
    this.#activity = activity
    this.#logbook = logbook
  }

  async askIfDue(): Promise<void> {
    await Promise.all([this.#askForWork(), this.#askForMemory()])
  }

  async #askForWork(): Promise<void> {
    const askedMs = performance.now()
    if (this.#isAskingForWork || !this.#activity.shouldAskGuest(askedMs)) return
    this.#isAskingForWork = true
    // A guest that is too busy to answer is kept awake by its CPU, and asked again.
    const work = await ask(this.#link, { op: 'work' }, GuestWork, TIMEOUT_MS.work).catch(() => null)
    this.#isAskingForWork = false
    this.#activity.guestAnswered(askedMs, work)
  }

  /** The host cannot tell, since a page that is freed stays resident. */
  async #askForMemory(): Promise<void> {
    if (performance.now() < this.#memoryDueMs) return
    this.#memoryDueMs = Infinity
    const { run } = this.#logbook.record
    // One that does not answer is billed for all of its memory, and asked again.
    const memory = await ask(this.#link, { op: 'memory' }, GuestMemory, TIMEOUT_MS.memory).catch(() => null)
    this.#memoryDueMs = performance.now() + MEMORY_EVERY_MS
    const now = this.#logbook.record
    // A question that a standby cut off says nothing.
    if (now.phase === 'running' && now.run === run)
      this.#logbook.noteUsedMemory(memory && Math.ceil(memory.usedBytes / 2 ** 20))
  }
}
