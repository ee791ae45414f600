// Tells a run's journal, which the guest agent keeps, of each request before it is sent and when it has ended.
import { z } from 'zod'
import { messageOf } from '../../protocol/errors.ts'
import type { GuestTestimony, WatchedRun } from '../../protocol/run-watch.ts'
import { ask } from '../channel/guest-call.ts'
import type { Link } from '../channel/link.ts'
import { Refusal } from '../egress/refusal.ts'

const TIMEOUT_MS = 60_000

const GuestVerdict = z.object({
  guardrail: z.string().regex(/^\w{0,40}$/),
  step: z.int().nonnegative(),
  reason: z.string().max(2000),
})

/** How a request or a connection ended, as the sandbox's own trace has it. */
export interface Outcome extends Record<string, unknown> {
  type: string
  reason?: unknown
  rule?: unknown
}

export interface Sighting {
  /** Set if a guardrail forbids it. */
  refusal: Refusal | null
  /** Only the first call counts. It never fails. */
  end(outcome: Outcome): Promise<void>
}

export class Witness {
  readonly run: WatchedRun
  readonly #link: Link
  readonly #underWay = new Set<Promise<unknown>>()

  constructor(link: Link, run: WatchedRun) {
    this.#link = link
    this.run = run
  }

  /** Resolves once the guest has all that it has been told so far. */
  async settled(): Promise<void> {
    while (this.#underWay.size > 0) await Promise.allSettled(this.#underWay)
  }

  #tell(testimony: GuestTestimony): Promise<z.infer<typeof GuestVerdict>> {
    const telling = ask(this.#link, { op: 'witness', id: this.run.processId, testimony }, GuestVerdict, TIMEOUT_MS)
    this.#underWay.add(telling)
    return telling.finally(() => this.#underWay.delete(telling))
  }

  /** What cannot be counted is not sent. */
  async begin(testimony: Pick<GuestTestimony, 'event' | 'identity' | 'title'>): Promise<Sighting> {
    const startedMs = performance.now()
    try {
      const { guardrail, step, reason } = await this.#tell(testimony)
      const refusal = guardrail ? new Refusal('egress_denied', `guardrails.${guardrail}`, reason) : null
      let ending = step === 0 ? Promise.resolve() : null
      const end = async ({ type, ...rest }: Outcome): Promise<void> => {
        const outcome = type.replace('egress.', '')
        const durationMs = Math.round(performance.now() - startedMs)
        const isByPolicy = outcome === 'denied' && !refusal && !String(rest.rule).startsWith('limits.')
        const event = { ...rest, type: `${testimony.event.type}.ended`, outcome, durationMs }
        // A guest that cannot be told has lost its run, or has left this host.
        await this.#tell({ step, event, denial: isByPolicy ? String(rest.reason) : undefined }).catch(() => {})
      }
      return { refusal, end: (outcome) => (ending ??= end(outcome)) }
    } catch (error) {
      const message = `The request was not sent, since its run could not record it: ${messageOf(error)}`
      return { refusal: new Refusal('egress_failed', null, message), end: async () => {} }
    }
  }
}
