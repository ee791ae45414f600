import { LIMITS } from '../../protocol/limits.ts'
import type { Outcome } from './approvals.ts'
import type { EgressContext } from './context.ts'
import { isConditional, type Policy, type RequestLine, type Ruling, type Target } from './policy.ts'
import { denied, describeRuling, describeTarget, Refusal } from './refusal.ts'

const UNAPPROVED: Record<Exclude<Outcome, 'approved' | 'outdated'>, string> = {
  denied: 'it was denied',
  timedOut: 'nobody answered in time',
  abandoned: 'its caller gave up',
  tooMany: `${LIMITS.approvals} others are waiting already`,
}

export interface Request extends RequestLine {
  /** With the query. */
  target: string
}

function keyOf({ rule }: Ruling): string {
  return JSON.stringify(rule)
}

/** The policy's word on one connection and its requests, with the approvals that they have had. */
export class Verdicts {
  readonly #context: EgressContext
  readonly #target: Target
  readonly #approved = new Set<string>()

  constructor(context: EgressContext, target: Target) {
    this.#context = context
    this.#target = target
  }

  #rule(request: RequestLine | null): Ruling {
    const { policy } = this.#context
    return request ? policy.forRequest(this.#target, request) : policy.forBytes(this.#target)
  }

  #describe(request: RequestLine | null): string {
    const where = describeTarget(this.#target)
    return request ? `${request.method} ${where}${request.path.slice(0, 500)}` : `The connection to ${where}`
  }

  /** Throws a Refusal, or returns a ruling that neither denies nor still has to ask. Null stands for bare bytes. */
  async decide(request: Request | null, abandoned: AbortSignal): Promise<Ruling> {
    for (;;) {
      const ruling = this.#rule(request)
      if (ruling.action === 'deny') throw denied(this.#describe(request), ruling)
      if (ruling.action !== 'ask' || (!isConditional(ruling.rule) && this.#approved.has(keyOf(ruling)))) return ruling
      const outcome = await this.#context.approvals.ask(
        {
          ...this.#target,
          method: request?.method ?? null,
          path: request?.target.slice(0, 2000) ?? null,
          rule: ruling.label,
          timeoutSeconds: ruling.rule?.timeoutSeconds ?? LIMITS.askSeconds.byDefault,
          isOutdated: () => keyOf(this.#rule(request)) !== keyOf(ruling),
        },
        abandoned,
      )
      if (outcome === 'outdated') continue
      if (outcome === 'approved') {
        this.#approved.add(keyOf(ruling))
        return ruling
      }
      const message = `${this.#describe(request)} needs approval by ${describeRuling(ruling)}, and ${UNAPPROVED[outcome]}.`
      throw new Refusal('egress_denied', ruling.label, message)
    }
  }

  /** Why something that was let out may not go on under today's policy, or null. `claims` are its SNI and Host. */
  against(request: RequestLine | null, claims: (string | null)[]): Refusal | null {
    const ruling = this.#rule(request)
    if (ruling.action !== 'allow' && !(ruling.action === 'ask' && this.#approved.has(keyOf(ruling))))
      return denied(this.#describe(request), ruling)
    return this.#againstClaims(this.#context.policy, request, claims)
  }

  #againstClaims(policy: Policy, request: RequestLine | null, claims: (string | null)[]): Refusal | null {
    for (const claimed of claims) {
      const ruling = policy.againstClaim(this.#target, claimed, request)
      if (ruling) return denied(`${this.#describe(request)} asks for the host ${claimed?.slice(0, 260)}, which`, ruling)
    }
    return null
  }
}
