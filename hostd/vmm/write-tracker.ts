// From Linux 6.7 the kernel can say which pages a process has written since it was last asked: userfaultfd
// write-protects them, and the PAGEMAP_SCAN ioctl lists those that have lost the protection, and renews it.
import fs from 'node:fs'
import { createRequire } from 'node:module'
import { getSystemErrorName } from 'node:util'
import { PAGE_BYTES, type PageRun } from './vmm.ts'

/** Where hostd/native/preload.c leaves the VMM's userfaultfd. */
const DESCRIPTOR = 200
const CALL = { ioctl: 16, pidfdOpen: 434, pidfdGetfd: 438 }
const UFFDIO_REGISTER = 0xc0_20_aa_00
const REGISTER_MODE_WP = 2
const PAGEMAP_SCAN = 0xc0_60_66_10
const SCAN = { protects: 1, failsIfUntracked: 2 }
const PAGE_IS = { written: 1 << 1, file: 1 << 2, present: 1 << 3, swapped: 1 << 4 }
const REGION_WORDS = 3
/** Scanning so many pages in vain costs about as much as another call. */
const NEAR_PAGES = 64

/** A scan covers this many pages at most, and has room for every other one of them to be a run. */
export const PAGES_PER_SCAN = 1 << 16

interface Addon {
  call(number: number, ...values: (number | BigUint64Array)[]): number
  addressOf(array: BigUint64Array): number
}

export interface Mapping {
  pid: number
  memoryAddress: number
  memoryBytes: number
}

function struct(...words: number[]): BigUint64Array {
  return BigUint64Array.from(words, BigInt)
}

function joinNear(runs: PageRun[]): PageRun[] {
  const joined: PageRun[] = []
  for (const { first, count } of runs) {
    const last = joined.at(-1)
    if (last && first - (last.first + last.count) <= NEAR_PAGES) last.count = first + count - last.first
    else joined.push({ first, count })
  }
  return joined
}

export class WriteTracker {
  /** The library that a VMM must have been started with. */
  readonly preload: string
  readonly #addon: Addon
  readonly #regions = new BigUint64Array((PAGES_PER_SCAN / 2 + 1) * REGION_WORDS)

  constructor({ preload, addon }: { preload: string; addon: string }) {
    this.preload = preload
    this.#addon = createRequire(import.meta.url)(addon)
  }

  #call(name: keyof typeof CALL, ...values: (number | BigUint64Array)[]): number {
    const result = this.#addon.call(CALL[name], ...values)
    if (result < 0) throw new Error(`${name} failed with ${getSystemErrorName(result)}`)
    return result
  }

  /** Throws if the process has no userfaultfd. A registered mapping is faulted in page by page, which slows a restored guest. */
  register({ pid, memoryAddress, memoryBytes }: Mapping): void {
    using opened = new DisposableStack()
    const process = opened.adopt(this.#call('pidfdOpen', pid, 0), fs.closeSync)
    const descriptor = opened.adopt(this.#call('pidfdGetfd', process, DESCRIPTOR, 0), fs.closeSync)
    if (fs.readlinkSync(`/proc/self/fd/${descriptor}`) !== 'anon_inode:[userfaultfd]')
      throw new Error('the VMM has another file in the place of its userfaultfd')
    this.#call('ioctl', descriptor, UFFDIO_REGISTER, struct(memoryAddress, memoryBytes, REGISTER_MODE_WP, 0))
  }

  /** The process's own pages in a range that it has written since their last scan. */
  scan(pagemap: number, mapping: Mapping, range: PageRun): PageRun[] {
    // Asking whether a page is a file's takes the kernel longer than all else, so it is asked of few.
    const candidates = joinNear(this.#find(pagemap, mapping, range, { isExact: false }))
    return candidates.flatMap((candidate) => this.#find(pagemap, mapping, candidate, { isExact: true }))
  }

  /** One that `isExact` leaves out the file's pages, and protects those that it reports. */
  #find(pagemap: number, { memoryAddress }: Mapping, range: PageRun, { isExact }: { isExact: boolean }): PageRun[] {
    const start = memoryAddress + range.first * PAGE_BYTES
    const head = [96, (isExact ? SCAN.protects : 0) | SCAN.failsIfUntracked, start, start + range.count * PAGE_BYTES, 0]
    const output = [this.#addon.addressOf(this.#regions), this.#regions.length / REGION_WORDS, 0]
    const inverted = isExact ? PAGE_IS.file : 0
    const [all, any] = [PAGE_IS.written | inverted, PAGE_IS.present | PAGE_IS.swapped]
    const request = struct(...head, ...output, inverted, all, any, PAGE_IS.written)
    const pageAt = (word: number): number => (Number(this.#regions[word]) - memoryAddress) / PAGE_BYTES
    return Array.from({ length: this.#call('ioctl', pagemap, PAGEMAP_SCAN, request) }, (_, index) => {
      const first = pageAt(index * REGION_WORDS)
      return { first, count: pageAt(index * REGION_WORDS + 1) - first }
    })
  }
}
