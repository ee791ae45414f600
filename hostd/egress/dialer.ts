import { once } from 'node:events'
import net from 'node:net'
import { type Address, parseAddress } from '../../protocol/host-names.ts'
import type { HostOptions } from '../../protocol/host-options.ts'
import { ClosedRanges } from './closed-ranges.ts'
import type { Policy, Target } from './policy.ts'
import { denied, describeTarget, Refusal } from './refusal.ts'
import { Resolver } from './resolver.ts'
import { UpstreamProxy } from './upstream-proxy.ts'

const CONNECT_MS = 30_000
/** Keeps a NAT from forgetting a silent connection while its guest sleeps. */
const KEEP_ALIVE_MS = 30_000

export interface Dialled {
  socket: net.Socket
  /** Null if the operator's proxy chose it. */
  address: Address | null
}

async function connect(addresses: Address[], port: number, signal: AbortSignal): Promise<Dialled> {
  const found = addresses.map((each) => ({ address: each.toString(), family: each.kind() === 'ipv4' ? 4 : 6 }))
  // The name stands for the addresses that were checked, so that Node tries those and resolves nothing.
  const socket = net.connect({
    host: 'checked.invalid',
    port,
    autoSelectFamily: true,
    lookup: (_name, _options, done) => process.nextTick(done, null, found),
  })
  // Later errors close the socket, which its user listens for.
  socket.on('error', () => {})
  await once(socket, 'connect', { signal }).catch((error: unknown) => {
    socket.destroy()
    throw error
  })
  return { socket, address: parseAddress(socket.remoteAddress ?? '') }
}

/** Resolves a name, checks the addresses that it got, and dials those very addresses. */
export class Dialer {
  readonly #resolver: Resolver
  readonly #closed: ClosedRanges
  readonly #proxy: UpstreamProxy | null
  readonly #proxyResolves: boolean

  constructor(options: HostOptions, proxyUrl: string | undefined) {
    this.#resolver = new Resolver(options)
    this.#closed = new ClosedRanges(options.allowEgress)
    this.#proxy = proxyUrl ? new UpstreamProxy(proxyUrl) : null
    this.#proxyResolves = options.egressProxyResolves
    if (this.#proxyResolves && !proxyUrl) throw new Error('the option for a proxy that resolves needs an egress proxy')
  }

  async dial(target: Target, policy: Policy, given: AbortSignal): Promise<Dialled> {
    const timeout = new AbortController()
    using _timer = setTimeout(() => timeout.abort(), CONNECT_MS)
    const dialled = await this.#dial(target, policy, AbortSignal.any([given, timeout.signal])).catch(
      (error: unknown) => {
        throw timeout.signal.aborted ? new Error(`there was no connection within ${CONNECT_MS / 1000} seconds`) : error
      },
    )
    dialled.socket.allowHalfOpen = true
    dialled.socket.setNoDelay().setKeepAlive(true, KEEP_ALIVE_MS)
    return dialled
  }

  async #dial(target: Target, policy: Policy, signal: AbortSignal): Promise<Dialled> {
    const proxy = this.#proxy
    if (proxy && this.#proxyResolves && !policy.deniesRanges && this.#resolver.known(target.host).length === 0)
      return { socket: await proxy.connect(target, signal), address: null }
    const addresses = this.#permitted(await this.#resolver.resolve(target.host), target, policy)
    signal.throwIfAborted()
    if (!proxy) return connect(addresses, target.port, signal)
    let failure: unknown
    for (const address of addresses) {
      try {
        return { socket: await proxy.connect({ ...target, host: address.toString() }, signal), address }
      } catch (error) {
        failure ??= error
      }
    }
    throw failure
  }

  #permitted(addresses: Address[], target: Target, policy: Policy): Address[] {
    const refusals = addresses.map((address) => {
      const ruling = policy.deniedRange(address, target.port)
      if (ruling) return denied(`The address of ${describeTarget(target)}`, ruling)
      if (!this.#closed.isClosed(address)) return null
      const message = `${describeTarget(target)} has a private or reserved address, which only the operator can open`
      return new Refusal('egress_denied', 'closed-range', `${message} (--allow-egress).`)
    })
    const permitted = addresses.filter((_, index) => !refusals[index])
    if (permitted.length === 0) throw refusals[0] ?? new Error('DNS has no address for the name')
    return permitted
  }
}
