// A page pack is an immutable set of memory pages: the pages, their ascending numbers, and a footer.
import fs from 'node:fs'
import type { FileHandle } from 'node:fs/promises'
import { promisify } from 'node:util'
import { PAGE_BYTES } from '../vmm/vmm.ts'

const MAGIC = 'CNPP'
const FORMAT = 1
const FOOTER_BYTES = 12
export const BATCH_PAGES = 256
/** Higher layers hide most of an idle guest's older ones. So few pages are read sooner than a thread is woken. */
const FEW_PAGES = 48

const read = promisify(fs.read)

export class PackWriter implements AsyncDisposable {
  readonly #file: FileHandle
  readonly #numbers: number[] = []
  readonly #batch = Buffer.allocUnsafe(2 * BATCH_PAGES * PAGE_BYTES)
  #batchBytes = 0

  private constructor(file: FileHandle) {
    this.#file = file
  }

  static async create(path: string): Promise<PackWriter> {
    return new PackWriter(await fs.promises.open(path, 'wx'))
  }

  /** Pages come in ascending order, and at most BATCH_PAGES of them between calls of `spill`. */
  add(number: number, page: Buffer): void {
    this.#numbers.push(number)
    this.#batchBytes += page.copy(this.#batch, this.#batchBytes)
  }

  async spill(atLeastBytes = BATCH_PAGES * PAGE_BYTES): Promise<void> {
    if (this.#batchBytes < atLeastBytes) return
    await this.#file.appendFile(this.#batch.subarray(0, this.#batchBytes))
    this.#batchBytes = 0
  }

  async finish(): Promise<void> {
    await this.spill(1)
    const tail = Buffer.from(Uint32Array.from([...this.#numbers, this.#numbers.length, FORMAT]).buffer)
    await this.#file.appendFile(Buffer.concat([tail, Buffer.from(MAGIC)]))
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#file.close()
  }
}

export class Pack implements Disposable {
  readonly #descriptor: number
  readonly #numbers: Uint32Array

  constructor(path: string) {
    using undo = new DisposableStack()
    this.#descriptor = undo.adopt(fs.openSync(path, 'r'), fs.closeSync)
    this.#numbers = readNumbers(this.#descriptor, path)
    undo.move()
  }

  /** Lays what this pack has of a range of pages over a buffer that holds the range. */
  overlay(firstPage: number, range: Buffer): void {
    const endPage = firstPage + range.length / PAGE_BYTES
    for (let slot = this.#firstSlotFrom(firstPage); (this.#numbers[slot] ?? endPage) < endPage;) {
      const page = this.#numbers[slot] ?? 0
      let count = 1
      while (page + count < endPage && this.#numbers[slot + count] === page + count) count++
      fs.readSync(this.#descriptor, range, (page - firstPage) * PAGE_BYTES, count * PAGE_BYTES, slot * PAGE_BYTES)
      slot += count
    }
  }

  count(isWanted: (page: number) => boolean): number {
    return this.#numbers.reduce((sum, page) => sum + Number(isWanted(page)), 0)
  }

  /** The wanted pages, as runs of neighbours. Their bytes are in `batch`, of BATCH_PAGES, until the next are asked for. */
  async *runs(isWanted: (page: number) => boolean, batch: Buffer): AsyncGenerator<{ first: number; bytes: Buffer }[]> {
    for (let start = 0; start < this.#numbers.length; start += BATCH_PAGES) {
      const numbers = this.#numbers.subarray(start, start + BATCH_PAGES)
      const runs: { first: number; slot: number; count: number }[] = []
      for (const [slot, page] of numbers.entries()) {
        if (!isWanted(page)) continue
        const last = runs.at(-1)
        if (last && last.first + last.count === page) last.count++
        else runs.push({ first: page, slot, count: 1 })
      }
      if (runs.length === 0) continue
      if (runs.reduce((sum, { count }) => sum + count, 0) > FEW_PAGES) {
        await read(this.#descriptor, batch, 0, numbers.length * PAGE_BYTES, start * PAGE_BYTES)
      } else {
        for (const { slot, count } of runs)
          fs.readSync(this.#descriptor, batch, slot * PAGE_BYTES, count * PAGE_BYTES, (start + slot) * PAGE_BYTES)
      }
      yield runs.map(({ first, slot, count }) => ({
        first,
        bytes: batch.subarray(slot * PAGE_BYTES, (slot + count) * PAGE_BYTES),
      }))
    }
  }

  #firstSlotFrom(page: number): number {
    let [low, high] = [0, this.#numbers.length]
    while (low < high) {
      const middle = (low + high) >>> 1
      if ((this.#numbers[middle] ?? 0) < page) low = middle + 1
      else high = middle
    }
    return low
  }

  [Symbol.dispose](): void {
    fs.closeSync(this.#descriptor)
  }
}

function readNumbers(descriptor: number, path: string): Uint32Array {
  const damaged = (): Error => new Error(`the page pack ${path} is damaged`)
  const { size } = fs.fstatSync(descriptor)
  if (size < FOOTER_BYTES) throw damaged()
  const footer = Buffer.alloc(FOOTER_BYTES)
  fs.readSync(descriptor, footer, 0, FOOTER_BYTES, size - FOOTER_BYTES)
  const [count, format] = [footer.readUInt32LE(0), footer.readUInt32LE(4)]
  if (footer.toString('latin1', 8) !== MAGIC) throw damaged()
  if (format !== FORMAT) throw new Error(`the page pack ${path} has format ${format}, which this hostd cannot read`)
  if (size !== count * (PAGE_BYTES + 4) + FOOTER_BYTES) throw damaged()
  const numbers = new Uint32Array(count)
  fs.readSync(descriptor, numbers, 0, count * 4, count * PAGE_BYTES)
  if (numbers.some((page, slot) => page <= (numbers[slot - 1] ?? -1))) throw damaged()
  return numbers
}
