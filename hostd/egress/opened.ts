import http from 'node:http'
import type { Duplex } from 'node:stream'
import { Serial } from '../../protocol/serial.ts'
import { MAX_HEADER_BYTES, responseToUpgrade } from '../sockets/http.ts'
import type { TraceFields } from '../trace/trace.ts'
import { Exchange, type Opened } from './exchange.ts'
import type { Refusal } from './refusal.ts'

/** Requests that a client has sent without waiting for the replies before them. */
const MAX_PIPELINED = 32

/** Reads the guest's side of a connection as HTTP/1.1, and runs each request as an exchange. */
export class OpenedConnection {
  /** How many requests it has had. */
  count = 0
  /** Why it could not be read, if that is so. */
  failure: Error | null = null
  readonly #opened: Opened
  readonly #refusal: Refusal | null
  readonly #report: (event: TraceFields) => void
  readonly #running = new Set<Exchange>()
  readonly #turns = new Serial()

  /** With a refusal, that is the answer to any request. */
  constructor(socket: Duplex, opened: Opened, refusal: Refusal | null, report: (event: TraceFields) => void) {
    this.#opened = opened
    this.#refusal = refusal
    this.#report = report
    // It never listens. It has no time limits either, since a guest may sleep in the middle of anything.
    const server = http.createServer({
      keepAliveTimeout: 0,
      maxHeaderSize: MAX_HEADER_BYTES,
      requireHostHeader: false,
      // An upgrade is an offer that a server may pass over, as this one does for HTTP/2 and with a body.
      shouldUpgradeCallback: ({ headers }) =>
        !/h2c/i.test(headers.upgrade ?? '') && !headers['transfer-encoding'] && !Number(headers['content-length']),
    })
    server.on('request', (request, response) => {
      // Otherwise a client that closes its side has given up. One that speaks like nc may still be listening.
      Object.assign(server, { httpAllowHalfOpen: !opened.tls && !response.shouldKeepAlive })
      this.#add(request, response, false)
    })
    // A failed handshake is reported only under this name.
    socket.once('_tlsError', (error: Error) => server.emit('clientError', error))
    for (const event of ['upgrade', 'connect'])
      server.on(event, (request: http.IncomingMessage, _: Duplex, head: Buffer) => {
        const response = responseToUpgrade(request, head)
        if (response) this.#add(request, response, true)
      })
    server.on('clientError', (error) => {
      this.failure ??= error
      socket.destroy()
    })
    server.emit('connection', socket)
  }

  #add(request: http.IncomingMessage, response: http.ServerResponse, isUpgrade: boolean): void {
    if (this.#running.size >= MAX_PIPELINED) return void request.socket.destroy()
    // The first request was counted with its connection.
    const refusal = this.#refusal ?? (this.count > 0 ? this.#opened.context.admitRequest() : null)
    const exchange = new Exchange(this.#opened, request, response, isUpgrade)
    const startedMs = performance.now()
    const report = (event: TraceFields): void => {
      this.#running.delete(exchange)
      this.#report({ ...event, durationMs: Math.round(performance.now() - startedMs) })
    }
    this.count++
    this.#running.add(exchange)
    void this.#turns.add(() => exchange.run(refusal).then(report))
  }

  /** Why a request that is under way may not go on, or null. */
  get objection(): Refusal | null {
    return this.#running.keys().reduce<Refusal | null>((found, { objection }) => found ?? objection, null)
  }

  /** For when the guest's side has closed. It resolves once every exchange has been reported. */
  async close(): Promise<void> {
    for (const exchange of this.#running) exchange.abandon()
    this.#opened.origin.destroy()
    await this.#turns.drained()
  }
}
