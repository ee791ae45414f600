import type { Link } from '../channel/link.ts'
import { ask } from '../channel/guest-call.ts'
import { GuestWork } from '../channel/guest-replies.ts'
import { MemoryProbe } from '../metering/memory-probe.ts'
import type { Activity } from './activity.ts'
import type { Ledger } from './ledger.ts'

const TIMEOUT_MS = 10_000

/** Asks a running guest for what only it knows: its part of the idle rule, and the memory that it uses. */
export class GuestProbes {
  readonly #link: Link
  readonly #activity: Activity
  readonly #ledger: Ledger
  readonly #memory = new MemoryProbe()
  #isAskingForWork = false

  constructor(link: Link, activity: Activity, ledger: Ledger) {
    this.#link = link
    this.#activity = activity
    this.#ledger = ledger
  }

  async askIfDue(): Promise<void> {
    await Promise.all([this.#askForWork(), this.#askForMemory()])
  }

  async #askForWork(): Promise<void> {
    const askedMs = performance.now()
    if (this.#isAskingForWork || !this.#activity.shouldAskGuest(askedMs)) return
    this.#isAskingForWork = true
    // A guest that is too busy to answer is kept awake by its CPU, and asked again.
    const work = await ask(this.#link, { op: 'work' }, GuestWork, TIMEOUT_MS).catch(() => null)
    this.#isAskingForWork = false
    this.#activity.guestAnswered(askedMs, work)
  }

  async #askForMemory(): Promise<void> {
    const { run } = this.#ledger.record
    const usedMiB = await this.#memory.askIfDue(this.#link)
    const now = this.#ledger.record
    // A question that a standby cut off says nothing.
    if (usedMiB !== undefined && now.phase === 'running' && now.run === run) this.#ledger.noteUsedMemory(usedMiB)
  }
}
