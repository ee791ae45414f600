// The bytes of the channel, as docs/formats.md describes them and guest/channel/frame.go mirrors them.
const CHANNEL_VERSION = 1
export const HEADER_BYTES = 16
const MAX_FRAME_BYTES = 32 << 10
export const MAX_PAYLOAD_BYTES = MAX_FRAME_BYTES - HEADER_BYTES - 1
export const WINDOW_BYTES = 256 << 10

export const KIND = { data: 1, credit: 2, reset: 3, control: 4, ack: 5, shut: 6 } as const
export const FLAG = { open: 1, end: 2 } as const

const TRAILER = 0xa5
const MARKER = Buffer.from('\xffcatnap\xfe', 'latin1')
/** Completes a frame that was cut, with a byte that is not its trailer. */
export const PADDING = Buffer.alloc(MAX_FRAME_BYTES)
/** Far more than an honest guest can have under way from before an attach. */
const MAX_SKIPPED_BYTES = 16 << 20

export interface Frame {
  kind: number
  flags: number
  stream: number
  number: number
  ack: number
  payload: Uint8Array
}

export class Violation extends Error {
  override readonly name = 'Violation'
}

export function encodeFrame({ kind, flags, stream, number, ack, payload }: Frame): Buffer {
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + payload.length + 1)
  bytes.writeUInt8(kind, 0)
  bytes.writeUInt8(flags, 1)
  bytes.writeUInt16LE(payload.length, 2)
  bytes.writeUInt32LE(stream, 4)
  bytes.writeUInt32LE(number, 8)
  bytes.writeUInt32LE(ack, 12)
  bytes.set(payload, HEADER_BYTES)
  bytes.writeUInt8(TRAILER, bytes.length - 1)
  return bytes
}

export function uint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4)
  bytes.writeUInt32LE(value)
  return bytes
}

/** The nonce has 16 bytes and the session 8. */
export function encodeGreeting(nonce: Buffer, session: Buffer): Buffer {
  return Buffer.concat([MARKER, nonce, uint32(CHANNEL_VERSION), session, Buffer.of(TRAILER)])
}

const GREETING_BYTES = encodeGreeting(Buffer.alloc(16), Buffer.alloc(8)).length

/** Reads one attach: skips to the guest's echo of the nonce, then accepts nothing but whole frames. */
export class FrameDecoder {
  #awaited: Buffer | null
  #skippedBytes = 0
  #pending: Buffer = Buffer.alloc(0)

  constructor(nonce: Buffer) {
    this.#awaited = Buffer.concat([MARKER, nonce])
  }

  /** Throws a Violation, after which the decoder is of no more use. */
  *push(chunk: Buffer): Generator<Frame> {
    this.#pending = this.#pending.length === 0 ? chunk : Buffer.concat([this.#pending, chunk])
    if (this.#awaited) this.#skipToGreeting(this.#awaited)
    while (!this.#awaited && this.#pending.length >= HEADER_BYTES) {
      const frame = this.#takeFrame()
      if (!frame) return
      yield frame
    }
  }

  #skipToGreeting(awaited: Buffer): void {
    const found = this.#pending.indexOf(awaited)
    const skipped = found < 0 ? Math.max(0, this.#pending.length - awaited.length) : found
    this.#pending = this.#pending.subarray(skipped)
    this.#skippedBytes += skipped
    if (this.#skippedBytes > MAX_SKIPPED_BYTES) throw new Violation('too many bytes came before the greeting')
    if (found < 0 || this.#pending.length < GREETING_BYTES) return
    const version = this.#pending.readUInt32LE(awaited.length)
    if (version < 1 || version > CHANNEL_VERSION) throw new Violation(`the agent speaks version ${version}`)
    this.#pending = this.#pending.subarray(GREETING_BYTES)
    this.#awaited = null
  }

  #takeFrame(): Frame | null {
    const bytes = this.#pending
    const [kind, flags, length] = [bytes.readUInt8(0), bytes.readUInt8(1), bytes.readUInt16LE(2)]
    if (kind < KIND.data || kind > KIND.shut || flags > (FLAG.open | FLAG.end) || length > MAX_PAYLOAD_BYTES) {
      throw new Violation('a frame has a malformed header')
    }
    const end = HEADER_BYTES + length
    if (bytes.length <= end) return null
    if (bytes[end] !== TRAILER) throw new Violation('a frame lacks its trailer')
    this.#pending = bytes.subarray(end + 1)
    const [stream, number, ack] = [bytes.readUInt32LE(4), bytes.readUInt32LE(8), bytes.readUInt32LE(12)]
    return { kind, flags, stream, number, ack, payload: bytes.subarray(HEADER_BYTES, end) }
  }
}
