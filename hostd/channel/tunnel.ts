import { Duplex } from 'node:stream'
import { finished } from 'node:stream/promises'
import type { Link } from './link.ts'
import { type Stream, StreamReset } from './stream.ts'

/** Resolves when this many bytes may pass, or with 0 when the guest may be told of the connection's end. */
export type Gate = (bytes: number, signal: AbortSignal) => Promise<void>

type Done = (error?: Error | null) => void

/** A stream that carries a TCP connection, as a socket. Each direction ends by itself. */
export class Tunnel extends Duplex {
  bytesFromGuest = 0
  bytesToGuest = 0
  readonly #link: Link
  readonly #stream: Stream
  readonly #gate: Gate
  readonly #closing = new AbortController()

  constructor(link: Link, stream: Stream, gate: Gate) {
    super()
    this.#link = link
    this.#stream = stream
    this.#gate = gate
    // A failure closes it, and whoever uses it listens for that.
    this.on('error', () => {})
    void this.#watch()
  }

  /** Notices a reset also while nothing is being read or written. */
  async #watch(): Promise<void> {
    const stream = this.#stream
    while (!stream.hasFailed && !stream.ended) await stream.changed
    if (stream.hasFailed && stream.peek().length === 0 && this.readableLength === 0)
      this.destroy(new StreamReset('the connection was reset'))
  }

  override _read(): void {
    const pull = async (): Promise<void> => {
      const chunk = await this.#stream.read()
      if (chunk) await this.#gate(chunk.length, this.#closing.signal)
      this.bytesFromGuest += chunk?.length ?? 0
      this.push(chunk)
    }
    pull().catch((error: Error) => this.destroy(error))
  }

  override _writev(chunks: { chunk: Buffer }[], done: Done): void {
    const buffers = chunks.map(({ chunk }) => chunk)
    const push = async (bytes: Buffer): Promise<void> => {
      try {
        await this.#send(bytes)
      } catch (error) {
        // A server may answer and close before it has read all. Its answer is read to the end before this fails.
        if (this.#stream.isSilenced) await finished(this, { writable: false })
        throw error
      }
    }
    push(buffers.length === 1 && buffers[0] ? buffers[0] : Buffer.concat(buffers)).then(() => done(), done)
  }

  async #send(bytes: Buffer): Promise<void> {
    if (this.#stream.ended || this.#stream.hasFailed) throw new StreamReset('the guest has closed the connection')
    await this.#gate(bytes.length, this.#closing.signal)
    for (let room = this.#link.untilRoom(); room; room = this.#link.untilRoom()) await room
    if (bytes.length > 0) await this.#stream.write(bytes)
    this.bytesToGuest += bytes.length
  }

  override _final(done: Done): void {
    if (this.#stream.ended) return done()
    this.#gate(0, this.#closing.signal)
      .then(() => this.#stream.write(Buffer.of(), { last: true }))
      .then(() => done(), done)
  }

  override _destroy(error: Error | null, done: Done): void {
    this.#closing.abort()
    this.#stream[Symbol.dispose]()
    done(error)
  }

  /** As a socket has it. Node's HTTP server and TLS call it to close once all is written. */
  destroySoon(): void {
    this.end(() => this.destroy())
  }
}
