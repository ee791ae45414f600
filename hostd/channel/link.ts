import { randomBytes } from 'node:crypto'
import type { Duplex } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import type { GuestControl } from '../../protocol/guest.ts'
import { encodeFrame, encodeGreeting, FLAG, type Frame, FrameDecoder, KIND, PADDING, Violation } from './frames.ts'
import { Stream, StreamReset } from './stream.ts'

const ACK_EVERY_FRAMES = 16
/** Above what the most calls that a sandbox may have can put into their windows. */
const MAX_BACKLOG_BYTES = 96 << 20
const MAX_BACKLOG_FRAMES = 100_000
/** Connections are many, so they wait while the backlog is above this. */
const CONNECTION_BACKLOG_BYTES = 8 << 20
/** Small frames cost hostd far more than they cost a guest, so past this rate it is left to wait. */
const SMALL_FRAMES = { underBytes: 1024, atMost: 500, perMs: 25 }
const SETTLE_MS = 50

/** How far `a` is past `b`, for numbers that wrap at 2^32. */
function distance(a: number, b: number): number {
  return (a - b) | 0
}

/**
 * hostd's end of the channel to one guest. Frames are numbered and kept until acknowledged, so streams
 * go on over a new socket after a restore. It starts out held.
 */
export class Link {
  readonly #onViolation: (violation: Violation) => void
  readonly #onStream: (stream: Stream) => void
  readonly #streams = new Map<number, Stream>()
  #socket: Duplex | null = null
  /** Null until this socket's greeting has been sent. */
  #decoder: FrameDecoder | null = null
  #held = true
  #session = randomBytes(8)
  #lastStream = -1
  #sent = 0
  #received = 0
  #acknowledged = 0
  #unacknowledged: Buffer[] = []
  #unacknowledgedBytes = 0
  /** How many of the unacknowledged frames this socket has been given. */
  #transmitted = 0
  #framesSinceDrain = 0
  #smallFrames = { count: 0, sinceMs: 0 }
  #lastReadMs = -Infinity
  /** Whether the last frame to arrive was the end of a stream, which nothing follows. */
  #endedLast = true
  #room: PromiseWithResolvers<void> | null = null
  #answer: PromiseWithResolvers<void> | null = null

  /** By the time of `onViolation`, the link has failed its streams and begun a new session. `onStream` gets the guest's own streams. */
  constructor(
    onViolation: (violation: Violation) => void,
    onStream = (stream: Stream): void => stream[Symbol.dispose](),
  ) {
    this.#onViolation = onViolation
    this.#onStream = onStream
  }

  connect(socket: Duplex): void {
    this.#socket = socket
    this.#decoder = null
    socket.on('data', this.#read)
  }

  disconnect(): void {
    this.hold()
    this.#socket?.off('data', this.#read)
    this.#socket = this.#decoder = null
  }

  /** QEMU puts arriving bytes into a stopped guest's memory, which would tear a save. So nothing is sent. */
  hold(): void {
    this.#held = true
  }

  release(): void {
    this.#held = false
    this.#flush()
  }

  /** Resolves once bytes that were under way when the VM stopped have come to rest. */
  async settled(): Promise<void> {
    const isQuiet = (): boolean => performance.now() - this.#lastReadMs >= SETTLE_MS
    if (this.#transmitted === 0 && this.#streams.size === 0 && this.#endedLast) return
    for (let rounds = 0; rounds === 0 || (rounds < 20 && !isQuiet()); rounds++) await sleep(SETTLE_MS)
  }

  /** Fails every stream, for a guest whose end of them is gone or cannot be trusted. */
  restart(reason: Error): void {
    for (const stream of this.#streams.values()) stream.fail(reason)
    this.#session = randomBytes(8)
    this.#decoder = null
    this.#unacknowledged = []
    this.#sent = this.#received = this.#acknowledged = this.#unacknowledgedBytes = this.#transmitted = 0
    this.#framesSinceDrain = 0
    this.#announceRoom()
  }

  /** Resolves when the guest next ends a stream, which may be never. */
  untilAnswer(): Promise<void> {
    return (this.#answer ??= Promise.withResolvers()).promise
  }

  /** Null if a connection may write now. Otherwise it resolves when it is worth asking again. */
  untilRoom(): Promise<void> | null {
    if (this.#unacknowledgedBytes < CONNECTION_BACKLOG_BYTES) return null
    return (this.#room ??= Promise.withResolvers()).promise
  }

  #announceRoom(): void {
    this.#room?.resolve()
    this.#room = null
  }

  /** The guest learns of the stream with its first write. hostd's streams have odd numbers. */
  open(): Stream {
    return this.#addStream((this.#lastStream = (this.#lastStream + 2) >>> 0))
  }

  #addStream(id: number): Stream {
    const stream = new Stream(
      {
        send: (kind, flags, payload) => this.#send(kind, flags, id, payload),
        forget: () => this.#streams.delete(id),
      },
      { byGuest: id % 2 === 0 },
    )
    this.#streams.set(id, stream)
    return stream
  }

  control(message: GuestControl): void {
    this.#send(KIND.control, 0, 0, Buffer.from(JSON.stringify(message)))
  }

  #send(kind: number, flags: number, stream: number, payload: Uint8Array): void {
    const frame = encodeFrame({ kind, flags, stream, number: this.#sent, ack: this.#received, payload })
    this.#sent = (this.#sent + 1) >>> 0
    this.#acknowledged = this.#received
    this.#unacknowledged.push(frame)
    this.#unacknowledgedBytes += frame.length
    const backlogBytes = Math.max(this.#unacknowledgedBytes, this.#socket?.writableLength ?? 0)
    this.#framesSinceDrain = this.#socket?.writableNeedDrain ? this.#framesSinceDrain + 1 : 0
    const backlogFrames = Math.max(this.#unacknowledged.length, this.#framesSinceDrain)
    if (backlogBytes > MAX_BACKLOG_BYTES || backlogFrames > MAX_BACKLOG_FRAMES) {
      this.#reject(new Violation('the guest does not take what is sent to it'))
    }
    this.#flush()
  }

  #flush(): void {
    const socket = this.#socket
    if (this.#held || !socket) return
    // Frames of one turn of the event loop go in one write, and cost the guest one interrupt.
    socket.cork()
    process.nextTick(() => socket.uncork())
    if (!this.#decoder) {
      const nonce = randomBytes(16)
      this.#decoder = new FrameDecoder(nonce)
      this.#transmitted = 0
      socket.write(PADDING)
      socket.write(encodeGreeting(nonce, this.#session))
    }
    for (const frame of this.#unacknowledged.slice(this.#transmitted)) socket.write(frame)
    this.#transmitted = this.#unacknowledged.length
    if (distance(this.#received, this.#acknowledged) >= ACK_EVERY_FRAMES && !socket.writableNeedDrain) {
      this.#acknowledged = this.#received
      socket.write(
        encodeFrame({ kind: KIND.ack, flags: 0, stream: 0, number: 0, ack: this.#received, payload: Buffer.of() }),
      )
    }
  }

  readonly #read = (chunk: Buffer): void => {
    this.#lastReadMs = performance.now()
    try {
      for (const frame of this.#decoder?.push(chunk) ?? []) this.#receive(frame)
    } catch (error) {
      if (!(error instanceof Violation)) throw error
      this.#reject(error)
    }
    this.#flush()
    this.#throttle()
  }

  #throttle(): void {
    const socket = this.#socket
    const leftMs = this.#smallFrames.sinceMs + SMALL_FRAMES.perMs - this.#lastReadMs
    const isOver = this.#smallFrames.count > SMALL_FRAMES.atMost
    if (isOver) {
      socket?.pause()
      setTimeout(() => socket?.resume(), (SMALL_FRAMES.perMs * this.#smallFrames.count) / SMALL_FRAMES.atMost)
    }
    if (isOver || leftMs <= 0) this.#smallFrames = { count: 0, sinceMs: this.#lastReadMs }
  }

  #reject(violation: Violation): void {
    this.restart(new StreamReset(`the guest broke the channel's protocol: ${violation.message}`))
    this.#onViolation(violation)
  }

  #receive(frame: Frame): void {
    if (frame.payload.length < SMALL_FRAMES.underBytes) this.#smallFrames.count++
    this.#endedLast = (frame.flags & FLAG.end) !== 0
    if (this.#endedLast && this.#answer) {
      this.#answer.resolve()
      this.#answer = null
    }
    this.#takeAck(frame.ack)
    const ahead = distance(frame.number, this.#received)
    if (frame.kind === KIND.ack || ahead < 0) return
    if (ahead > 0) throw new Violation('a frame is out of order')
    this.#received = (this.#received + 1) >>> 0
    const isNew = (frame.flags & FLAG.open) !== 0
    if (isNew && (frame.stream % 2 === 1 || this.#streams.has(frame.stream)))
      throw new Violation('a stream was opened with a number that is not free')
    // Frames of a cancelled call still arrive for a moment.
    const stream = isNew ? this.#addStream(frame.stream) : this.#streams.get(frame.stream)
    stream?.deliver(frame)
    if (isNew && stream) this.#onStream(stream)
  }

  #takeAck(ack: number): void {
    const outstanding = distance(this.#sent, ack)
    if (outstanding < 0) throw new Violation('a frame that was never sent is acknowledged')
    const taken = this.#unacknowledged.splice(0, Math.max(0, this.#unacknowledged.length - outstanding))
    for (const frame of taken) this.#unacknowledgedBytes -= frame.length
    this.#transmitted = Math.max(0, this.#transmitted - taken.length)
    if (this.#unacknowledgedBytes < CONNECTION_BACKLOG_BYTES / 2) this.#announceRoom()
  }
}
