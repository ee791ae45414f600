// One request of a preview, from the Worker to a port of the guest.
import http from 'node:http'
import type { Transform } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import { createGunzip, createInflate } from 'node:zlib'
import { ApiError, messageOf } from '../../protocol/errors.ts'
import { endToEnd, type Header, valuesOf, without } from '../../protocol/headers.ts'
import { encodeHead, HEAD_HEADER, MAX_HEAD_BYTES, type PreviewRequest } from '../../protocol/host-network.ts'
import { type Answer, answerTo, fromHeaderBytes, headersOf, switchProtocols, toHeaderBytes } from '../sockets/http.ts'
import { splice } from '../sockets/splice.ts'
import type { Ports } from './ports.ts'

// A visitor's leaving may go unnoticed until a byte is sent, so no silence is waited out for ever.
/** About when Cloudflare gives up a silent origin. */
const GIVE_UP_MS = 100_000
/** How long a reply that has begun and fallen silent still keeps its sandbox awake. */
const HOLD_MS = 30_000
const HEARTBEAT_MS = 10_000
const LINE_FEED = 0x0a
/**
 * The Worker needs a plain body, which its runtime encodes as the visitor can take it. It cannot decode one itself:
 * its DecompressionStream holds all that it has unpacked, however slow the visitor.
 */
const DECODERS = new Map<string | undefined, () => Transform>([
  ['gzip', createGunzip],
  ['deflate', createInflate],
])

function framing(incoming: http.IncomingMessage, { method }: PreviewRequest): Header[] {
  const { headers } = incoming
  if (headers.upgrade) {
    const handshake = headersOf(incoming).filter(([name]) => /^sec-websocket-(key|version|extensions)$/i.test(name))
    return [['Connection', 'Upgrade'], ['Upgrade', 'websocket'], ...handshake]
  }
  const close: Header = ['Connection', 'close']
  if (headers['transfer-encoding']) return [close, ['Transfer-Encoding', 'chunked']]
  const length = headers['content-length'] ?? '0'
  return length === '0' && /^(GET|HEAD)$/.test(method) ? [close] : [close, ['Content-Length', length]]
}

/** Returns what the body must pass through. */
function begin({ reply }: Answer, { method }: PreviewRequest, response: http.ServerResponse): Transform[] {
  const given = endToEnd(headersOf(reply)).map(([name, value]): Header => [name, fromHeaderBytes(value)])
  const status = reply.statusCode ?? 502
  const givenLength = reply.headers['content-length']
  const hasBody = method !== 'HEAD' && status !== 304 && status !== 204 && givenLength !== '0'
  const decoder = hasBody && status !== 206 && DECODERS.get(reply.headers['content-encoding']?.toLowerCase())
  const headers = decoder ? without(given, 'content-encoding', 'content-length') : given
  const [length] = hasBody ? valuesOf(headers, 'content-length') : ['0']
  response.writeHead(200, {
    'content-type': 'application/octet-stream',
    [HEAD_HEADER]: encodeHead({ status, headers, isStream: givenLength === undefined }),
    ...(length && { 'content-length': length }),
  })
  // A decoder may fail at its first byte, and no headers at all would look like a host that is gone.
  if (decoder || reply.readableLength === 0) response.flushHeaders()
  return decoder ? [decoder()] : []
}

/** A comment between two lines keeps an event stream open while its guest sleeps, and finds out who has left. */
function heartbeat(reply: http.IncomingMessage, response: http.ServerResponse): Disposable {
  let isAtLineStart = true
  const beat = (): unknown =>
    isAtLineStart && !response.writableNeedDrain && !response.writableEnded && response.write(':\n')
  const timer = setInterval(beat, HEARTBEAT_MS)
  reply.on('data', (chunk: Buffer) => {
    isAtLineStart = chunk.at(-1) === LINE_FEED
    timer.refresh()
  })
  return timer
}

async function passBody(
  reply: http.IncomingMessage,
  decoders: Transform[],
  response: http.ServerResponse,
  hold: Disposable,
): Promise<void> {
  const { 'content-type': type, 'content-length': length, 'content-encoding': encoding } = reply.headers
  // Events are a socket by another name: they keep a sandbox awake only while they flow.
  const isEvents = type?.startsWith('text/event-stream') && !length && !encoding
  using held = setTimeout(() => hold[Symbol.dispose](), isEvents ? 0 : HOLD_MS)
  using silence: NodeJS.Timeout = setTimeout(
    () => (isEvents || response.writableNeedDrain ? silence.refresh() : response.destroy()),
    GIVE_UP_MS,
  )
  using _heartbeat = isEvents ? heartbeat(reply, response) : null
  if (!isEvents) reply.on('data', () => [held, silence].forEach((timer) => timer.refresh()))
  // With the headers sent, the broken connection is the only report that can still be made.
  await pipeline([reply, ...decoders, response]).catch(() => response.destroy())
}

/** Each request has a connection of its own, which no sleep can leave half closed for the next. */
export async function relayPreview(
  ports: Ports,
  head: PreviewRequest,
  incoming: http.IncomingMessage,
  response: http.ServerResponse,
): Promise<void> {
  const { tunnel, hold } = await ports.dial(head.port, head)
  using held = hold
  using stall = setTimeout(
    () => tunnel.destroy(new Error(`it was silent for ${GIVE_UP_MS / 1000} seconds`)),
    GIVE_UP_MS,
  )
  using undo = new DisposableStack()
  undo.defer(() => tunnel.destroy())
  const onLeft = (): void => void tunnel.destroy()
  if (response.closed) return
  response.once('close', onLeft)

  const request = http.request({
    createConnection: () => tunnel,
    method: head.method,
    path: head.target,
    headers: [...head.headers.flat().map(toHeaderBytes), ...framing(incoming, head).flat()],
    setHost: false,
    maxHeaderSize: MAX_HEAD_BYTES,
  })
  if (incoming.headers.upgrade) request.end()
  // A server may answer and close before it has read the body, whose rest is then dropped.
  else
    incoming
      .on('data', () => stall.refresh())
      .pipe(request)
      .once('close', () => incoming.unpipe(request).resume())
  const answer = await answerTo(request).catch((cause: unknown) => {
    const message = `The server on port ${head.port} gave no HTTP reply: ${messageOf(cause)}.`
    throw new ApiError('guest_error', message, { cause })
  })

  const { reply, switched } = answer
  if (switched) {
    if (!incoming.headers.upgrade) throw new ApiError('guest_error', 'The server switched protocols unasked.')
    undo.move()
    response.off('close', onLeft).detachSocket(incoming.socket)
    const passed = headersOf(reply).filter(([name]) => /^(connection|upgrade|sec-websocket-.*)$/i.test(name))
    switchProtocols(incoming.socket, 101, passed)
    return splice(switched, incoming.socket)
  }
  clearTimeout(stall)
  await passBody(reply, begin(answer, head, response), response, held)
}
