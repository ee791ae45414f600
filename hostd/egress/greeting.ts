// Tells from a client's first bytes what it speaks, without taking them.
import { canonicalHost } from '../../protocol/host-names.ts'
import { within } from '../../protocol/within.ts'
import type { Stream } from '../channel/stream.ts'

/** `offersHttp` is null for a client that names no protocols. */
export type Greeting =
  | { protocol: 'tls'; serverName: string | null; offersHttp: boolean | null }
  | { protocol: 'http' | 'tcp' | 'malformed-tls' }

const HANDSHAKE_RECORD = 0x16
const EXTENSION = { serverName: 0, protocols: 16 }
const MAX_HELLO_BYTES = 32 << 10
const MAX_RECORDS = 32
const MAX_LINE_BYTES = 64 << 10
/** A real greeting comes in a few pieces, and each look reads it from its start. */
const MAX_LOOKS = 64
/** After this, bytes that could still become a request line are taken for another protocol. */
const HALF_LINE_MS = 1000

/** Throws a RangeError at the end of its bytes. */
class Cursor {
  #rest: Buffer

  constructor(bytes: Buffer) {
    this.#rest = bytes
  }

  get isAtEnd(): boolean {
    return this.#rest.length === 0
  }

  take(count: number): Buffer {
    if (count > this.#rest.length) throw new RangeError('a field is cut off')
    const taken = this.#rest.subarray(0, count)
    this.#rest = this.#rest.subarray(count)
    return taken
  }

  /** The bytes that follow their own length. */
  vector(lengthBytes: number): Buffer {
    return this.take(this.take(lengthBytes).readUIntBE(0, lengthBytes))
  }
}

function readServerName(extension: Buffer): string {
  const names = new Cursor(new Cursor(extension).vector(2))
  names.take(1)
  const name = canonicalHost(names.vector(2).toString('latin1'))
  if (name === null || !names.isAtEnd) throw new RangeError('there is not exactly one name')
  return name
}

function readOffersHttp(extension: Buffer): boolean {
  const protocols = new Cursor(new Cursor(extension).vector(2))
  while (!protocols.isAtEnd) if (protocols.vector(1).toString() === 'http/1.1') return true
  return false
}

function readClientHello(message: Buffer): Greeting {
  const hello = new Cursor(message)
  // The version and the random bytes; then the session, the ciphers and the compressions.
  hello.take(34)
  for (const lengthBytes of [1, 2, 1]) hello.vector(lengthBytes)
  const list = new Cursor(hello.isAtEnd ? Buffer.of() : hello.vector(2))
  const extensions = new Map<number, Buffer>()
  while (!list.isAtEnd) {
    const type = list.take(2).readUInt16BE()
    if (extensions.has(type)) throw new RangeError('an extension is repeated')
    extensions.set(type, list.vector(2))
  }
  const [name, protocols] = [extensions.get(EXTENSION.serverName), extensions.get(EXTENSION.protocols)]
  return {
    protocol: 'tls',
    serverName: name ? readServerName(name) : null,
    offersHttp: protocols ? readOffersHttp(protocols) : null,
  }
}

function classifyTls(bytes: Buffer): Greeting | null {
  let message: Buffer = Buffer.of()
  for (let [start, records] = [0, 0]; records < MAX_RECORDS && message.length < MAX_HELLO_BYTES; records++) {
    if (bytes.length < start + 5) return null
    const end = start + 5 + bytes.readUInt16BE(start + 3)
    if (bytes[start] !== HANDSHAKE_RECORD) break
    if (bytes.length < end) return null
    message = Buffer.concat([message, bytes.subarray(start + 5, end)])
    start = end
    if (message.length < 4 || message.length < 4 + message.readUIntBE(1, 3)) continue
    try {
      if (message[0] === 1) return readClientHello(new Cursor(message.subarray(1)).vector(3))
    } catch (error) {
      if (!(error instanceof RangeError)) throw error
    }
    break
  }
  return { protocol: 'malformed-tls' }
}

/** Null if more bytes are needed. */
export function classify(bytes: Buffer): Greeting | null {
  if (bytes[0] === HANDSHAKE_RECORD && (bytes[1] ?? 3) === 3) return classifyTls(bytes)
  const text = bytes.toString('latin1', 0, MAX_LINE_BYTES)
  if (/^[\r\n]{0,4}[A-Z-]{1,20} +[^ \r\n]+ +HTTP\/1\.[01]\r?\n/.test(text)) return { protocol: 'http' }
  const mayBecomeOne = /^[\r\n]{0,4}([A-Z-]{1,20}( +([^ \r\n]+( +[HTP/1.0]{0,8}\r?)?)?)?)?$/.test(text)
  return mayBecomeOne && bytes.length < MAX_LINE_BYTES ? null : { protocol: 'tcp' }
}

/** Waits for as long as the client says nothing. */
export async function awaitGreeting(stream: Stream): Promise<Greeting> {
  for (let looks = 1; ; looks++) {
    const bytes = stream.peek()
    const greeting = classify(bytes)
    if (greeting) return greeting
    const isTls = bytes[0] === HANDSHAKE_RECORD
    if (stream.isSilenced || looks === MAX_LOOKS) return { protocol: isTls ? 'malformed-tls' : 'tcp' }
    if (isTls || bytes.length === 0) await stream.changed
    else if ((await within(HALF_LINE_MS, stream.changed)) === null) return { protocol: 'tcp' }
  }
}
