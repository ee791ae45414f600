import { Transform, type TransformCallback } from 'node:stream'

const STAR = 0x2a
/** A shorter secret would be found in any text. */
const MIN_NEEDLE_BYTES = 6
/** The characters of keys, in each of their spellings. */
const TOKEN_CHARACTER = /[\w\-./+=~:%\\]/
const CONTROL_CHARACTER = /[^ -~\x80-\xff]/
/** How long the end of a stream that has paused is held: briefly if letting it go would show little of a secret. */
const RELEASE = { shortBytes: 4, shortMs: 25, longMs: 1000 }

/** The plain ways in which a server may repeat a secret. */
export function spellingsOf(value: string): string[] {
  const json = JSON.stringify(value).slice(1, -1)
  return [value, json, json.replaceAll('/', '\\/'), encodeURIComponent(value.toWellFormed())]
}

/**
 * Puts stars over secrets in bytes that come in any pieces. The length stays the same. What is held back never
 * depends on how like a secret it is, or a guest whose words a server repeats could guess one letter by letter.
 */
export class Mask {
  readonly #needles: Buffer[]
  readonly #longest: number
  readonly #areTokens: boolean
  /** The end of the input that may be the start of a secret, as it came and as it is to be shown. */
  #tail = { plain: Buffer.of(), shown: Buffer.of(), released: 0 }

  constructor(secrets: string[]) {
    const needles = [...new Set(secrets)].map((secret) => Buffer.from(secret))
    this.#needles = needles.filter(({ length }) => length >= MIN_NEEDLE_BYTES)
    this.#longest = Math.max(0, ...this.#needles.map(({ length }) => length))
    this.#areTokens = secrets.every((secret) => secret.split('').every((each) => TOKEN_CHARACTER.test(each)))
  }

  /** For a whole text, each character of which is a byte. */
  cover(text: string): string {
    const plain = Buffer.from(text, 'latin1')
    return this.#covered(plain, Buffer.from(plain)).toString('latin1')
  }

  #covered(plain: Buffer, shown: Buffer): Buffer {
    for (const needle of this.#needles)
      for (let at = plain.indexOf(needle); at >= 0; at = plain.indexOf(needle, at + needle.length))
        shown.fill(STAR, at, at + needle.length)
    return shown
  }

  /** Where the last word begins, which more bytes could make a secret. */
  #startOfTail(plain: Buffer): number {
    let start = plain.length
    for (; start > 0 && plain.length - start < this.#longest - 1; start--) {
      const character = plain.toString('latin1', start - 1, start)
      if (this.#areTokens ? !TOKEN_CHARACTER.test(character) : CONTROL_CHARACTER.test(character)) break
    }
    return start
  }

  /** Returns what can be passed on. */
  push(chunk: Buffer): Buffer {
    const tail = this.#tail
    const plain = tail.plain.length > 0 ? Buffer.concat([tail.plain, chunk]) : chunk
    const shown = this.#covered(plain, Buffer.concat([tail.shown, chunk]))
    const start = this.#startOfTail(plain)
    const released = Math.max(0, tail.released - start)
    this.#tail = { plain: Buffer.from(plain.subarray(start)), shown: Buffer.from(shown.subarray(start)), released }
    return shown.subarray(tail.released, Math.max(start, tail.released))
  }

  /** How long to wait for more before `release`, or null if nothing is held. */
  get holdMs(): number | null {
    const { plain, released } = this.#tail
    if (plain.length === released) return null
    return plain.length <= RELEASE.shortBytes ? RELEASE.shortMs : RELEASE.longMs
  }

  /** Returns what was held back. If it does turn out to begin a secret, the rest is still masked. */
  release(): Buffer {
    const { shown, released } = this.#tail
    this.#tail.released = shown.length
    return shown.subarray(released)
  }
}

export class MaskingStream extends Transform {
  readonly #mask: Mask
  readonly #isWhole: (piece: Buffer) => boolean
  #timer: NodeJS.Timeout | undefined

  /** `isWhole` is given each piece, and says if a message ends with it, of which nothing need then be held. */
  constructor(mask: Mask, isWhole: (piece: Buffer) => boolean = () => false) {
    super()
    this.#isWhole = isWhole
    this.#mask = mask
  }

  override _transform(chunk: Buffer, _: BufferEncoding, done: TransformCallback): void {
    clearTimeout(this.#timer)
    const shown = this.#mask.push(chunk)
    if (this.#isWhole(chunk)) return done(null, Buffer.concat([shown, this.#mask.release()]))
    const { holdMs } = this.#mask
    // A stream that waits for its reader has not paused.
    const release = (): unknown => (this.writableLength > 0 ? this.#timer?.refresh() : this.push(this.#mask.release()))
    if (holdMs !== null) this.#timer = setTimeout(release, holdMs)
    done(null, shown)
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#timer)
    done(error)
  }

  override _flush(done: TransformCallback): void {
    clearTimeout(this.#timer)
    done(null, this.#mask.release())
  }
}
