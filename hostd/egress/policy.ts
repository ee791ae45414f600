// What a policy says of a connection or a request, free of effects.
import {
  type Address,
  type AddressRange,
  inRange,
  matchesHost,
  parseAddress,
  parseRange,
} from '../../protocol/host-names.ts'
import { hostsOf, type Network, type Rule } from '../../protocol/network.ts'
import { mayMatch, readingsOf, surelyMatches } from './paths.ts'

/** `host` is the name that the guest looked up, or the address that it dialled. */
export interface Target {
  host: string
  port: number
}

export interface RequestLine {
  method: string
  /** Without the query. */
  path: string
}

export interface Ruling {
  action: Rule['action']
  /** The rule's name, `rules[N]` or `default`. */
  label: string
  rule: Rule | null
}

interface Compiled extends Ruling {
  rule: Rule
  hosts: string[]
  range: AddressRange | null
}

export function isConditional(rule: Rule | null): boolean {
  return Boolean(rule?.methods ?? rule?.path)
}

function compile(rule: Rule, index: number): Compiled {
  const range = parseRange(rule.cidr ?? rule.host ?? '')
  return { rule, action: rule.action, label: rule.name ?? `rules[${index}]`, hosts: hostsOf(rule), range }
}

function hasPort({ ports }: Rule, port: number): boolean {
  return ports?.includes(port) ?? true
}

function fits({ action, methods, path }: Rule, method: string, readings: string[]): boolean {
  if (methods && !methods.includes(method)) return false
  if (path === undefined) return true
  if (action === 'allow') return surelyMatches(path, readings)
  return mayMatch(path, readings, { orBelow: action === 'deny' || action === 'ask' })
}

export class Policy {
  readonly network: Network
  readonly #rules: Compiled[]
  readonly #deniedRanges: Compiled[]
  readonly #fallback: Ruling

  constructor(network: Network) {
    this.network = network
    this.#rules = network.rules.map(compile)
    this.#deniedRanges = this.#rules.filter(
      ({ action, range, rule }) => action === 'deny' && range && !isConditional(rule),
    )
    this.#fallback = { action: network.default, label: 'default', rule: null }
  }

  /** Whether it has nothing to check in what a connection says. */
  get isOpen(): boolean {
    const { default: fallback, rules, limits } = this.network
    return fallback === 'allow' && rules.length === 0 && limits?.requestsPerSecond === undefined
  }

  get deniesRanges(): boolean {
    return this.#deniedRanges.length > 0
  }

  deniedRange(address: Address, port: number): Ruling | undefined {
    return this.#deniedRanges.find(({ range, rule }) => range && inRange(address, range) && hasPort(rule, port))
  }

  /** The rules that are about a target, in order, ending with one that takes every request. */
  #candidates({ host, port }: Target): [conditional: Compiled[], last: Ruling] {
    const address = parseAddress(host)
    const denied = address && this.deniedRange(address, port)
    if (denied) return [[], denied]
    const conditional: Compiled[] = []
    for (const each of this.#rules) {
      const { range, hosts, rule } = each
      // A range says nothing of a name, which would have to go to a resolver to be held against it.
      const isAbout = range ? address && inRange(address, range) : hosts.some((pattern) => matchesHost(pattern, host))
      if (!isAbout || !hasPort(rule, port)) continue
      if (!isConditional(rule)) return [conditional, each]
      conditional.push(each)
    }
    return [conditional, this.#fallback]
  }

  forRequest(target: Target, { method, path }: RequestLine): Ruling {
    const [conditional, last] = this.#candidates(target)
    const readings = conditional.length > 0 ? readingsOf(path) : []
    return conditional.find(({ rule }) => fits(rule, method, readings)) ?? last
  }

  /** For bytes that are not read as HTTP. They could hide any request, so a rule that stops some stops them. */
  forBytes(target: Target): Ruling {
    const [conditional, last] = this.#candidates(target)
    const stopping = conditional.find(({ action }) => action !== 'allow')
    if (!stopping && (last.action === 'allow' || last.action === 'ask')) return last
    return { ...(stopping ?? last), action: 'deny' }
  }

  /** Whether the target's requests must be read. That `isWanted` for a secret, and for a run. */
  opens(target: Target, { isWanted }: { isWanted: boolean }): boolean {
    const [conditional, { action, rule }] = this.#candidates(target)
    if (conditional.length > 0 || action === 'respond' || action === 'replay' || rule?.headers) return true
    return action !== 'deny' && !rule?.passThrough && (isWanted || this.network.record === true)
  }

  /**
   * A connection can ask its server for another host, by SNI or `Host`. Returns the ruling that forbids that.
   * An address that is allowed may be asked for any name that no rule is against.
   */
  againstClaim(target: Target, claimed: string | null, request: RequestLine | null): Ruling | null {
    if (claimed === null || claimed === target.host) return null
    const other = { ...target, host: claimed }
    const ruling = request ? this.forRequest(other, request) : this.forBytes(other)
    return ruling.action === 'allow' || (ruling.rule === null && parseAddress(target.host)) ? null : ruling
  }
}
