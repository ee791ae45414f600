import { z } from 'zod'
import { messageOf } from '../../protocol/errors.ts'
import type { Eviction } from '../../protocol/host-archive.ts'
import type { HostContext } from '../machines/context.ts'
import type { Fleet } from '../machines/fleet.ts'
import type { Machine } from '../machines/machine.ts'

const CHECK_MS = 2000
/** One that could not leave is passed over for this long. */
const RETRY_MS = 60_000

/** Leaves sandboxes to R2 alone, longest asleep first: those long unused, and any while the disk is short of room. */
export class Evictor {
  readonly #host: HostContext
  readonly #fleet: Fleet
  readonly #unusedMs: number
  readonly #triedMs = new WeakMap<Machine, number>()
  readonly #timer: NodeJS.Timeout
  #isBusy = false

  constructor(host: HostContext, fleet: Fleet, archiveSeconds: number) {
    this.#host = host
    this.#fleet = fleet
    this.#unusedMs = archiveSeconds * 1000
    this.#timer = setInterval(() => void this.#check(), CHECK_MS).unref()
  }

  stop(): void {
    clearInterval(this.#timer)
  }

  #reasonFor({ record, arrivedAtMs }: Machine, isDiskShort: boolean): Eviction['reason'] | null {
    if (record.settings.ephemeral || !['frozen', 'disk', 'cold'].includes(record.phase)) return null
    if (Date.now() - Math.max(record.sinceMs, arrivedAtMs) >= this.#unusedMs) return 'unused'
    return isDiskShort ? 'diskFull' : null
  }

  async #check(): Promise<void> {
    if (this.#isBusy || this.#host.fence.reason) return
    this.#isBusy = true
    try {
      if (this.#host.reservations.isDiskShort()) await this.#host.folds.clear()
      const isDiskShort = this.#host.reservations.isDiskShort()
      const due = this.#fleet.machines.filter((machine) => this.#reasonFor(machine, isDiskShort))
      for (const machine of due.toSorted((a, b) => a.record.sinceMs - b.record.sinceMs)) await this.#evict(machine)
    } catch (error) {
      this.#host.log.error({ err: error }, 'the disk could not be checked')
    } finally {
      this.#isBusy = false
    }
  }

  async #evict(machine: Machine): Promise<void> {
    const { worker, log, reservations, fence } = this.#host
    const reason = this.#reasonFor(machine, reservations.isDiskShort())
    if (!reason || fence.reason || performance.now() - (this.#triedMs.get(machine) ?? -Infinity) < RETRY_MS) return
    this.#triedMs.set(machine, performance.now())
    const { id: sandboxId, epoch } = machine.record
    try {
      // First, so that a call which comes meanwhile does not have to wait for the upload.
      await machine.backup.flush('whole')
      await worker.post('/internal/hosts/evict', { sandboxId, epoch, reason } satisfies Eviction, z.object({}))
    } catch (error) {
      log.warn({ sandbox: sandboxId, problem: messageOf(error) }, 'a sandbox was not archived')
    }
  }
}
