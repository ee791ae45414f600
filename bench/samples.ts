/** Times in milliseconds, by the name of what was measured. */
export class Samples {
  readonly #byName = new Map<string, number[]>()

  all(name: string): number[] {
    return this.#byName.get(name) ?? []
  }

  add(name: string, ms: number): void {
    this.#byName.set(name, [...this.all(name), ms])
  }

  async time<Result>(name: string, work: () => Promise<Result>): Promise<Result> {
    const startedMs = performance.now()
    const result = await work()
    this.add(name, performance.now() - startedMs)
    return result
  }

  /** By nearest rank, so it is always a time that was really measured. */
  percentile(name: string, percent: number): number {
    const sorted = this.all(name).toSorted((a, b) => a - b)
    return sorted[Math.ceil((sorted.length * percent) / 100) - 1] ?? Number.NaN
  }

  summary(): { name: string; p50Ms: number; p99Ms: number }[] {
    return Array.from(this.#byName.keys(), (name) => ({
      name,
      p50Ms: this.percentile(name, 50),
      p99Ms: this.percentile(name, 99),
    }))
  }
}
