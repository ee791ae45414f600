import os from 'node:os'
import { type Address, type AddressRange, inRange, parseRange } from '../../protocol/host-names.ts'

const REREAD_MS = 5000

function rangesOf(texts: string[]): AddressRange[] {
  return texts.map(parseRange).filter((range) => range !== null)
}

/** The only IPv6 addresses that are given out for the internet. */
const GLOBAL_IPV6 = rangesOf(['2000::/3'])
/** Azure's platform service, which has a public address and answers only from inside. */
const CLOUD_SERVICES = rangesOf(['168.63.129.16'])

function inAny(address: Address, ranges: AddressRange[]): boolean {
  return ranges.some((range) => inRange(address, range))
}

/** What no policy can open: all that is not the public internet, and this machine. Its operator can. */
export class ClosedRanges {
  readonly #opened: AddressRange[]
  #own = { ranges: rangesOf([]), readAtMs: -Infinity }

  constructor(opened: string[]) {
    this.#opened = rangesOf(opened)
  }

  isClosed(address: Address): boolean {
    if (inAny(address, this.#opened)) return false
    if (address.range() !== 'unicast' || (address.kind() === 'ipv6' && !inAny(address, GLOBAL_IPV6))) return true
    return inAny(address, CLOUD_SERVICES) || inAny(address, this.#ownAddresses())
  }

  #ownAddresses(): AddressRange[] {
    if (performance.now() - this.#own.readAtMs > REREAD_MS) {
      const interfaces = Object.values(os.networkInterfaces()).flatMap((each) => each ?? [])
      this.#own = { ranges: rangesOf(interfaces.map(({ address }) => address)), readAtMs: performance.now() }
    }
    return this.#own.ranges
  }
}
