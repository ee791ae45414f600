// One request of a preview, from the Worker to a port of the guest.
import http from 'node:http'
import { pipeline } from 'node:stream/promises'
import { ApiError, messageOf } from '../../protocol/errors.ts'
import { endToEnd, type Header, valuesOf } from '../../protocol/headers.ts'
import { encodeHead, HEAD_HEADER, MAX_HEAD_BYTES, type PreviewRequest } from '../../protocol/host-network.ts'
import { type Answer, answerTo, fromHeaderBytes, headersOf, switchProtocols, toHeaderBytes } from '../sockets/http.ts'
import { splice } from '../sockets/splice.ts'
import type { Ports } from './ports.ts'

/**
 * How long a silent request keeps its sandbox awake: a visitor's leaving may go unnoticed until a byte is sent. The
 * first is about when Cloudflare gives up an origin that has not answered.
 */
const STALL_MS = { beforeReply: 100_000, inBody: 30_000 }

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

function begin({ reply }: Answer, { method }: PreviewRequest, response: http.ServerResponse): void {
  const headers = endToEnd(headersOf(reply)).map(([name, value]): Header => [name, fromHeaderBytes(value)])
  const status = reply.statusCode ?? 502
  const [length] = method === 'HEAD' || status === 304 || status === 204 ? ['0'] : valuesOf(headers, 'content-length')
  response.writeHead(200, {
    'content-type': 'application/octet-stream',
    [HEAD_HEADER]: encodeHead({ status, headers }),
    ...(length && { 'content-length': length }),
  })
  if (reply.readableLength === 0) response.flushHeaders()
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
  using stall = setTimeout(() => held[Symbol.dispose](), STALL_MS.beforeReply)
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
  // Events are a socket by another name: they keep a sandbox awake only while they flow.
  if (reply.headers['content-type']?.startsWith('text/event-stream')) held[Symbol.dispose]()
  begin(answer, head, response)
  using silence = setTimeout(() => held[Symbol.dispose](), STALL_MS.inBody)
  clearTimeout(stall)
  // With the headers sent, the broken connection is the only report that can still be made.
  await pipeline(
    reply.on('data', () => silence.refresh()),
    response,
  ).catch(() => response.destroy())
}
