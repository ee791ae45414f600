import { once } from 'node:events'
import type net from 'node:net'
import type { Duplex } from 'node:stream'
import { TLSSocket } from 'node:tls'
import type { Address } from '../../protocol/host-names.ts'
import { within } from '../../protocol/within.ts'
import type { Stream } from '../channel/stream.ts'
import { Tunnel } from '../channel/tunnel.ts'
import type { Sighting } from '../runs/witness.ts'
import { breakOff, cut, splice } from '../sockets/splice.ts'
import type { TraceFields } from '../trace/trace.ts'
import type { EgressContext } from './context.ts'
import { awaitGreeting, type Greeting } from './greeting.ts'
import { isBoundTo } from './injection.ts'
import { OpenedConnection } from './opened.ts'
import { Origin } from './origin.ts'
import type { Target } from './policy.ts'
import { denied, describeTarget, Refusal, toRefusal } from './refusal.ts'
import { Verdicts } from './verdicts.ts'

/** How long a client is given to speak before it is taken to wait for its server. */
const GREETING_MS = 5000
/** The same where only HTTP is let out, since some clients connect well ahead of a request. */
const REQUEST_MS = 30_000
/** How long a connection is kept just to be told why it is refused. */
const EXPLAIN_MS = 30_000
/** A connection is in the trace when it ends. One that lasts longer than this is also there before. */
const ANNOUNCE_MS = 1000

const HTTPS_PORT = 443

function speaksHttp(greeting: Greeting | null): boolean {
  return greeting?.protocol === 'http' || (greeting?.protocol === 'tls' && greeting.offersHttp !== false)
}

/** One outbound connection, from the policy's verdict to its trace event. */
export class Connection {
  readonly #context: EgressContext
  readonly #stream: Stream
  readonly #target: Target
  readonly #number: number
  readonly #verdicts: Verdicts
  readonly #tunnel: Tunnel
  readonly #greeted: Promise<Greeting>
  readonly #closing = new AbortController()
  readonly #sockets = new Set<net.Socket>()
  #greeting: Greeting | null = null
  #address: Address | null = null
  /** Dialled while the guest was still getting ready to speak. */
  #early: Promise<net.Socket> | null = null
  #opened: OpenedConnection | null = null
  #isSpliced = false
  #opens = false
  #isTakenForBytes = false
  #movedMs = performance.now()
  #rule = 'default'
  #refusal: Refusal | null = null
  #wasCut = false
  /** For a run, which has a step for each connection whose requests are not read. */
  #sighting: Promise<Sighting> | undefined
  #reported = { bytesSent: 0, bytesReceived: 0 }

  constructor(context: EgressContext, stream: Stream, target: Target, number: number) {
    this.#context = context
    this.#stream = stream
    this.#target = target
    this.#number = number
    this.#verdicts = new Verdicts(context, target)
    this.#tunnel = new Tunnel(context.link, stream, (bytes, signal) => {
      this.#movedMs = performance.now()
      return context.gate(bytes, signal)
    })
    this.#greeted = awaitGreeting(stream).then((greeting) => (this.#greeting = greeting))
  }

  /** Whether the guest has closed its side, so that its trace event is about to come. */
  get isEnding(): boolean {
    return this.#stream.isSilenced
  }

  get silentMs(): number {
    return this.#tunnel.destroyed ? 0 : performance.now() - this.#movedMs
  }

  /** Resolves when it is over and in the trace. With a refusal, that is all the guest gets. */
  async run(refusal: Refusal | null): Promise<void> {
    const startedMs = performance.now()
    const closed = new Promise((resolve) => this.#tunnel.once('close', resolve)).then(() => this.#closing.abort())
    using _announcing = setTimeout(() => this.#announce(), ANNOUNCE_MS)
    await (refusal ? Promise.reject(refusal) : this.#route()).catch((error: unknown) =>
      this.#refuse(toRefusal(error, this.#target)),
    )
    await closed
    if (!this.#isSpliced) for (const socket of this.#sockets) socket.destroy()
    await this.#opened?.close()
    if (this.#opened?.count && !(this.#wasCut && this.#refusal)) return
    const failure = this.#opened?.failure
    const problem =
      this.#refusal ?? (failure && toRefusal(`the guest sent no HTTP/1.1 (${failure.message})`, this.#target))
    const ending = { type: 'egress.allowed', ...problem?.event }
    this.#report({ ...ending, durationMs: Math.round(performance.now() - startedMs) })
    if (this.#sighting || (problem && !this.#opened?.count))
      await (await this.#sight())?.end({ rule: this.#rule, ...ending, ...this.#reported })
  }

  #sight(): Promise<Sighting> | undefined {
    const where = describeTarget(this.#target)
    return (this.#sighting ??= this.#context.witness?.begin({
      event: { type: 'connection', ...this.#target },
      title: `The connection to ${where}`,
    }))
  }

  /** Cuts it if the policy, which has changed, forbids what it is doing. */
  review(): void {
    const objection = this.#refusal ? null : this.#objection()
    if (!objection) return
    this.#refusal = objection
    this.#wasCut = true
    this.close()
  }

  /** A sleeping guest learns of it when it next wakes. */
  close(): void {
    for (const socket of this.#sockets) cut(socket)
    this.#tunnel.destroy()
  }

  get #serverName(): string | null {
    return this.#greeting?.protocol === 'tls' ? this.#greeting.serverName : null
  }

  #objection(): Refusal | null {
    const { policy } = this.#context
    const range = this.#address && policy.deniedRange(this.#address, this.#target.port)
    if (range) return denied(`The address of ${describeTarget(this.#target)}`, range)
    if (this.#isSpliced) return this.#verdicts.against(null, [this.#serverName])
    if (!this.#opened) return null
    const isShutOut =
      !policy.opens(this.#target, { isWanted: false }) && policy.forBytes(this.#target).action === 'deny'
    return isShutOut ? this.#verdicts.against(null, []) : this.#opened.objection
  }

  async #hasSecrets(): Promise<boolean> {
    const { record, outside } = this.#context
    const given = record.settings.secrets
    const { secrets = [] } = given.length > 0 ? await outside.loans.loanOf(record) : {}
    return secrets.some((secret) => given.includes(secret.name) && isBoundTo(secret, this.#target.host))
  }

  async #route(): Promise<void> {
    const [context, target] = [this.#context, this.#target]
    const hasSecrets = await this.#hasSecrets()
    const mustOpen = context.policy.opens(target, { isWanted: hasSecrets })
    this.#opens = mustOpen || (context.witness !== null && context.policy.opens(target, { isWanted: true }))
    const { action } = context.policy.forBytes(target)
    if (this.#opens && action !== 'allow') {
      if (speaksHttp(await within(action === 'ask' ? GREETING_MS : REQUEST_MS, this.#greeted))) return this.#open(null)
      this.#isTakenForBytes = true
    }

    const ruling = await this.#verdicts.decide(null, this.#untilAbandoned())
    this.#rule = ruling.label
    this.#early = this.#dial()
    const socket = await this.#early
    if (this.#opens || !context.policy.isOpen) await this.#untilEitherSpeaks(socket)
    const isChecked = this.#greeting?.protocol === 'http' && !context.policy.isOpen && !ruling.rule?.passThrough
    // Databases and queues speak TLS without naming a protocol, and a run must not break them just to look inside.
    const mayBeOther = this.#greeting?.protocol === 'tls' && !this.#greeting.offersHttp && target.port !== HTTPS_PORT
    if (isChecked || (this.#opens && speaksHttp(this.#greeting) && (mustOpen || !mayBeOther))) return this.#open(null)
    if (this.#greeting?.protocol === 'malformed-tls' && !context.policy.isOpen)
      throw new Refusal('egress_denied', ruling.label, 'The TLS greeting is malformed, so its host cannot be checked.')

    const objection = this.#verdicts.against(null, [this.#serverName]) ?? (await this.#sight())?.refusal
    if (objection) throw objection
    this.#isSpliced = true
    splice(this.#tunnel, socket)
    this.review()
  }

  /** A client that has closed its side before any answer is gone, unless its protocol may work that way. */
  #untilAbandoned(): AbortSignal {
    const abandoned = new AbortController()
    const watch = async (): Promise<void> => {
      while (!this.#stream.isSilenced && !this.#stream.ended) await this.#stream.changed
      if ((await this.#greeted).protocol !== 'tcp' || this.#stream.peek().length === 0) abandoned.abort()
    }
    if (this.#context.policy.forBytes(this.#target).action === 'ask') void watch()
    return AbortSignal.any([abandoned.signal, this.#closing.signal])
  }

  async #untilEitherSpeaks(socket: net.Socket): Promise<void> {
    if (this.#greeting || socket.destroyed) return
    const decided = new AbortController()
    // An error is the socket's end, which the splice passes on.
    const serverSpoke = once(socket, 'readable', { signal: decided.signal }).catch(() => {})
    await Promise.race([this.#greeted, serverSpoke])
    decided.abort()
  }

  async #dial(): Promise<net.Socket> {
    // Even a connection without a byte is an act, which a fenced host must not make.
    await this.#context.gate(0, this.#closing.signal)
    const { outside, policy } = this.#context
    const { socket, address } = await outside.dialer.dial(this.#target, policy, this.#closing.signal)
    this.#address = address
    this.#sockets.add(socket.once('close', () => this.#sockets.delete(socket)))
    if (this.#tunnel.destroyed) socket.destroy()
    else if (policy !== this.#context.policy) this.review()
    return socket
  }

  async #nextSocket(): Promise<net.Socket> {
    const dialled = this.#early
    this.#early = null
    const early = await dialled
    return early?.readable && early.readableLength === 0 ? early : this.#dial()
  }

  async #open(refusal: Refusal | null): Promise<void> {
    const [context, target, tunnel] = [this.#context, this.#target, this.#tunnel]
    const isTls = this.#greeting?.protocol === 'tls'
    const serverName = this.#serverName
    let socket: Duplex = tunnel
    if (isTls) {
      const { authority } = await context.outside.loans.loanOf(context.record)
      const ration = (): Promise<void> => context.rationCertificate()
      const secureContext = await context.outside.leaves.contextFor(authority, serverName ?? target.host, ration)
      if (tunnel.destroyed) return
      socket = new TLSSocket(tunnel, { isServer: true, secureContext, ALPNProtocols: ['http/1.1'] })
      socket.once('close', () => tunnel.destroySoon())
    }
    const origin = new Origin(() => this.#nextSocket(), isTls ? (serverName ?? target.host) : null)
    const tls = isTls ? { serverName } : null
    const opened = { context, target, verdicts: this.#verdicts, origin, tls, breakOff: () => breakOff(tunnel) }
    this.#opened = new OpenedConnection(socket, opened, refusal, (event) => this.#report(event))
  }

  /** TLS that was simply allowed is not opened even to say that its server cannot be reached. */
  async #refuse(found: Refusal): Promise<void> {
    const refusal = (this.#refusal ??= found)
    for (const socket of this.#sockets) socket.destroy()
    const greeting = this.#isTakenForBytes ? null : await within(GREETING_MS, this.#greeted)
    const staysShut = greeting?.protocol === 'tls' && refusal.code === 'egress_failed' && !this.#opens
    // If it cannot be opened, the guest gets a reset, and the trace still has the reason.
    if (speaksHttp(greeting) && !staysShut && !this.#tunnel.destroyed) await this.#open(refusal).catch(() => {})
    if (!this.#opened) {
      await (await this.#sight())?.end(refusal.event)
      return breakOff(this.#tunnel)
    }
    const timer = setTimeout(() => breakOff(this.#tunnel), EXPLAIN_MS)
    this.#tunnel.once('close', () => clearTimeout(timer))
  }

  #about(): object {
    const protocol = this.#greeting?.protocol.replace('malformed-', '') ?? 'tcp'
    const address = this.#address?.toString()
    return { connection: this.#number, ...this.#target, address, protocol, opened: this.#opened !== null }
  }

  #announce(): void {
    if (!this.#refusal && (this.#address || this.#isSpliced))
      this.#context.trace.add({ type: 'egress.open', ...this.#about(), rule: this.#rule })
  }

  #report({ type, ...event }: TraceFields): void {
    const { bytesFromGuest, bytesToGuest } = this.#tunnel
    const bytesSent = bytesFromGuest - this.#reported.bytesSent
    const bytesReceived = bytesToGuest - this.#reported.bytesReceived
    this.#reported = { bytesSent: bytesFromGuest, bytesReceived: bytesToGuest }
    const ifCut = this.#wasCut && { cut: true, ...(type === 'egress.allowed' && { reason: undefined }) }
    this.#context.trace.add({ type, ...this.#about(), rule: this.#rule, ...event, ...ifCut, bytesSent, bytesReceived })
  }
}
