// Why a connection or a request does not go out, in words for the program in the guest.
import net from 'node:net'
import { messageOf } from '../../protocol/errors.ts'
import type { Header } from '../../protocol/headers.ts'
import type { Ruling, Target } from './policy.ts'

const KINDS = {
  egress_denied: { status: 403, words: 'Forbidden' },
  egress_limited: { status: 429, words: 'Too Many Requests' },
  egress_failed: { status: 502, words: 'Bad Gateway' },
}

export class Refusal extends Error {
  override readonly name = 'Refusal'
  readonly code: keyof typeof KINDS
  /** A rule's label, or what else decided. Null for a failure. */
  readonly rule: string | null

  constructor(code: keyof typeof KINDS, rule: string | null, message: string) {
    super(message)
    this.code = code
    this.rule = rule
  }

  get event(): { type: string; rule?: string; reason: string } {
    const type = this.code === 'egress_failed' ? 'egress.failed' : 'egress.denied'
    return { type, ...(this.rule !== null && { rule: this.rule }), reason: this.message.slice(0, 1500) }
  }

  /** Package managers show only the status line and git only plain text, so the rule is named in each place. */
  toAnswer(accept = ''): { status: number; statusText: string; headers: Header[]; body: Buffer } {
    const { code, rule, message } = this
    const { status, words } = KINDS[code]
    const isJson = accept.includes('json')
    const body = isJson ? JSON.stringify({ error: { code, message, rule } }) : `catnap: ${message}\n`
    const headers: Header[] = [
      ['Content-Type', isJson ? 'application/json' : 'text/plain; charset=utf-8'],
      ['X-Catnap-Error', code],
      ['Cache-Control', 'no-store'],
    ]
    if (rule !== null) headers.push(['X-Catnap-Rule', rule])
    if (code === 'egress_limited') headers.push(['Retry-After', '1'])
    return { status, statusText: `${words} (catnap${rule ? `: ${rule}` : ''})`, headers, body: Buffer.from(body) }
  }
}

export function describeTarget({ host, port }: Target): string {
  return `${net.isIPv6(host) ? `[${host}]` : host}:${port}`
}

export function describeRuling({ label, rule }: Ruling): string {
  if (!rule) return `the network policy's default, "deny", since no rule allows it`
  const { host, cidr, preset, ports, methods, path, action } = rule
  const parts = Object.entries({ host, cidr, preset, ports, methods, path, action }).flatMap(([name, value]) =>
    value === undefined ? [] : `${name} ${String(value).slice(0, 200)}`,
  )
  return `the network rule ${label} (${parts.join(', ')})`
}

export function denied(what: string, ruling: Ruling): Refusal {
  return new Refusal('egress_denied', ruling.label, `${what} is refused by ${describeRuling(ruling)}.`)
}

export function overLimit(name: 'connections' | 'requestsPerSecond', limit: number): Refusal {
  const unit = name === 'connections' ? 'open connections' : 'requests a second'
  return new Refusal('egress_limited', `limits.${name}`, `The sandbox is at its limit of ${limit} ${unit}.`)
}

export function toRefusal(error: unknown, target: Target): Refusal {
  if (error instanceof Refusal) return error
  const cause = messageOf(error instanceof AggregateError ? error.errors[0] : error)
  return new Refusal('egress_failed', null, `The call to ${describeTarget(target)} failed: ${cause.trim()}`)
}
