import type { PageRun } from '../vmm/vmm.ts'

/** Some of a guest's page numbers, at a bit each. */
export class PageSet {
  readonly pageCount: number
  readonly #words: Uint32Array
  #size = 0

  constructor(pageCount: number) {
    this.pageCount = pageCount
    this.#words = new Uint32Array(Math.ceil(pageCount / 32))
  }

  get size(): number {
    return this.#size
  }

  has(page: number): boolean {
    return ((this.#words[page >>> 5] ?? 0) & (1 << (page & 31))) !== 0
  }

  /** Says whether the page was new. */
  readonly add = (page: number): boolean => {
    if (page >= this.pageCount) throw new Error("a page is outside the guest's memory")
    if (this.has(page)) return false
    this.#words[page >>> 5] = (this.#words[page >>> 5] ?? 0) | (1 << (page & 31))
    this.#size++
    return true
  }

  addRun({ first, count }: PageRun): this {
    for (let page = first; page < first + count; page++) this.add(page)
    return this
  }

  copy(): PageSet {
    const copy = new PageSet(this.pageCount)
    copy.#words.set(this.#words)
    copy.#size = this.#size
    return copy
  }

  /** Ascending runs of at most `maxCount` neighbours. */
  *runs(maxCount: number, within: PageRun = { first: 0, count: this.pageCount }): Generator<PageRun> {
    const end = within.first + within.count
    for (let page = within.first; page < end;) {
      const first = page
      while (page < end && page - first < maxCount && this.has(page)) page++
      if (page > first) yield { first, count: page - first }
      else page = this.#words[page >>> 5] === 0 ? (page | 31) + 1 : page + 1
    }
  }
}
