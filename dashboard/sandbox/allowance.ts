import type { NetworkRule, TraceEvent } from '../../sdk/index.ts'

/**
 * The rule that would let a refused connection out, and nothing else. There is none where a rule refused it on
 * purpose, nor for a name such as `*`: the guest chose that name.
 */
export function allowanceFor({ host, port, rule }: TraceEvent): NetworkRule | null {
  if (rule !== 'default' || typeof host !== 'string' || typeof port !== 'number') return null
  const narrow: NetworkRule = { ports: [port], action: 'allow' }
  if (/^\d+(\.\d+){3}$/.test(host)) return { cidr: `${host}/32`, ...narrow }
  if (/^[\da-f]*:[\da-f:]+$/.test(host)) return { cidr: `${host}/128`, ...narrow }
  return /^[\w-]+(\.[\w-]+)*$/.test(host) ? { host, ...narrow } : null
}

export function hasRule(rules: NetworkRule[], { host, cidr, ports = [] }: NetworkRule): boolean {
  return rules.some(
    (rule) =>
      rule.action === 'allow' && rule.host === host && rule.cidr === cidr && rule.ports?.join() === ports.join(),
  )
}
