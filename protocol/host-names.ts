// Names, addresses and ranges, as a policy writes them.
import ipaddr from 'ipaddr.js'
import { z } from 'zod'

export type Address = ipaddr.IPv4 | ipaddr.IPv6
export type AddressRange = [Address, number]

const MAPPED_PREFIX_BITS = 96

/** Only the usual notations count, and an IPv4 address in IPv6 form is the IPv4 address. */
export function parseAddress(text: string): Address | null {
  const isPlain = ipaddr.IPv4.isValidFourPartDecimal(text) || (!text.includes('%') && ipaddr.IPv6.isValid(text))
  return isPlain ? ipaddr.process(text) : null
}

/** An address alone is a range of one. */
export function parseRange(text: string): AddressRange | null {
  const [, first = '', bits] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(text) ?? []
  const address = parseAddress(first)
  if (!address) return null
  const allBits = first.includes(':') ? 128 : 32
  const count = Number(bits ?? allBits)
  if (count > allBits) return null
  if (address.kind() === 'ipv6' || allBits === 32) return [address, count]
  return count >= MAPPED_PREFIX_BITS ? [address, count - MAPPED_PREFIX_BITS] : [ipaddr.IPv6.parse(first), count]
}

export function inRange(address: Address, [first, bits]: AddressRange): boolean {
  return address.kind() === first.kind() && address.match(first, bits)
}

/** In lower case and without a last dot. A last label of digits would make it an address to some resolvers. */
export function isHostName(text: string): boolean {
  return text.length <= 253 && /^([a-z0-9_-]{1,63}\.)*(?!\d+$)[a-z0-9_-]{1,63}$/.test(text)
}

/** The one spelling of a name or an address, or null if the text is neither. */
export function canonicalHost(text: string): string | null {
  const name = text.toLowerCase().replace(/\.$/, '')
  return isHostName(name) ? name : (parseAddress(text.replace(/^\[(.*)\]$/, '$1'))?.toString() ?? null)
}

/** `*.a.test` covers every name below a.test, and not a.test itself. `*` covers addresses too. */
export function matchesHost(pattern: string, host: string): boolean {
  return pattern.startsWith('*') ? host.endsWith(pattern.slice(1)) : host === pattern
}

export function patternsOverlap(a: string, b: string): boolean {
  return matchesHost(a, b) || matchesHost(b, a)
}

function canonicalPattern(text: string): string {
  const [wildcard, rest] = text.startsWith('*.') ? ['*.', text.slice(2)] : ['', text]
  const isInternational = /^[^/:@?#\\\s]*[^\0-~][^/:@?#\\\s]*$/.test(rest)
  return wildcard + (canonicalHost(isInternational ? (URL.parse(`http://${rest}`)?.hostname ?? '') : rest) ?? rest)
}

function isPattern(text: string): boolean {
  return text === '*' || isHostName(text.replace(/^\*\./, '')) || parseAddress(text) !== null
}

export const HostPattern = z
  .string()
  .max(260, { abort: true })
  .overwrite(canonicalPattern)
  .refine(isPattern, 'must be a name such as api.example.com or *.example.com, with no scheme, port or path')

export const Cidr = z
  .string()
  .max(60, { abort: true })
  .refine((text) => parseRange(text) !== null, 'must be a range such as 203.0.113.0/24 or 2001:db8::/32')
