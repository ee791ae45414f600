// Puts secrets into a request's headers. Its caller has made sure that the request goes to `host` and no other.
import { type Header, withHeader } from '../../protocol/headers.ts'
import { matchesHost } from '../../protocol/host-names.ts'
import type { LentSecret } from '../../protocol/host-network.ts'
import { placeholderOf, SECRET_REFERENCE, secretsIn } from '../../protocol/secrets.ts'
import { toHeaderBytes } from '../sockets/http.ts'
import type { Ruling } from './policy.ts'
import { Refusal } from './refusal.ts'

export function isBoundTo({ hosts }: LentSecret, host: string): boolean {
  return hosts.some((pattern) => matchesHost(pattern, host))
}

export interface Injected {
  headers: Header[]
  /** The names of the secrets that are in them. */
  used: string[]
  /** The Basic credentials that hold one, as they are sent. */
  encoded: string[]
}

interface Sources {
  host: string
  ruling: Ruling
  secrets: LentSecret[]
  /** The names of those whose placeholders the guest was given. */
  given: string[]
}

export function inject(original: Header[], { host, ruling, secrets, given }: Sources): Injected {
  const [used, encoded] = [new Set<string>(), new Set<string>()]
  const find = (wanted: string): LentSecret | undefined => secrets.find(({ name }) => name === wanted)
  const valueOf = (name: string): string => {
    const secret = find(name)
    if (!secret || (secret.expiresAtMs ?? Infinity) <= Date.now()) {
      const message = `The secret "${name}" ${secret ? 'has expired' : 'does not exist'}, so the request was not sent.`
      throw new Refusal('egress_denied', `secret.${name}`, message)
    }
    if (secret.problem) throw new Refusal('egress_failed', null, `The secret "${name}" has no token: ${secret.problem}`)
    used.add(name)
    return toHeaderBytes(secret.value)
  }
  const swappable = secrets.filter((secret) => given.includes(secret.name) && isBoundTo(secret, host))
  const swapIn = (text: string, headerName: string): string =>
    swappable
      .filter(({ headers }) => headers.some((each) => each.toLowerCase() === headerName.toLowerCase()))
      .reduce((result, { name }) => result.replaceAll(placeholderOf(name), () => valueOf(name)), text)

  let headers = original.map(([name, value]): Header => {
    const [, scheme, credentials = ''] = /^(basic +)([a-z0-9+/]+=*)$/i.exec(value) ?? []
    if (!scheme) return [name, swapIn(value, name)]
    const plain = Buffer.from(credentials, 'base64').toString('latin1')
    const swapped = swapIn(plain, name)
    if (swapped === plain) return [name, value]
    const sent = Buffer.from(swapped, 'latin1').toString('base64')
    encoded.add(sent)
    return [name, scheme + sent]
  })

  for (const [name, template] of Object.entries(ruling.rule?.headers ?? {})) {
    // A rule may cover more hosts than its secret does.
    const named = secretsIn(template).map(find)
    if (named.some((secret) => secret && !isBoundTo(secret, host))) continue
    const value = toHeaderBytes(template).replaceAll(SECRET_REFERENCE, (_, secret: string) => valueOf(secret))
    headers = withHeader(headers, name, value)
  }
  return { headers, used: [...used], encoded: [...encoded] }
}
