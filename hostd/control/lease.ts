import { setTimeout as sleep } from 'node:timers/promises'
import { messageOf } from '../../protocol/errors.ts'
import { Disowned, INVENTORY_BATCH, Lease, type Renewal, type Stay } from '../../protocol/host-api.ts'
import type { Log } from '../log.ts'
import type { Fence } from '../machines/fence.ts'
import type { Fleet } from '../machines/fleet.ts'
import type { WorkerClient } from './worker-client.ts'

const RETRY_MS = 500
const RENEWALS_PER_LEASE = 6

export interface LeaseParts {
  worker: WorkerClient
  fence: Fence
  fleet: Fleet
  log: Log
  describe: () => Omit<Renewal, 'removed'>
}

/** Guests run only while the host holds a lease, and only those that the Worker still counts as this host's. */
export class LeaseKeeper {
  readonly #parts: LeaseParts
  readonly #first = Promise.withResolvers<void>()
  readonly #stopping = new AbortController()
  #expiry: NodeJS.Timeout | undefined
  #isHeld = false
  #removed: Stay[] = []
  /** Whether another host would take this one's sandboxes over. */
  hasPeers = false

  constructor(parts: LeaseParts) {
    this.#parts = parts
  }

  /** Resolves with the first lease, and renews it until `stop`. */
  start(): Promise<void> {
    void this.#renewForever()
    return this.#first.promise
  }

  stop(): void {
    this.#stopping.abort()
    clearTimeout(this.#expiry)
  }

  async #renewForever(): Promise<void> {
    const { signal } = this.#stopping
    for (let lastProblem = ''; !signal.aborted;) {
      let waitMs = RETRY_MS
      try {
        waitMs = (await this.#renew()) / RENEWALS_PER_LEASE
        lastProblem = ''
      } catch (error) {
        if (messageOf(error) !== lastProblem)
          this.#parts.log.warn({ problem: messageOf(error) }, 'the lease was not renewed')
        lastProblem = messageOf(error)
      }
      await sleep(waitMs, null, { ref: false })
    }
  }

  async #renew(): Promise<number> {
    const { worker, fleet, fence, describe, log } = this.#parts
    // Timed from sending, so that the lease ends here no later than the Worker thinks it does.
    const sentMs = performance.now()
    const renewal = { ...describe(), removed: this.#removed }
    const { leaseMs, deleted, hasPeers } = await worker.post('/internal/hosts/lease', renewal, Lease)
    this.hasPeers = hasPeers
    this.#removed = await this.#delete(deleted)
    // The timer may be late, as it is after the machine was suspended.
    if (this.#isHeld && fence.reason !== null && !this.#stopping.signal.aborted) this.#expire()
    if (!this.#isHeld) await this.#confirmEpochs()
    const leftMs = sentMs + leaseMs - performance.now()
    if (leftMs <= 0 || this.#stopping.signal.aborted) return 0

    clearTimeout(this.#expiry)
    this.#expiry = setTimeout(() => this.#expire(), leftMs)
    if (!this.#isHeld) log.info({ leaseMs }, 'holding a lease')
    this.#isHeld = true
    fleet.liftFence(leftMs)
    this.#first.resolve()
    return leaseMs
  }

  #expire(): void {
    this.#isHeld = false
    this.#parts.log.error('the lease ran out, so every guest is frozen until it is renewed')
    void this.#parts.fleet.fence()
  }

  async #confirmEpochs(): Promise<void> {
    const { worker, fleet } = this.#parts
    const inventory = fleet.inventory()
    for (let start = 0; start < inventory.length; start += INVENTORY_BATCH) {
      const sandboxes = inventory.slice(start, start + INVENTORY_BATCH)
      await this.#delete((await worker.post('/internal/hosts/inventory', { sandboxes }, Disowned)).disowned)
    }
  }

  /** Returns those that are gone. While guests run, a slow delete is left to a later renewal to confirm. */
  async #delete(stays: Stay[]): Promise<Stay[]> {
    const gone: Stay[] = []
    const all = Promise.all(
      stays.map((stay) =>
        this.#parts.fleet.delete(stay.id, stay.epoch).then(
          () => gone.push(stay),
          (error: unknown) =>
            this.#parts.log.error({ err: error, sandbox: stay.id }, 'a deleted sandbox could not be removed'),
        ),
      ),
    )
    await (this.#isHeld ? Promise.race([all, sleep(RETRY_MS, null, { ref: false })]) : all)
    return [...gone]
  }
}
