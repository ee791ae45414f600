// What the egress proxy and previews both do with HTTP/1.1.
import { isUtf8 } from 'node:buffer'
import http from 'node:http'
import type { Duplex } from 'node:stream'
import { type Header, valuesOf, without } from '../../protocol/headers.ts'

export const MAX_HEADER_BYTES = 128 << 10

/** In their order and spelling, each byte of a value as one character. */
export function headersOf({ rawHeaders }: http.IncomingMessage): Header[] {
  return rawHeaders.flatMap((name, index): Header[] => (index % 2 === 0 ? [[name, rawHeaders[index + 1] ?? '']] : []))
}

/** The length goes last, since after it Node re-encodes a Content-Disposition. */
export function toRawHeaders(headers: Header[]): string[] {
  const lengths = valuesOf(headers, 'content-length').map((length): Header => ['Content-Length', length])
  return [...without(headers, 'content-length'), ...lengths].flat()
}

/** Text as Node wants it in a header, if it is to be sent as UTF-8. */
export function toHeaderBytes(text: string): string {
  return Buffer.from(text).toString('latin1')
}

/** Bytes that are not UTF-8 are taken as Latin-1, which is what headers once were. */
export function fromHeaderBytes(text: string): string {
  const bytes = Buffer.from(text, 'latin1')
  return isUtf8(bytes) ? bytes.toString() : text
}

/** A way to refuse a request that asked for an upgrade, which Node leaves with a bare socket. Null if the socket had to be closed. */
export function responseToUpgrade(request: http.IncomingMessage, head: Buffer): http.ServerResponse | null {
  const { socket } = request
  // Node has taken its own listener off. An error closes the socket, which the response reports.
  socket.on('error', () => {})
  if (head.length > 0) socket.unshift(head)
  const response = new http.ServerResponse(request)
  response.shouldKeepAlive = false
  try {
    response.assignSocket(socket)
  } catch {
    // The client did not wait for the reply to its last request.
    socket.destroy()
    return null
  }
  response.once('finish', () => socket.destroySoon())
  socket.on('drain', () => response.emit('drain'))
  return response
}

/** The reply after which a socket carries another protocol. */
export function switchProtocols(socket: Duplex, status: number, headers: Header[]): void {
  const lines = [`HTTP/1.1 ${status} ${http.STATUS_CODES[status]}`, ...headers.map((header) => header.join(': '))]
  socket.write(`${lines.join('\r\n')}\r\n\r\n`, 'latin1')
}

export interface Answer {
  reply: http.IncomingMessage
  /** Set if the server has left HTTP for another protocol. */
  switched: Duplex | null
}

export function answerTo(request: http.ClientRequest): Promise<Answer> {
  return new Promise((resolve, reject) => {
    const onSwitch = (reply: http.IncomingMessage, switched: Duplex, head: Buffer): void => {
      if (head.length > 0) switched.unshift(head)
      // An error closes it, which whoever takes it listens for.
      resolve({ reply, switched: switched.on('error', () => {}) })
    }
    request.on('response', (reply) => resolve({ reply, switched: null }))
    request.on('upgrade', onSwitch).on('connect', onSwitch).on('error', reject)
    request.on('close', () => reject(new Error('the connection closed without a reply')))
  })
}
