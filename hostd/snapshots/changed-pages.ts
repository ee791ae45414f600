import { type GuestMemory, PAGE_BYTES } from '../vmm/vmm.ts'
import { PageSet } from './page-set.ts'

/** With fewer pages written, comparing them all costs a sleeping VM less than tracking would cost its wakes. */
const TRACKED_FROM_PAGES = (16 << 20) / PAGE_BYTES

export type PageSource = Pick<GuestMemory, 'read'>

/** The pages in which one VM may differ from its snapshot. A save that is given up loses none of them. */
export class ChangedPages {
  #pages: PageSet
  #whyUntracked: string | null = 'it has written little'

  constructor(pageCount: number) {
    this.#pages = new PageSet(pageCount)
  }

  get whyUntracked(): string | null {
    return this.#whyUntracked
  }

  /** The VM must stay paused, or the result be thrown away. `isUrgent` says that a guest waits for each save. */
  async collect(
    memory: GuestMemory,
    { isUrgent, signal }: { isUrgent: boolean; signal?: AbortSignal },
  ): Promise<PageSet> {
    // Also before the first scan, since an earlier hostd may have scanned for a save that it never published.
    if (this.#whyUntracked !== null) {
      for await (const run of memory.writtenRuns()) this.#pages.addRun(run)
      if (!isUrgent && this.#pages.size < TRACKED_FROM_PAGES) return this.#pages
      // The VM may run again by now, and the test of the tracking writes to it.
      signal?.throwIfAborted()
      if ((this.#whyUntracked = memory.track()) !== null) return this.#pages
    }
    // A scan that fails may have taken pages that it did not report.
    this.#whyUntracked = 'a scan has failed'
    for await (const run of memory.runsSinceLastScan()) this.#pages.addRun(run)
    this.#whyUntracked = null
    return this.#pages
  }

  /** For when a snapshot has all that was collected. */
  clear(): void {
    this.#pages = new PageSet(this.#pages.pageCount)
  }
}

/** A copy of some pages, which can be read while the VM runs on. */
export function copyPages(memory: PageSource, pages: PageSet): PageSource {
  const bytes = Buffer.allocUnsafe(pages.size * PAGE_BYTES)
  const offsets = new Map<number, number>()
  for (const { first, count } of pages.runs(Infinity)) {
    const start = offsets.size * PAGE_BYTES
    memory.read(first, bytes.subarray(start, start + count * PAGE_BYTES))
    for (let index = 0; index < count; index++) offsets.set(first + index, start + index * PAGE_BYTES)
  }
  return {
    read(firstPage, into) {
      const start = offsets.get(firstPage)
      if (start === undefined) throw new Error(`page ${firstPage} was not copied`)
      bytes.copy(into, 0, start)
    },
  }
}
