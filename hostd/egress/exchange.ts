import type http from 'node:http'
import type { Readable } from 'node:stream'
import { finished, pipeline } from 'node:stream/promises'
import { endToEnd, type Header, valuesOf } from '../../protocol/headers.ts'
import { canonicalHost, parseAddress } from '../../protocol/host-names.ts'
import { secretsOf } from '../../protocol/network.ts'
import { Excerpt, ReadAhead } from '../runs/bodies.ts'
import type { Sighting } from '../runs/witness.ts'
import { headersOf, switchProtocols, toHeaderBytes, toRawHeaders } from '../sockets/http.ts'
import { splice } from '../sockets/splice.ts'
import type { TraceFields } from '../trace/trace.ts'
import type { EgressContext } from './context.ts'
import { forward, type Reply, StaleConnection } from './forward.ts'
import { inject, isBoundTo } from './injection.ts'
import { spellingsOf } from './mask.ts'
import type { Ruling, Target } from './policy.ts'
import { Tap, toHarEntry } from './recorder.ts'
import { describeRuling, describeTarget, Refusal, toRefusal } from './refusal.ts'
import type { Request, Verdicts } from './verdicts.ts'

const MAX_PATH_LENGTH = 8192
const MAX_TRACED_URL_LENGTH = 2000
const SLICE_BYTES = 64 << 10
const EVENT_TYPES: Partial<Record<Ruling['action'], string>> = {
  respond: 'egress.responded',
  replay: 'egress.replayed',
}

/** The opened connection that an exchange is on. */
export interface Opened {
  context: EgressContext
  target: Target
  verdicts: Verdicts
  origin: http.Agent
  tls: { serverName: string | null } | null
  /** Cuts the guest's connection, and wakes the guest to tell it. */
  breakOff(): void
}

function hostIn(authority: string): string {
  return canonicalHost(authority.replace(/:\d*$/, '')) ?? authority
}

function withLength(reply: Omit<Reply, 'body'>, body: Buffer): Omit<Reply, 'body'> {
  const hasLength = valuesOf(reply.headers, 'content-length').length > 0 || [204, 304].includes(reply.status)
  return hasLength ? reply : { ...reply, headers: [...reply.headers, ['Content-Length', String(body.length)]] }
}

/** So that a reader who stalls holds no copy of a large body. */
function* slicesOf(body: Buffer): Generator<Buffer> {
  for (let start = 0; start < body.length; start += SLICE_BYTES) yield body.subarray(start, start + SLICE_BYTES)
}

type Sink = (chunk: Buffer) => void

/** Null if nothing wants the body. */
function sinkOf(...candidates: (Tap | Excerpt | null | undefined)[]): Sink | null {
  const readers = candidates.flatMap((each) => each ?? [])
  return readers.length === 0 ? null : (chunk) => readers.forEach((reader) => reader.add(chunk))
}

/** One request of the guest's, and its reply. */
export class Exchange {
  readonly #opened: Opened
  readonly #incoming: http.IncomingMessage
  readonly #response: http.ServerResponse
  readonly #isUpgrade: boolean
  readonly #headers: Header[]
  readonly #request: Request
  /** Each host that the request names: by SNI, in `Host`, and in its first line if that is for a proxy. */
  readonly #claims: (string | null)[]
  readonly #left = new AbortController()
  readonly #event: TraceFields = { type: 'egress.allowed' }
  /** For a run's trace. */
  readonly #excerpts: { sent: Excerpt; received: Excerpt } | null
  #sighting: Sighting | null = null
  #body: Readable
  #isOut = false

  constructor(opened: Opened, incoming: http.IncomingMessage, response: http.ServerResponse, isUpgrade: boolean) {
    this.#opened = opened
    this.#incoming = this.#body = incoming
    this.#excerpts = opened.context.witness && { sent: new Excerpt(), received: new Excerpt() }
    this.#response = response
    this.#isUpgrade = isUpgrade
    this.#headers = endToEnd(headersOf(incoming))
    const { method = '', url = '' } = incoming
    const [, authority, target = url] =
      method === 'CONNECT' ? [url, url, ''] : (/^\w+:\/\/([^/?#]*)(.*)$/s.exec(url) ?? [])
    this.#request = { method, target, path: target.replace(/[?#].*/s, '') || '/' }
    const named = [...valuesOf(this.#headers, 'host'), ...(authority === undefined ? [] : [authority])]
    this.#claims = [opened.tls?.serverName ?? null, ...named.map(hostIn)]
  }

  /** Why it may not go on under today's policy, or null. */
  get objection(): Refusal | null {
    const { verdicts } = this.#opened
    if (!this.#isOut) return null
    // After any other upgrade, the connection could carry requests that no rule has seen.
    const hidesRequests =
      this.#isUpgrade &&
      (this.#request.method !== 'GET' || this.#incoming.headers.upgrade?.toLowerCase() !== 'websocket')
    return verdicts.against(this.#request, this.#claims) ?? (hidesRequests ? verdicts.against(null, []) : null)
  }

  /** For when the guest's connection has closed. */
  abandon(): void {
    this.#left.abort()
  }

  /** Resolves with its trace event when it is over. With a refusal, that is all the guest gets. */
  async run(refusal: Refusal | null): Promise<TraceFields> {
    const { method, path } = this.#request
    Object.assign(this.#event, { method, path: path.slice(0, 1000) })
    this.#response.sendDate = false
    using ahead = new ReadAhead(this.#opened.context.bodyRoom)
    try {
      await this.#testify(ahead)
      if (refusal) throw refusal
      await this.#carryOut()
    } catch (error) {
      // First, so that a run is blocked before it can act on the answer.
      if (error instanceof Refusal) await this.#testifyToEnd(error.event)
      this.#fail(error)
    } finally {
      this.#isOut = false
    }
    await this.#testifyToEnd(this.#event)
    // Its failure is the guest's leaving, after which there is nothing to wait for.
    if (this.#response.writableEnded) await finished(this.#response, { signal: this.#left.signal }).catch(() => {})
    return this.#event
  }

  /** Throws if a guardrail of the sandbox's run forbids the request. */
  async #testify(reader: ReadAhead): Promise<void> {
    const { context, target } = this.#opened
    const { witness } = context
    if (!witness) return
    const [{ method }, url] = [this.#request, this.#url]
    // A body that is cut off is identical to none, and the request is still a step.
    const ahead = witness.run.countsRepeats && !this.#isUpgrade && (await reader.read(this.#incoming).catch(() => null))
    if (ahead) this.#body = ahead.body
    const sha256 = ahead ? ahead.sha256 : this.#isUpgrade && 'upgrade'
    this.#sighting = await witness.begin({
      event: { type: 'request', method, url: url.slice(0, MAX_TRACED_URL_LENGTH), ...target },
      identity: sha256 ? `${method} ${url} ${sha256}` : undefined,
      title: `${method} ${url.replace(/\?.*/s, '?…').slice(0, 500)}`,
    })
    if (this.#sighting.refusal) throw this.#sighting.refusal
  }

  async #testifyToEnd({ method: _, path: __, ...outcome }: TraceFields): Promise<void> {
    const { sent, received } = this.#excerpts ?? {}
    await this.#sighting?.end({
      ...outcome,
      requestBody: sent?.text,
      responseBody: received?.text,
      bytesSent: sent?.size,
      bytesReceived: received?.size,
    })
  }

  #fail(error: unknown): void {
    if (this.#left.signal.aborted && !(error instanceof Refusal)) {
      this.#event.reason = 'The guest closed the connection before the reply had ended.'
      return
    }
    const refusal = toRefusal(error, this.#opened.target)
    Object.assign(this.#event, refusal.event)
    if (this.#response.headersSent || error instanceof StaleConnection) return this.#opened.breakOff()
    const answer = refusal.toAnswer(this.#incoming.headers.accept)
    this.#response.shouldKeepAlive = false
    this.#writeHead(withLength(answer, answer.body))
    this.#response.end(answer.body)
  }

  async #carryOut(): Promise<void> {
    const { context, verdicts } = this.#opened
    const startedAt = new Date()
    this.#left.signal.throwIfAborted()
    this.#requireJudgeable()
    const ruling = await verdicts.decide(this.#request, this.#left.signal)
    Object.assign(this.#event, { type: EVENT_TYPES[ruling.action] ?? 'egress.allowed', rule: ruling.label })
    const isRecorded = context.policy.network.record === true && !this.#isUpgrade
    const room = isRecorded ? context.bodyRoom : { bytes: 0 }
    using sent = new Tap(room)
    using received = new Tap(room)

    const isLocal = ruling.action === 'respond' || ruling.action === 'replay'
    const onSent = sinkOf(isRecorded || isLocal ? sent : null, this.#excerpts?.sent)
    if (isLocal && !this.#isUpgrade) for await (const chunk of this.#body) onSent?.(chunk)
    const reply = await (isLocal ? this.#answerLocally(ruling, sent) : this.#forward(ruling, onSent))
    const waitMs = Date.now() - startedAt.getTime()
    await this.#send(reply, sinkOf(isRecorded ? received : null, this.#excerpts?.received))
    if (!isRecorded) return
    const request = { method: this.#request.method, url: this.#url, headers: this.#headers, body: sent }
    const response = { ...reply, statusText: this.#response.statusMessage, body: received }
    context.trace.addExchange(toHarEntry({ startedAt, waitMs, request, response }))
  }

  #requireJudgeable(): void {
    if (valuesOf(this.#headers, 'host').length > 1)
      throw new Refusal('egress_denied', 'malformed', 'A request may have only one Host header.')
    if (this.#request.path.length > MAX_PATH_LENGTH)
      throw new Refusal(
        'egress_denied',
        'malformed',
        `A request's path may have ${MAX_PATH_LENGTH} bytes before its query.`,
      )
  }

  get #url(): string {
    const { target, tls } = this.#opened
    const url = `${tls ? 'https' : 'http'}://${describeTarget(target)}${this.#request.target}`
    return URL.parse(url)?.href ?? url
  }

  async #answerLocally(ruling: Ruling, sent: Tap): Promise<Reply> {
    const { response, recording = '', ignoreBody } = ruling.rule ?? {}
    if (response) {
      const { status = 200, body = '' } = response
      const headers = Object.entries(response.headers ?? {}).map(([name, value]): Header => [
        name,
        toHeaderBytes(value),
      ])
      if (body && valuesOf(headers, 'content-type').length === 0)
        headers.push(['Content-Type', /^\s*[[{]/.test(body) ? 'application/json' : 'text/plain; charset=utf-8'])
      return { status, headers, body: Buffer.from(body) }
    }
    const { context } = this.#opened
    const tape = await context.outside.loans.tapeOf(context.record, recording)
    const asked = { method: this.#request.method, url: this.#url, bodySha256: ignoreBody ? null : sent.sha256 }
    const played = tape.play(asked, context.positionsIn(recording))
    if (played?.body) return { ...played, body: played.body }
    const hasOtherBody = tape.has({ ...asked, bodySha256: null })
    const problem = played ? 'was too large to be kept in' : hasOtherBody ? 'has another body in' : 'is not in'
    this.#event.unrecorded = true
    const what = `${asked.method} ${asked.url.replace(/\?.*/s, '?…').slice(0, 700)}`
    const message = `${what} ${problem} the recording "${recording}", which ${describeRuling(ruling)} replays.`
    throw new Refusal('egress_denied', ruling.label, message)
  }

  /** Whether the server's certificate will have been verified for the one host that everything names. */
  get #mayCarrySecrets(): boolean {
    const { target, tls } = this.#opened
    const [serverName, ...named] = this.#claims
    const isAskedFor = (serverName ?? parseAddress(target.host)?.toString()) === target.host
    return (
      tls !== null &&
      isAskedFor &&
      named.length === 1 &&
      named[0] === target.host &&
      Boolean(this.#incoming.url?.startsWith('/'))
    )
  }

  async #forward(ruling: Ruling, onSent: Sink | null): Promise<Reply> {
    const { context, target, origin, tls } = this.#opened
    const given = context.record.settings.secrets
    const needsSecrets =
      tls && (given.length > 0 || context.policy.network.rules.some((rule) => secretsOf(rule).length > 0))
    const { secrets = [] } = needsSecrets ? await context.outside.loans.loanOf(context.record) : {}
    this.#isOut = true
    const { objection } = this
    if (objection) throw objection

    const { headers, used, encoded } = this.#mayCarrySecrets
      ? inject(this.#headers, { host: target.host, ruling, secrets, given })
      : { headers: this.#headers, used: [], encoded: [] }
    if (used.length > 0) this.#event.secrets = used
    const bound = secrets.filter((secret) => isBoundTo(secret, target.host)).map(({ value }) => value)
    const hidden = [...bound, ...encoded].flatMap(spellingsOf)
    const isRead = hidden.length > 0 || onSent !== null
    const [request, signal] = [this.#incoming, this.#left.signal]
    // HTTP/1.0 may leave it out, and the server is spoken to in 1.1.
    const host: Header[] = request.headers.host === undefined ? [['Host', describeTarget(target)]] : []
    const replying = forward({
      request,
      body: this.#body,
      headers: [...host, ...headers],
      isUpgrade: this.#isUpgrade,
      origin,
      hidden,
      isRead,
      signal,
    })
    if (onSent && !this.#isUpgrade) this.#body.on('data', onSent)
    return replying
  }

  #writeHead({ status, statusText, headers }: Omit<Reply, 'body'>): void {
    this.#response.writeHead(status, statusText, toRawHeaders(headers))
    this.#event.status = status
  }

  async #send(reply: Reply, onReceived: Sink | null): Promise<void> {
    const { status, headers, body, switched } = reply
    if (switched) {
      const { socket } = this.#incoming
      this.#event.status = status
      this.#response.detachSocket(socket)
      switchProtocols(socket, status, headers)
      splice(socket, switched.socket, switched.mask)
      // However it ends, the connection is over.
      return finished(socket).catch(() => {})
    }
    if (!Array.isArray(body)) {
      onReceived?.(body)
      this.#writeHead(withLength(reply, body))
      return pipeline(slicesOf(body), this.#response, { signal: this.#left.signal })
    }
    this.#writeHead(reply)
    // A stream's first event may be long in coming. `flushHeaders` would encode the headers' bytes a second time.
    if (body[0].readableLength === 0) this.#response.write(Buffer.of())
    const sending = pipeline([...body, this.#response], { end: false, signal: this.#left.signal })
    if (onReceived) body.at(-1)?.on('data', onReceived)
    await sending
    this.#response.end()
  }
}
