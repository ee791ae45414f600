import { ask } from '../channel/guest-call.ts'
import { GuestWork } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import type { Activity } from './activity.ts'

const TIMEOUT_MS = 10_000

/** Asks a guest for what only it knows of the idle rule, one question at a time. */
export class WorkProbe {
  #isAsking = false

  async askIfDue(link: Link, activity: Activity): Promise<void> {
    const askedMs = performance.now()
    if (this.#isAsking || !activity.shouldAskGuest(askedMs)) return
    this.#isAsking = true
    // A guest that is too busy to answer is kept awake by its CPU, and asked again.
    const work = await ask(link, { op: 'work' }, GuestWork, TIMEOUT_MS).catch(() => null)
    this.#isAsking = false
    activity.guestAnswered(askedMs, work)
  }
}
