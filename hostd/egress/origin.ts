import { once } from 'node:events'
import http from 'node:http'
import net from 'node:net'
import type { Duplex } from 'node:stream'
import tls from 'node:tls'
import { messageOf } from '../../protocol/errors.ts'

const HANDSHAKE_MS = 30_000

/** Made once, since that takes milliseconds. It trusts Node's authorities and NODE_EXTRA_CA_CERTS. */
let trusting: tls.SecureContext | undefined

async function secure(socket: net.Socket, host: string): Promise<tls.TLSSocket> {
  const secured = tls.connect({
    socket,
    host,
    servername: net.isIP(host) ? undefined : host,
    secureContext: (trusting ??= tls.createSecureContext()),
    // Said outright, so that NODE_TLS_REJECT_UNAUTHORIZED cannot turn it off.
    rejectUnauthorized: true,
    ALPNProtocols: ['http/1.1'],
  })
  using _timer = setTimeout(() => secured.destroy(new Error('it took too long')), HANDSHAKE_MS)
  const closed = new AbortController()
  secured.once('close', () => closed.abort())
  await once(secured, 'secureConnect', { signal: closed.signal }).catch((cause: unknown) => {
    secured.destroy()
    throw new Error(`its TLS could not be verified (${messageOf(cause).trim()})`, { cause })
  })
  return secured
}

/** The server behind one opened connection. No byte of a request is written before its certificate is verified. */
export class Origin extends http.Agent {
  readonly #dial: () => Promise<net.Socket>
  readonly #verifiedAs: string | null

  /** `verifiedAs` is null for plain HTTP. */
  constructor(dial: () => Promise<net.Socket>, verifiedAs: string | null) {
    super({ keepAlive: true, maxSockets: 1, keepAliveMsecs: 30_000 })
    this.#dial = dial
    this.#verifiedAs = verifiedAs
  }

  override createConnection(
    _: http.ClientRequestArgs,
    done?: (error: Error | null, socket: Duplex) => void,
  ): undefined {
    const connect = async (): Promise<Duplex> => {
      const socket = await this.#dial()
      // So that a server's close takes an idle connection out of use.
      socket.allowHalfOpen = false
      return this.#verifiedAs === null ? socket : secure(socket, this.#verifiedAs)
    }
    connect().then(
      (socket) => done?.(null, socket),
      (error: Error) => done?.(error, new net.Socket()),
    )
  }
}
