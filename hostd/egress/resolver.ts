import dns from 'node:dns/promises'
import { type Address, matchesHost, parseAddress } from '../../protocol/host-names.ts'
import type { HostOptions } from '../../protocol/host-options.ts'
import { within } from '../../protocol/within.ts'
import { hasErrno } from '../durable-files.ts'

const QUERY = { timeout: 2000, tries: 3 }
/** How long the answer for one kind of address waits for the other's. */
const OTHER_KIND_MS = 50
const MAX_ADDRESSES = 8

/**
 * Asks DNS directly, whose answers Node keeps for their lifetime. The system's own look-up would hold one of the
 * threads that snapshots need, for as long as a guest's name server cared to be silent.
 */
export class Resolver {
  readonly #dns = new dns.Resolver(QUERY)
  readonly #fixed: HostOptions['resolve']

  constructor({ resolve, dnsServers }: Pick<HostOptions, 'resolve' | 'dnsServers'>) {
    this.#fixed = resolve
    if (dnsServers.length > 0) this.#dns.setServers(dnsServers)
  }

  /** Empty for a name that only DNS knows. An address is its own answer. */
  known(host: string): Address[] {
    const literal = parseAddress(host)
    if (literal) return [literal]
    const exact = this.#fixed.filter(({ name }) => name === host)
    const fixed = exact.length > 0 ? exact : this.#fixed.filter(({ name }) => matchesHost(name, host))
    return fixed.flatMap(({ address }) => parseAddress(address) ?? [])
  }

  async resolve(host: string): Promise<Address[]> {
    const known = this.known(host)
    if (known.length > 0) return known
    const queries = [this.#dns.resolve4(host), this.#dns.resolve6(host)]
    await Promise.any(queries).catch(({ errors: [cause] }: AggregateError) => {
      const isUnknown = hasErrno(cause, dns.NOTFOUND, dns.NODATA)
      throw new Error(isUnknown ? 'DNS has no address for the name' : `DNS gave no answer (${cause?.code})`, { cause })
    })
    // One kind may fail, since the other has an address.
    const answers = await Promise.all(
      queries.map((query) =>
        within(
          OTHER_KIND_MS,
          query.catch(() => null),
        ),
      ),
    )
    return answers.flatMap((texts) => texts?.slice(0, MAX_ADDRESSES) ?? []).flatMap((text) => parseAddress(text) ?? [])
  }
}
