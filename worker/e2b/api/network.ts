// E2B's network settings as our policy. There an allowed range wins over a denied one, and here the other way round.
import ipaddr from 'ipaddr.js'
import { z } from 'zod'
import { ApiError } from '../../../protocol/errors.ts'
import {
  type AddressRange,
  Cidr,
  HostPattern,
  inRange,
  matchesHost,
  parseRange,
  patternsOverlap,
} from '../../../protocol/host-names.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { hostsOf, type Network, type NetworkInput, type Rule } from '../../../protocol/network.ts'

const ALL_TRAFFIC = '0.0.0.0/0'

export function unsupported(advice: string): z.ZodOptional<z.ZodNull> {
  return z.null({ error: `catnap does not support this. ${advice}` }).optional()
}

const Header = z
  .string()
  .refine((value) => !value.includes('${e2b.'), "catnap does not have E2B's placeholders. Write {{secret.NAME}}")
const Transform = z.strictObject({ headers: z.record(z.string(), Header).nullish() })
const Allowed = z.union([Cidr, HostPattern], 'must be an address, a range, or a name such as *.example.com')

export const Egress = z.strictObject({
  allowOut: z.array(Allowed).max(LIMITS.rules).nullish(),
  denyOut: z.array(Cidr).max(LIMITS.rules).nullish(),
  rules: z.record(HostPattern, z.array(z.strictObject({ transform: Transform.nullish() }))).nullish(),
  egressProxy: unsupported("An operator can give a host a proxy for all its sandboxes' traffic"),
  dnsServers: unsupported("Names are resolved by the host's own name servers"),
})
export type Egress = z.infer<typeof Egress>

function covers(outer: AddressRange, [address, bits]: AddressRange): boolean {
  return outer[1] <= bits && inRange(address, outer)
}

/** What is left of a range without another: the sibling of each range on the way down to that one. */
export function without(range: AddressRange, hole: AddressRange): AddressRange[] {
  if (covers(hole, range)) return []
  if (!covers(range, hole)) return [range]
  return Array.from({ length: hole[1] - range[1] }, (_, step): AddressRange => {
    const bit = range[1] + step
    const bytes = hole[0].toByteArray().map((byte, index) => (index === bit >> 3 ? byte ^ (0x80 >> (bit & 7)) : byte))
    return [ipaddr.fromByteArray(bytes), bit + 1]
  })
}

function rangesIn(texts: string[]): AddressRange[] {
  return texts.map(parseRange).filter((range) => range !== null)
}

function allowing(text: string): Rule {
  if (text === ALL_TRAFFIC) return { host: '*', action: 'allow' }
  return parseRange(text) ? { cidr: text, action: 'allow' } : { host: text, action: 'allow' }
}

function denials(denied: string[], allowed: string[]): Rule[] {
  if (allowed.some((text) => !parseRange(text)))
    throw new ApiError(
      'invalid_request',
      `allowOut: a name needs ${ALL_TRAFFIC} in denyOut, or all others are allowed too.`,
    )
  let left = rangesIn(denied)
  for (const hole of rangesIn(allowed)) {
    left = left.flatMap((range) => without(range, hole))
    if (left.length > LIMITS.rules)
      throw new ApiError('invalid_request', `denyOut: without allowOut, it comes to more than ${LIMITS.rules} ranges.`)
  }
  return left.map(([address, bits]) => ({ cidr: `${address.toString()}/${bits}`, action: 'deny' }))
}

/** A transform opens nothing, so each is narrowed to the names that are allowed. The longest name comes first. */
function transforms(rules: Egress['rules'], allowedNames: string[]): Rule[] {
  const byLength = Object.entries(rules ?? {}).toSorted(([a], [b]) => b.length - a.length)
  return byLength.flatMap(([pattern, list]) => {
    const headers = Object.fromEntries(list.flatMap(({ transform }) => Object.entries(transform?.headers ?? {})))
    const hosts = allowedNames
      .filter((name) => patternsOverlap(name, pattern))
      .map((name) => (matchesHost(name, pattern) ? pattern : name))
    return Object.keys(headers).length > 0
      ? [...new Set(hosts)].map((host): Rule => ({ host, action: 'allow', headers }))
      : []
  })
}

export function toPolicy({ allowOut, denyOut, rules }: Egress, hasInternet: boolean | null | undefined): NetworkInput {
  const [allowed, denied] = [allowOut ?? [], denyOut ?? []]
  if (hasInternet !== false && !rangesIn(denied).some(([address, bits]) => address.kind() === 'ipv4' && bits === 0))
    return { default: 'allow', rules: [...transforms(rules, ['*']), ...denials(denied, allowed)] }
  const openings = allowed.map(allowing)
  return { default: 'deny', rules: [...transforms(rules, openings.flatMap(hostsOf)), ...openings] }
}

/** What E2B's settings can say of a policy. */
export function fromPolicy({ default: fallback, rules }: Network): {
  allowOut: string[]
  denyOut: string[]
  rules: object
} {
  const targets = (action: Rule['action']): string[] =>
    rules
      .filter((rule) => rule.action === action && !rule.headers)
      .flatMap((rule) => rule.cidr ?? hostsOf(rule).map((host) => (host === '*' ? ALL_TRAFFIC : host)))
  const transformed = rules.flatMap(({ host, headers }) =>
    host && headers ? [[host, [{ transform: { headers } }]]] : [],
  )
  return {
    allowOut: targets('allow'),
    denyOut: [...targets('deny'), ...(fallback === 'deny' ? [ALL_TRAFFIC] : [])],
    rules: Object.fromEntries(transformed),
  }
}
