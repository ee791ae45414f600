import { Transform, type TransformCallback } from 'node:stream'

const STAR = 0x2a
/** A shorter secret would be found in any text. */
const MIN_NEEDLE_BYTES = 6
/** So many first bytes of a secret may be let go when nothing follows them, so that a stream does not stall. */
const MAX_RELEASED_BYTES = 4
const RELEASE_MS = 25

/** The plain ways in which a server may repeat a secret. */
export function spellingsOf(value: string): string[] {
  const json = JSON.stringify(value).slice(1, -1)
  return [value, json, json.replaceAll('/', '\\/'), encodeURIComponent(value.toWellFormed())]
}

/** Puts stars over secrets in bytes that come in any pieces. The length stays the same. */
export class Mask {
  readonly #needles: Buffer[]
  /** The end of the input that may be the start of a secret, as it came and as it is to be shown. */
  #tail = { plain: Buffer.of(), shown: Buffer.of(), released: 0 }

  constructor(secrets: string[]) {
    const needles = [...new Set(secrets)].map((secret) => Buffer.from(secret))
    this.#needles = needles.filter(({ length }) => length >= MIN_NEEDLE_BYTES)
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

  /** Where the longest end begins that more bytes could make a secret. */
  #startOfTail(plain: Buffer): number {
    let start = plain.length
    for (const needle of this.#needles) {
      const first = needle.subarray(0, 1)
      let at = plain.indexOf(first, Math.max(0, plain.length - needle.length + 1))
      while (at >= 0 && needle.compare(plain, at, plain.length, 0, plain.length - at) !== 0)
        at = plain.indexOf(first, at + 1)
      if (at >= 0) start = Math.min(start, at)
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

  get canRelease(): boolean {
    const { plain, released } = this.#tail
    return plain.length > released && plain.length <= MAX_RELEASED_BYTES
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
  #timer: NodeJS.Timeout | undefined

  constructor(mask: Mask) {
    super()
    this.#mask = mask
  }

  override _transform(chunk: Buffer, _: BufferEncoding, done: TransformCallback): void {
    clearTimeout(this.#timer)
    const shown = this.#mask.push(chunk)
    if (this.#mask.canRelease) this.#timer = setTimeout(() => this.push(this.#mask.release()), RELEASE_MS)
    done(null, shown)
  }

  override _flush(done: TransformCallback): void {
    clearTimeout(this.#timer)
    done(null, this.#mask.release())
  }
}
