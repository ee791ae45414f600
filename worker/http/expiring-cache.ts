/** A bounded cache for one isolate. When full, it drops what was added first. */
export class ExpiringCache<Value> {
  readonly #entries = new Map<string, { value: Value; expiresAtMs: number }>()
  readonly #lifetimeMs: number
  readonly #maxEntries: number

  constructor(lifetimeMs: number, maxEntries = 10_000) {
    this.#lifetimeMs = lifetimeMs
    this.#maxEntries = maxEntries
  }

  get(key: string): Value | undefined {
    const entry = this.#entries.get(key)
    return entry && entry.expiresAtMs > Date.now() ? entry.value : undefined
  }

  /** The lifetime starts before the look-up, so a slow one does not stretch it. A miss is not kept. */
  async getOrLoad<Loaded extends Value | undefined>(key: string, load: () => Promise<Loaded>): Promise<Value | Loaded> {
    const cached = this.get(key)
    if (cached !== undefined) return cached
    const expiresAtMs = Date.now() + this.#lifetimeMs
    const value = await load()
    this.#entries.delete(key)
    if (value === undefined) return value
    if (this.#entries.size >= this.#maxEntries) this.#entries.delete(this.#entries.keys().next().value ?? '')
    this.#entries.set(key, { value, expiresAtMs })
    return value
  }

  clear(): void {
    this.#entries.clear()
  }

  delete(key: string): void {
    this.#entries.delete(key)
  }
}
