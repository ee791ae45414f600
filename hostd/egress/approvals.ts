import { addAbortListener } from 'node:events'
import { ApiError } from '../../protocol/errors.ts'
import type { MachineAnswer } from '../../protocol/host-network.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { AnsweredApproval, Approval } from '../../protocol/network.ts'
import type { Trace } from '../trace/trace.ts'

const MAX_REMEMBERED = 1000

/** `outdated` means that the policy has changed, and must be asked again. */
export type Outcome = 'approved' | 'denied' | 'timedOut' | 'abandoned' | 'outdated' | 'tooMany'

export interface Question extends Pick<Approval, 'host' | 'port' | 'method' | 'path' | 'rule'> {
  timeoutSeconds: number
  isOutdated: () => boolean
}

interface Held {
  approval: Approval
  isOutdated: () => boolean
  end: (outcome: Outcome) => void
}

function subjectOf({ rule, host, port }: Question | Approval): string {
  return `${rule} ${host} ${port}`
}

/** What one sandbox's `ask` rules are holding. */
export class Approvals {
  readonly #trace: Pick<Trace, 'add'>
  readonly #held = new Map<string, Held>()
  readonly #remembered = new Map<string, { outcome: Outcome; untilMs: number }>()

  constructor(trace: Pick<Trace, 'add'>) {
    this.#trace = trace
  }

  get pending(): Approval[] {
    return Array.from(this.#held.values(), ({ approval }) => approval)
  }

  async ask(question: Question, abandoned: AbortSignal): Promise<Outcome> {
    const remembered = this.#remembered.get(subjectOf(question))
    if (remembered && remembered.untilMs > Date.now()) return remembered.outcome
    if (this.#held.size >= LIMITS.approvals) return 'tooMany'
    const { timeoutSeconds, isOutdated, ...about } = question
    const id = newId('approval')
    const [createdAt, expiresAt] = [
      new Date().toISOString(),
      new Date(Date.now() + timeoutSeconds * 1000).toISOString(),
    ]
    const { promise, resolve } = Promise.withResolvers<Outcome>()
    const end = (outcome: Outcome): void => {
      if (!this.#held.delete(id)) return
      this.#trace.add({ type: 'egress.answered', approvalId: id, outcome }, { isUrgent: true })
      resolve(outcome)
    }
    this.#held.set(id, { approval: { id, ...about, createdAt, expiresAt }, isOutdated, end })
    const path = about.path?.replace(/\?.*/s, '') ?? null
    this.#trace.add({ type: 'egress.asked', approvalId: id, ...about, path }, { isUrgent: true })
    using _timer = setTimeout(() => end('timedOut'), timeoutSeconds * 1000)
    using _listener = addAbortListener(abandoned, () => end('abandoned'))
    return await promise
  }

  answer({ id, approved, rememberSeconds }: MachineAnswer): AnsweredApproval {
    const held = this.#held.get(id)
    if (!held) {
      const message = 'Nothing waits under that id. It was answered, it timed out, or its caller gave up.'
      throw new ApiError('approval_not_found', message)
    }
    const outcome = approved ? 'approved' : 'denied'
    held.end(outcome)
    if (rememberSeconds !== undefined) {
      const subject = subjectOf(held.approval)
      this.#remembered.set(subject, { outcome, untilMs: Date.now() + rememberSeconds * 1000 })
      if (this.#remembered.size > MAX_REMEMBERED) this.#remembered.delete(this.#remembered.keys().next().value ?? '')
      for (const other of this.#held.values()) if (subjectOf(other.approval) === subject) other.end(outcome)
    }
    return { ...held.approval, approved }
  }

  /** For a policy that has changed. */
  review(): void {
    this.#remembered.clear()
    for (const { isOutdated, end } of this.#held.values()) if (isOutdated()) end('outdated')
  }
}
