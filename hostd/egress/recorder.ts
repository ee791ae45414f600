// Turns an exchange into a HAR entry, as the guest saw it: with placeholders going out, and masks coming in.
import { isUtf8 } from 'node:buffer'
import { createHash } from 'node:crypto'
import type { HarEntry } from '../../protocol/har.ts'
import { type Header, valuesOf } from '../../protocol/headers.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { fromHeaderBytes } from '../sockets/http.ts'
import { REDACTED } from './tape.ts'

const CREDENTIALS = /^((proxy-)?authorization|(set-)?cookie|.*(api-?key|token|secret|password))$/i

/** The bytes that one sandbox's unfinished exchanges may still hold. */
export interface Room {
  bytes: number
}

/** A body as it passes. One that does not fit is only counted and hashed. */
export class Tap implements Disposable {
  size = 0
  readonly #room: Room
  readonly #hash = createHash('sha256')
  #chunks: Buffer[] | null = []

  constructor(room: Room) {
    this.#room = room
  }

  get sha256(): string {
    return this.#hash.copy().digest('hex')
  }

  add(chunk: Buffer): void {
    if (chunk.length > Math.min(this.#room.bytes, LIMITS.recordedBodyBytes - this.size)) this[Symbol.dispose]()
    this.size += chunk.length
    this.#hash.update(chunk)
    if (!this.#chunks) return
    this.#room.bytes -= chunk.length
    // Merged now and then, since a small piece holds on to the large buffer that it was cut from.
    if (this.#chunks.push(Buffer.from(chunk)) % 1024 === 0) this.#chunks.push(Buffer.concat(this.#chunks.splice(-1024)))
  }

  toContent(headers: Header[]): { mimeType: string; text?: string; encoding?: 'base64'; _omitted?: boolean } {
    const [mimeType = ''] = valuesOf(headers, 'content-type')
    if (!this.#chunks) return { mimeType, _omitted: true }
    const bytes = Buffer.concat(this.#chunks)
    if (isUtf8(bytes) && !bytes.includes(0)) return { mimeType, text: bytes.toString() }
    return { mimeType, text: bytes.toString('base64'), encoding: 'base64' }
  }

  [Symbol.dispose](): void {
    if (this.#chunks) this.#room.bytes += this.size
    this.#chunks = null
  }
}

function toHarHeaders(headers: Header[]): { name: string; value: string }[] {
  return headers.map(([name, value]) => ({
    name,
    value: CREDENTIALS.test(name) ? REDACTED : fromHeaderBytes(value),
  }))
}

export interface Recorded {
  startedAt: Date
  waitMs: number
  request: { method: string; url: string; headers: Header[]; body: Tap }
  response: { status: number; statusText: string; headers: Header[]; body: Tap }
}

export function toHarEntry({ startedAt, waitMs, request, response }: Recorded): HarEntry {
  const time = Math.max(waitMs, Date.now() - startedAt.getTime())
  const shared = { httpVersion: 'HTTP/1.1', cookies: [], headersSize: -1 }
  const postData = { postData: request.body.toContent(request.headers), _bodySha256: request.body.sha256 }
  return {
    startedDateTime: startedAt.toISOString(),
    time,
    request: {
      ...shared,
      method: request.method,
      url: request.url,
      headers: toHarHeaders(request.headers),
      queryString: Array.from(URL.parse(request.url)?.searchParams ?? [], ([name, value]) => ({ name, value })),
      bodySize: request.body.size,
      ...(request.body.size > 0 && postData),
    },
    response: {
      ...shared,
      status: response.status,
      statusText: response.statusText,
      headers: toHarHeaders(response.headers),
      content: { size: response.body.size, ...response.body.toContent(response.headers) },
      redirectURL: valuesOf(response.headers, 'location')[0] ?? '',
      bodySize: response.body.size,
    },
    cache: {},
    timings: { send: 0, wait: waitMs, receive: time - waitMs },
  }
}
