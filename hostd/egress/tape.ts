import { createHash } from 'node:crypto'
import type { Har, HarEntry } from '../../protocol/har.ts'
import { endToEnd, type Header, HEADER_NAME, without } from '../../protocol/headers.ts'
import { toHeaderBytes } from '../sockets/http.ts'

export const REDACTED = '[redacted]'

export interface Played {
  status: number
  headers: Header[]
  /** Null if it was too large to record. */
  body: Buffer | null
}

export interface Asked {
  method: string
  url: string
  /** Null to match any body. */
  bodySha256: string | null
}

function bytesOf({ text = '', encoding }: { text?: string; encoding?: string } = {}): Buffer {
  return Buffer.from(text, encoding === 'base64' ? 'base64' : 'utf8')
}

function keyOf({ method, url, bodySha256 }: Asked): string {
  return `${method.toUpperCase()} ${(URL.parse(url)?.href ?? url).replace(/#.*/s, '')} ${bodySha256}`
}

function play({ request, response: { status, headers, content } }: HarEntry): Played {
  const valid = headers
    .filter(({ name, value }) => HEADER_NAME.test(name) && value !== REDACTED && /^(\t|\P{Cc})*$/u.test(value))
    .map(({ name, value }): Header => [name, toHeaderBytes(value)])
  // A HAR holds each body decoded.
  const stale = request.method === 'HEAD' ? [] : ['content-length', 'content-encoding']
  return { status, headers: without(endToEnd(valid), ...stale), body: content._omitted ? null : bytesOf(content) }
}

/** A recording, ready to be replayed. */
export class Tape {
  readonly #entries = new Map<string, Played[]>()

  constructor({ log }: Har) {
    for (const entry of log.entries.filter(({ response }) => response.status >= 200)) {
      const { method, url, postData, _bodySha256 } = entry.request
      const played = play(entry)
      for (const bodySha256 of [null, _bodySha256 ?? createHash('sha256').update(bytesOf(postData)).digest('hex')]) {
        const key = keyOf({ method, url, bodySha256 })
        if (!this.#entries.get(key)?.push(played)) this.#entries.set(key, [played])
      }
    }
  }

  /** Equal requests get their replies in order, and the last from then on. `positions` is one sandbox's. */
  play(asked: Asked, positions: Map<string, number>): Played | null {
    const key = keyOf(asked)
    const entries = this.#entries.get(key) ?? []
    const position = Math.min(positions.get(key) ?? 0, entries.length - 1)
    const entry = entries[position]
    if (entry) positions.set(key, position + 1)
    return entry ?? null
  }

  has(asked: Asked): boolean {
    return this.#entries.has(keyOf(asked))
  }
}
