import type { Log } from './log.ts'

/** A replacement waits this long, so that making it takes no CPU from the call that needed one. */
const REFILL_DELAY_MS = 500

interface Settings<Spec, Item> {
  /** For the log. */
  name: string
  limit: number
  /** With 0, one is made only when it is expected. */
  perSpec: number
  make: (spec: Spec) => Promise<Item>
  discard: (item: Item) => Promise<void>
  log: Log
}

interface Kept<Spec, Item> {
  spec: Spec
  key: string
  item: Promise<Item | null>
}

/** Things that are made ahead for the specs used last. */
export class Pool<Spec, Item> {
  readonly #settings: Settings<Spec, Item>
  /** Oldest first. */
  #kept: Kept<Spec, Item>[] = []
  readonly #refills = new Map<NodeJS.Timeout, Spec>()
  readonly #leaving = new Set<Promise<void>>()
  #isClosed = false

  constructor(settings: Settings<Spec, Item>) {
    this.#settings = settings
  }

  get size(): number {
    return this.#kept.length
  }

  /** Null if none was made ahead. Either way, one is made for the next caller. */
  async take(spec: Spec): Promise<Item | null> {
    const key = JSON.stringify(spec)
    const index = this.#kept.findIndex((kept) => kept.key === key)
    // Each call adds one, so a second is kept only once the first has proved too few.
    this.#refill(spec, this.#settings.perSpec, REFILL_DELAY_MS)
    return index < 0 ? null : ((await this.#kept.splice(index, 1)[0]?.item) ?? null)
  }

  /** Says that one is likely to be wanted. */
  expect(spec: Spec): void {
    this.#refill(spec, 1, 0)
  }

  #refill(spec: Spec, upTo: number, delayMs: number): void {
    const { name, limit, make, log } = this.#settings
    if (this.#isClosed || limit === 0) return
    const key = JSON.stringify(spec)
    const timer = setTimeout(() => {
      this.#refills.delete(timer)
      if (this.#kept.filter((kept) => kept.key === key).length >= upTo) return
      const item = make(spec).catch((error: unknown) => {
        log.warn({ err: error }, `a ${name} could not be started`)
        return null
      })
      this.#kept.push({ spec, key, item })
      if (this.#kept.length > limit) this.#discard(this.#kept.splice(0, 1))
    }, delayMs).unref()
    this.#refills.set(timer, spec)
  }

  #discard(gone: Kept<Spec, Item>[]): void {
    const { name, discard, log } = this.#settings
    for (const { item } of gone) {
      const left: Promise<void> = item
        .then((made) => (made === null ? undefined : discard(made)))
        .catch((error: unknown) => log.warn({ err: error }, `a ${name} could not be removed`))
        .finally(() => this.#leaving.delete(left))
      this.#leaving.add(left)
    }
  }

  /** Resolves once those that match are gone, and none of them is still to come. */
  async forget(matches: (spec: Spec) => boolean): Promise<void> {
    for (const [timer, spec] of this.#refills) if (matches(spec) && this.#refills.delete(timer)) clearTimeout(timer)
    this.#discard(this.#kept.filter(({ spec }) => matches(spec)))
    this.#kept = this.#kept.filter(({ spec }) => !matches(spec))
    await Promise.all(this.#leaving)
  }

  close(): Promise<void> {
    this.#isClosed = true
    return this.forget(() => true)
  }
}
