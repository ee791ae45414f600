import fs from 'node:fs'
import { messageOf } from '../../protocol/errors.ts'
import { pacer } from '../pace.ts'
import { type GuestMemory, PAGE_BYTES, type PageRun } from './vmm.ts'
import { type Mapping, PAGES_PER_SCAN, type WriteTracker } from './write-tracker.ts'

const ENTRY_BYTES = 8
const ENTRIES_PER_READ = 1 << 16
/** In the top byte of a pagemap entry. */
const PRESENT_OR_SWAPPED = 0xc0
const FILE_BACKED = 0x20

/** Where a process has mapped a file of this size whole. */
export function findMapping(pid: number, basename: string, sizeBytes: number): number {
  for (const line of fs.readFileSync(`/proc/${pid}/maps`, 'utf8').split('\n')) {
    const [start = 0, end = 0] = line.split(/[- ]/, 2).map((hex) => Number.parseInt(hex, 16))
    if (line.includes(`/${basename}`) && end - start === sizeBytes) return start
  }
  throw new Error("the VMM has not mapped the guest's memory")
}

/** A guest's memory, reached from outside its VMM. */
export class ProcessMemory implements GuestMemory {
  readonly #mapping: Mapping
  readonly #tracker: WriteTracker | null
  readonly #pageCount: number
  readonly #memory: number

  constructor(mapping: Mapping, tracker: WriteTracker | null) {
    this.#mapping = mapping
    this.#tracker = tracker
    this.#pageCount = mapping.memoryBytes / PAGE_BYTES
    this.#memory = fs.openSync(`/proc/${mapping.pid}/mem`, 'r+')
  }

  #openPagemap(): Disposable & { fd: number } {
    const fd = fs.openSync(`/proc/${this.#mapping.pid}/pagemap`, 'r')
    return { fd, [Symbol.dispose]: () => fs.closeSync(fd) }
  }

  /** A page of a private file mapping was written if it is there and no longer backed by the file. */
  async *writtenRuns(): AsyncGenerator<PageRun> {
    await using pagemap = await fs.promises.open(`/proc/${this.#mapping.pid}/pagemap`)
    const entries = Buffer.allocUnsafe(ENTRIES_PER_READ * ENTRY_BYTES)
    for (let offset = 0; offset < this.#pageCount; offset += ENTRIES_PER_READ) {
      const total = Math.min(ENTRIES_PER_READ, this.#pageCount - offset)
      const position = (this.#mapping.memoryAddress / PAGE_BYTES + offset) * ENTRY_BYTES
      const { bytesRead } = await pagemap.read(entries, 0, total * ENTRY_BYTES, position)
      requireWhole(bytesRead, total * ENTRY_BYTES)
      const isWritten = (page: number): boolean => {
        const flags = entries[page * ENTRY_BYTES + 7] ?? 0
        return (flags & PRESENT_OR_SWAPPED) !== 0 && (flags & FILE_BACKED) === 0
      }
      for (let page = 0; page < total;) {
        const first = page
        while (page < total && isWritten(page)) page++
        if (page === first) page++
        else yield { first: offset + first, count: page - first }
      }
    }
  }

  /** Other ways of tracking fail without a word, so this one must first report a write that is made here. */
  track(): string | null {
    const tracker = this.#tracker
    if (!tracker) return 'it is turned off'
    try {
      tracker.register(this.#mapping)
      using pagemap = this.#openPagemap()
      const isReported = (): boolean => tracker.scan(pagemap.fd, this.#mapping, { first: 0, count: 1 }).length > 0
      const page = Buffer.allocUnsafe(PAGE_BYTES)
      this.read(0, page)
      this.write(0, page)
      const verdicts = [isReported(), !isReported()]
      this.write(0, page)
      verdicts.push(isReported())
      this.write(0, page)
      return verdicts.every(Boolean) ? null : 'the kernel did not report a write as it should'
    } catch (error) {
      return messageOf(error)
    }
  }

  async *runsSinceLastScan(): AsyncGenerator<PageRun> {
    if (!this.#tracker) throw new Error('writes are not tracked')
    using pagemap = this.#openPagemap()
    const pace = pacer()
    for (let first = 0; first < this.#pageCount; first += PAGES_PER_SCAN) {
      const count = Math.min(PAGES_PER_SCAN, this.#pageCount - first)
      yield* this.#tracker.scan(pagemap.fd, this.#mapping, { first, count })
      await pace()
    }
  }

  read(firstPage: number, into: Buffer): void {
    requireWhole(fs.readSync(this.#memory, into, 0, into.length, this.#positionOf(firstPage, into)), into.length)
  }

  write(firstPage: number, bytes: Buffer): void {
    requireWhole(fs.writeSync(this.#memory, bytes, 0, bytes.length, this.#positionOf(firstPage, bytes)), bytes.length)
  }

  #positionOf(firstPage: number, bytes: Buffer): number {
    if (firstPage + bytes.length / PAGE_BYTES > this.#pageCount) throw new Error("a page is outside the guest's memory")
    return this.#mapping.memoryAddress + firstPage * PAGE_BYTES
  }

  [Symbol.dispose](): void {
    fs.closeSync(this.#memory)
  }
}

/** These files give short counts, not errors, once the process has ended. */
function requireWhole(count: number, expected: number): void {
  if (count !== expected) throw new Error('the VMM ended while its memory was in use')
}
