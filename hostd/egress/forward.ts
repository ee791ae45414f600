// Sends one request on to its server, with secrets going in and masks coming out.
import http from 'node:http'
import type { Duplex, Readable, Transform } from 'node:stream'
import zlib from 'node:zlib'
import { endToEnd, type Header, valuesOf, withHeader, without } from '../../protocol/headers.ts'
import { answerTo, headersOf, MAX_HEADER_BYTES, toRawHeaders } from '../sockets/http.ts'
import { Mask, MaskingStream } from './mask.ts'
import { messageEnds } from './message-ends.ts'

const DECODERS = new Map<string, () => Transform>([
  ['gzip', zlib.createGunzip],
  ['x-gzip', zlib.createGunzip],
  ['deflate', zlib.createInflate],
  ['br', zlib.createBrotliDecompress],
  ['zstd', zlib.createZstdDecompress],
])

/** A stream, and then what it must pass through. */
type Stages = [Readable, ...Transform[]]

export interface Reply {
  status: number
  statusText?: string
  headers: Header[]
  body: Buffer | Stages
  /** Set if the server has left HTTP for another protocol. */
  switched?: { socket: Duplex; mask?: Transform }
}

export interface Forwarding {
  request: http.IncomingMessage
  /** The request's own, or what stands in for it once that has been read. */
  body: Readable
  /** End to end, and with their secrets in. */
  headers: Header[]
  isUpgrade: boolean
  origin: http.Agent
  /** What the guest must not be shown. */
  hidden: string[]
  /** Whether the reply has to be readable, to be masked or recorded. */
  isRead: boolean
  signal: AbortSignal
}

/** The guest's own framing is never passed on, so the server cannot see two requests where hostd saw one. */
function framed({ request, headers, isUpgrade }: Forwarding): Header[] {
  const { method, headers: given } = request
  if (isUpgrade && given.upgrade) return [...headers, ['Connection', 'Upgrade'], ['Upgrade', given.upgrade]]
  if (given['transfer-encoding']) return withHeader(headers, 'Transfer-Encoding', 'chunked')
  const needsLength = given['content-length'] === undefined && /^(POST|PUT|PATCH)$/.test(method ?? '')
  return needsLength ? withHeader(headers, 'Content-Length', '0') : headers
}

function followedBy(stages: Stages, next: Transform): Stages {
  return [...stages, next]
}

function decoded(reply: Reply & { body: Stages }, method: string | undefined): Reply {
  const encodings = valuesOf(reply.headers, 'content-encoding').filter((each) => !/^(identity)?$/i.test(each))
  const isEmpty =
    method === 'HEAD' || [204, 304].includes(reply.status) || valuesOf(reply.headers, 'content-length')[0] === '0'
  if (encodings.length === 0 || isEmpty) return reply
  const decoder = DECODERS.get(encodings.join().toLowerCase())
  if (!decoder) throw new Error('its reply has an encoding that was not asked for, and cannot be read')
  const headers = without(reply.headers, 'content-encoding', 'content-length')
  return { ...reply, headers, body: followedBy(reply.body, decoder()) }
}

function masked(reply: Reply, hidden: string[]): Reply {
  const mask = new Mask(hidden)
  const { statusText = '', headers, body, switched } = reply
  const isWebSocket = valuesOf(headers, 'upgrade')[0]?.toLowerCase() === 'websocket'
  return {
    ...reply,
    statusText: mask.cover(statusText),
    headers: headers.map(([name, value]) => [mask.cover(name), mask.cover(value)]),
    body: body instanceof Uint8Array ? body : followedBy(body, new MaskingStream(mask)),
    switched: switched && { ...switched, mask: new MaskingStream(mask, isWebSocket ? messageEnds() : undefined) },
  }
}

export async function forward(forwarding: Forwarding): Promise<Reply> {
  const { request, body, isUpgrade, origin, hidden, isRead, signal } = forwarding
  let headers = framed(forwarding)
  if (isRead) headers = withHeader(headers, 'Accept-Encoding', 'identity')
  // A WebSocket's one extension is compression.
  if (hidden.length > 0) headers = without(headers, 'sec-websocket-extensions')
  const outgoing = http.request({
    agent: origin,
    method: request.method,
    path: request.url,
    headers: toRawHeaders(headers),
    setHost: false,
    maxHeaderSize: MAX_HEADER_BYTES,
    signal,
  })
  if (isUpgrade) outgoing.end()
  // A server may answer and close before it has read the body, whose rest is then dropped.
  else body.pipe(outgoing).once('close', () => body.unpipe(outgoing).resume())

  const { reply, switched } = await answerTo(outgoing).catch((error: unknown) => {
    throw outgoing.reusedSocket ? new StaleConnection('the server closed an idle connection', { cause: error }) : error
  })
  const head = { status: reply.statusCode ?? 502, statusText: reply.statusMessage }
  // Node hands the socket over after any answer to a CONNECT.
  if (switched && (!isUpgrade || head.status >= 300)) {
    switched.destroy()
    if (!isUpgrade) throw new Error('it switched protocols unasked')
    return masked(
      { ...head, headers: without(endToEnd(headersOf(reply)), 'content-length'), body: Buffer.of() },
      hidden,
    )
  }
  let result: Reply = {
    ...head,
    headers: headersOf(reply),
    body: Buffer.of(),
    switched: switched ? { socket: switched } : undefined,
  }
  if (!switched) {
    const plain = { ...head, headers: endToEnd(result.headers) }
    result = isRead ? decoded({ ...plain, body: [reply] }, request.method) : { ...plain, body: [reply] }
  }
  return hidden.length > 0 ? masked(result, hidden) : result
}

/** The guest's client knows whether its request may be repeated, so it is shown the same thing: a cut. */
export class StaleConnection extends Error {}
