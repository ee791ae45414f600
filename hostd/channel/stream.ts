import { FLAG, type Frame, KIND, MAX_PAYLOAD_BYTES, uint32, Violation, WINDOW_BYTES } from './frames.ts'

/** The stream was lost without an answer; whether the guest acted on it is unknown. */
export class StreamReset extends Error {
  override readonly name = 'StreamReset'
}

interface Carrier {
  send(kind: number, flags: number, payload: Uint8Array): void
  forget(): void
}

const NOTHING = Buffer.alloc(0)

/** One call to the guest, or one connection. Each direction has a credit window, so a stalled stream holds up no other. */
export class Stream implements AsyncIterable<Buffer>, Disposable {
  readonly #carrier: Carrier
  #opened: boolean
  #sendCredit = WINDOW_BYTES
  #receiveCredit = WINDOW_BYTES
  // Frames are copied into one buffer, so that a flood of tiny ones costs no more than their bytes.
  #input = NOTHING
  #inputBytes = 0
  #consumedBytes = 0
  #ended = false
  #shut = false
  #failure: Error | null = null
  #changed = Promise.withResolvers<void>()

  constructor(carrier: Carrier, { byGuest = false } = {}) {
    this.#carrier = carrier
    this.#opened = byGuest
  }

  /** Whether no more bytes will arrive, for whatever reason. */
  get isSilenced(): boolean {
    return this.#shut || this.#failure !== null
  }

  get hasFailed(): boolean {
    return this.#failure !== null
  }

  /** Resolves at the next frame, or when the stream fails. */
  get changed(): Promise<void> {
    return this.#changed.promise
  }

  /** What has arrived, which stays there to be read. */
  peek(): Buffer {
    return this.#input.subarray(0, this.#inputBytes)
  }

  /** Whether the guest has sent its last byte, after which it reads no more either. */
  get ended(): boolean {
    return this.#ended
  }

  /** Resolves once the window has taken all the bytes, or the guest has ended the stream. */
  async write(bytes: Uint8Array, { last = false } = {}): Promise<void> {
    for (let rest = bytes; !this.#ended;) {
      if (this.#failure) throw this.#failure
      if (this.#sendCredit === 0 && rest.length > 0) {
        await this.#changed.promise
        continue
      }
      const count = Math.min(rest.length, this.#sendCredit, MAX_PAYLOAD_BYTES)
      const flags = (this.#opened ? 0 : FLAG.open) | (last && count === rest.length ? FLAG.end : 0)
      this.#opened = true
      this.#sendCredit -= count
      this.#carrier.send(KIND.data, flags, rest.subarray(0, count))
      rest = rest.subarray(count)
      if (rest.length === 0) return
    }
  }

  /** At most `maxBytes` of what has arrived, or null at the end. */
  async read(maxBytes = WINDOW_BYTES): Promise<Buffer | null> {
    while (this.#inputBytes === 0 && !this.isSilenced) await this.#changed.promise
    if (this.#inputBytes === 0 && this.#failure) throw this.#failure
    if (this.#inputBytes === 0) return null
    const chunk = this.#input.subarray(0, Math.min(maxBytes, this.#inputBytes))
    this.#input = this.#input.subarray(chunk.length)
    this.#inputBytes -= chunk.length
    this.#consumedBytes += chunk.length
    if (this.#consumedBytes >= WINDOW_BYTES / 4 && !this.isSilenced) {
      const granted = this.#consumedBytes
      this.#receiveCredit += granted
      this.#consumedBytes = 0
      this.#carrier.send(KIND.credit, 0, uint32(granted))
    }
    return chunk
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Buffer> {
    for (let chunk = await this.read(); chunk; chunk = await this.read()) yield chunk
  }

  /** Gives the call up, and tells the guest unless it has finished. */
  cancel(reason: Error): void {
    if (this.#ended || this.#failure) return
    this.fail(reason)
    if (this.#opened) this.#carrier.send(KIND.reset, 0, NOTHING)
  }

  [Symbol.dispose](): void {
    if (!this.#ended) this.cancel(new StreamReset('the call was given up'))
  }

  fail(reason: Error): void {
    this.#inputBytes = 0
    this.#failAfterInput(reason)
  }

  #failAfterInput(reason: Error): void {
    this.#failure = reason
    this.#carrier.forget()
    this.#notify()
  }

  deliver({ kind, flags, payload }: Frame): void {
    if (kind === KIND.data) this.#takeData(payload, (flags & FLAG.end) !== 0)
    else if (kind === KIND.credit && payload.length === 4) this.#takeCredit(Buffer.from(payload).readUInt32LE())
    else if (kind === KIND.reset) this.#failAfterInput(new StreamReset('the guest broke the call off'))
    else if (kind === KIND.shut) this.#shut = true
    else throw new Violation('a frame is of a kind that a stream does not take')
    this.#notify()
  }

  #takeCredit(bytes: number): void {
    this.#sendCredit += bytes
    if (bytes === 0 || this.#sendCredit > WINDOW_BYTES) throw new Violation('a credit does not fit the window')
  }

  #takeData(payload: Uint8Array, last: boolean): void {
    this.#receiveCredit -= payload.length
    if (this.#receiveCredit < 0) throw new Violation('a stream overran its window')
    if (payload.length === 0 && !last) throw new Violation('a data frame is empty')
    const needed = this.#inputBytes + payload.length
    if (needed > this.#input.length) {
      const grown = Buffer.allocUnsafe(last ? needed : Math.min(WINDOW_BYTES, needed * 4))
      this.#input.copy(grown, 0, 0, this.#inputBytes)
      this.#input = grown
    }
    this.#input.set(payload, this.#inputBytes)
    this.#inputBytes = needed
    this.#ended = last
    this.#shut ||= last
    if (last) this.#carrier.forget()
  }

  #notify(): void {
    this.#changed.resolve()
    this.#changed = Promise.withResolvers()
  }
}
