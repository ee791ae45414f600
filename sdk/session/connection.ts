import { randomText } from '../../protocol/ids.ts'
import type { ClientMessageInput, ServerMessage, SessionMessage } from '../../protocol/session.ts'
import { CLOSE, KEEP_ALIVE } from '../../protocol/session-codes.ts'
import { CatnapError, errorOf } from '../errors.ts'
import { backoffMs, mayPass, pause, segment } from '../transport.ts'
import type { Socket, SocketClass } from './socket.ts'

/** A connection that is silent for two of these is taken for dead. */
const PING_MS = 15_000
const STEADY_MS = 5000

/** All that a browser needs. `sandbox.createToken()` gives one. */
export interface SessionTicket {
  url: string
  sandboxId: string
  /** A function is called for each connection, so the session outlasts any one token. */
  token: string | (() => string | Promise<string>)
}

export interface ConnectionSettings extends SessionTicket {
  WebSocket?: SocketClass
  fetch?: typeof fetch
  /** For the first connection. Once there has been one, it is tried for as long as it may help. */
  maxRetries?: number
}

export interface ConnectionListener {
  /** The server is asked for more only once the promise has settled. */
  onMessage(message: SessionMessage): void | Promise<void>
  onLost(): void
}

interface Closing {
  code: number
  reason: string
  wasGreeted: boolean
}

const FINAL: Record<number, string> = { [CLOSE.sandboxDeleted]: 'not_found', [CLOSE.replaced]: 'session_closed' }

/** Keeps one WebSocket open to a sandbox. */
export class Connection {
  readonly #settings: ConnectionSettings
  readonly #listener: ConnectionListener
  readonly #client = randomText(32)
  readonly #closing = new AbortController()
  /** Set from the server's greeting until the connection is lost. */
  #socket: Socket | null = null

  constructor(settings: ConnectionSettings, listener: ConnectionListener) {
    this.#settings = settings
    this.#listener = listener
  }

  /** Says whether there was a connection to send it on. */
  send(message: ClientMessageInput): boolean {
    this.#socket?.send(JSON.stringify(message))
    return this.#socket !== null
  }

  close(): void {
    this.#closing.abort()
  }

  /** Resolves after `close`, and rejects when connecting again would not help. */
  async run(): Promise<void> {
    const { signal } = this.#closing
    let retriesLeft = this.#settings.maxRetries ?? 6
    for (let failures = 0; !signal.aborted; await pause(signal.aborted ? 0 : backoffMs(failures++), signal)) {
      const startedMs = Date.now()
      try {
        const url = await this.#url()
        const { code, reason, wasGreeted } = await this.#connect(url)
        if (signal.aborted) return
        if (!wasGreeted) throw await this.#explainRefusal(url)
        const final = FINAL[code]
        if (final) throw new CatnapError(final, reason)
        retriesLeft = Infinity
        if (Date.now() - startedMs > STEADY_MS) failures = 0
        this.#listener.onLost()
      } catch (error) {
        if (signal.aborted) return
        // What a caller's token function throws is most likely a failure of the same network.
        if ((error instanceof CatnapError && !mayPass(error)) || retriesLeft-- <= 0) throw error
      }
    }
  }

  async #url(): Promise<string> {
    const { url, sandboxId, token } = this.#settings
    const query = new URLSearchParams({
      token: typeof token === 'string' ? token : await token(),
      client: this.#client,
    })
    return `${url.replace(/\/+$/, '')}/v1/sandboxes/${segment(sandboxId)}/session?${query.toString()}`
  }

  /** A WebSocket does not say why it was refused, but the same request without an upgrade does. */
  async #explainRefusal(url: string): Promise<CatnapError> {
    const { fetch: send = globalThis.fetch } = this.#settings
    const refusal = await send(url, { signal: AbortSignal.timeout(PING_MS) })
      .then(errorOf)
      .catch(() => null)
    if (refusal && refusal.status !== 400) return refusal
    const hint = refusal ? ' The sandbox may have all the clients that it takes, or a proxy may refuse WebSockets.' : ''
    return new CatnapError('connection_failed', `No WebSocket could be opened to ${this.#settings.url}.${hint}`)
  }

  #connect(url: string): Promise<Closing> {
    const { WebSocket: SocketClass = globalThis.WebSocket } = this.#settings
    if (!SocketClass)
      throw new CatnapError('not_configured', 'This runtime has no WebSocket. Pass one as the option "WebSocket".')
    const { signal } = this.#closing
    signal.throwIfAborted()
    const socket: Socket = new SocketClass(url.replace(/^http/i, 'ws'))
    return new Promise((resolve) => {
      let silences = 0
      let isOver = false
      let handled: Promise<unknown> = Promise.resolve()
      const end = ({ code, reason }: { code: number; reason: string }): void => {
        if (isOver) return
        isOver = true
        clearInterval(timer)
        signal.removeEventListener('abort', leave)
        resolve({ code, reason, wasGreeted: this.#socket === socket })
        this.#socket = null
        socket.close(1000)
      }
      const leave = (): void => end({ code: 1006, reason: '' })
      const timer = setInterval(() => (++silences > 2 ? leave() : this.#socket?.send(KEEP_ALIVE.request)), PING_MS)
      signal.addEventListener('abort', leave)
      socket.addEventListener('close', end)
      socket.addEventListener('error', leave)
      socket.addEventListener('message', ({ data }) => {
        silences = 0
        if (isOver || data === KEEP_ALIVE.response) return
        const message: ServerMessage = JSON.parse(String(data))
        if (message.type === 'closing') return end(message)
        if (message.type === 'hello') this.#socket = socket
        if (message.type === 'mark') void handled.then(() => isOver || this.send({ type: 'ack', mark: message.mark }))
        else {
          const work = this.#listener.onMessage(message)
          if (work) handled = Promise.all([handled, work]).then(() => null)
        }
      })
    })
  }
}
