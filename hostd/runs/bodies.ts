// The bodies of a run's requests and replies.
import { createHash } from 'node:crypto'
import { Readable } from 'node:stream'
import { LIMITS } from '../../protocol/limits.ts'
import type { Room } from '../egress/recorder.ts'

/** The start of a body as it passes. */
export class Excerpt {
  size = 0
  readonly #chunks: Buffer[] = []

  add(chunk: Buffer): void {
    if (this.size < LIMITS.tracedBodyBytes)
      this.#chunks.push(Buffer.from(chunk.subarray(0, LIMITS.tracedBodyBytes - this.size)))
    this.size += chunk.length
  }

  /** Undefined if it is empty, or is not text. */
  get text(): string | undefined {
    const bytes = Buffer.concat(this.#chunks)
    try {
      // As a stream, which holds back a character that the cut has split.
      const text = new TextDecoder('utf-8', { fatal: true }).decode(bytes, { stream: this.size > bytes.length })
      return text === '' || /[^\P{Cc}\t\r\n]/u.test(text) ? undefined : text
    } catch {
      // It is not UTF-8.
      return undefined
    }
  }
}

/** A body that is read before it is sent, as far as the room goes. */
export class ReadAhead implements Disposable {
  readonly #room: Room
  #taken = 0

  constructor(room: Room) {
    this.#room = room
  }

  /** Gives all of it again, with its hash unless it was too large. */
  async read(source: Readable): Promise<{ body: Readable; sha256: string | null }> {
    const [chunks, hash] = [new Array<Buffer>(), createHash('sha256')]
    const rest: AsyncIterableIterator<Buffer> = source.iterator({ destroyOnReturn: false })
    do {
      const { done, value } = await rest.next()
      if (done) return { body: Readable.from(chunks, { objectMode: false }), sha256: hash.digest('hex') }
      // Copied, since a small piece holds on to the large buffer that it was cut from. Each counts for its overhead too.
      chunks.push(Buffer.from(value))
      hash.update(value)
      const size = Math.max(value.length, 256)
      this.#taken += size
      this.#room.bytes -= size
    } while (this.#taken <= LIMITS.comparedBodyBytes && this.#room.bytes >= 0)
    async function* whole(): AsyncGenerator<Buffer> {
      yield* chunks.splice(0)
      yield* rest
    }
    const body = Readable.from(whole(), { objectMode: false })
    // Its one failure is the guest's leaving, which ends the exchange by itself.
    return { body: body.on('error', () => {}), sha256: null }
  }

  [Symbol.dispose](): void {
    this.#room.bytes += this.#taken
    this.#taken = 0
  }
}
