const RETRY_MS = 10_000

export interface Evictable {
  /** Saves the VM and ends it, unless it is woken first. It reports its own failure. */
  evict(): Promise<void>
}

/** Keeps the memory of frozen VMs within a budget, by sending the one frozen longest to disk. */
export class FrozenCache {
  readonly #budgetBytes: () => number
  /** In the order of freezing. */
  readonly #frozen = new Map<Evictable, number>()
  #isEvicting = false

  constructor(budgetBytes: () => number) {
    this.#budgetBytes = budgetBytes
  }

  add(machine: Evictable, privateBytes: number): void {
    this.#frozen.set(machine, privateBytes)
    this.enforce()
  }

  /** A save makes a VMM larger. */
  update(machine: Evictable, privateBytes: number): void {
    if (this.#frozen.has(machine)) this.add(machine, privateBytes)
  }

  remove(machine: Evictable): void {
    this.#frozen.delete(machine)
  }

  #isOverBudget(): boolean {
    return this.#frozen.values().reduce((sum, bytes) => sum + bytes, 0) > Math.max(0, this.#budgetBytes())
  }

  enforce(): void {
    if (!this.#isEvicting && this.#isOverBudget()) void this.#evictOldest()
  }

  async #evictOldest(): Promise<void> {
    this.#isEvicting = true
    // A Map's iterator also visits what is added meanwhile, and passes over one that failed to leave.
    for (const machine of this.#frozen.keys()) {
      if (!this.#isOverBudget()) break
      await machine.evict()
    }
    this.#isEvicting = false
    if (this.#isOverBudget()) setTimeout(() => this.enforce(), RETRY_MS).unref()
  }
}
