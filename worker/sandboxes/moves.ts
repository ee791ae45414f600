import { ApiError, hasCode } from '../../protocol/errors.ts'
import { MachineStatus } from '../../protocol/host-api.ts'
import { Left, type MachineLeave } from '../../protocol/host-archive.ts'
import { Serial } from '../../protocol/serial.ts'
import type { Manifest } from '../../protocol/snapshots.ts'
import type { Env } from '../env.ts'
import { faultPoint } from '../fault-point.ts'
import type { Collector } from '../trace/collector.ts'
import { arrive, needOf } from './arrival.ts'
import type { Durability } from './durability.ts'
import { type HostLine, removeCopy } from './host-line.ts'
import { adrift, afterLoss } from './parting.ts'
import type { RecordStore, SandboxRecord } from './record.ts'

interface Parts {
  env: Env
  store: RecordStore
  line: HostLine
  durability: Durability
  collector: Collector
  /** Tells clients and D1 of a change. */
  announce: () => Promise<void>
  /** Has the alarm see to what a parting has left to do. */
  followUp: () => void
}

/**
 * Takes a sandbox to and from hosts. It goes to a new one only after the old one has said that it has stopped it, or
 * has surely fenced itself. The epoch rises at each parting, so work that finds another epoch has been overtaken.
 */
export class Moves {
  readonly #parts: Parts
  readonly #departures = new Serial()
  #arriving: Promise<void> | null = null

  constructor(parts: Parts) {
    this.#parts = parts
  }

  get isArriving(): boolean {
    return this.#arriving !== null
  }

  readonly #part = (record: SandboxRecord): void => {
    const { store, line, collector, followUp } = this.#parts
    const before = store.record
    store.update(record)
    line.cutOff()
    const condition = record.status?.condition
    if (condition && record.stage === 'live' && (before.host?.hasArrived ?? true)) {
      const { state, tier, stateReason: reason, generation } = condition
      collector.add({ type: 'state', state, tier, reason, generation, host: before.host?.name })
    }
    followUp()
  }

  /** Resolves once the sandbox has a host. */
  async bring(): Promise<void> {
    if (this.#parts.line.isThere) return
    await (this.#arriving ??= arrive({ ...this.#parts, part: this.#part }).finally(() => (this.#arriving = null)))
  }

  lose(cause: string): void {
    this.#part(afterLoss(this.#parts.store.record, Date.now(), 'hostLost', cause))
  }

  /** Leaves the sandbox in R2 alone with all that it holds, unless it has left in that epoch already. */
  vacate(epoch: number, reason: string, change: Partial<SandboxRecord> = {}): Promise<void> {
    const { env, store, line, collector } = this.#parts
    return this.#inEpoch(epoch, async () => {
      if (store.record.settings.ephemeral)
        return store.observe(await line.call({ method: 'POST', path: '/stay' }, MachineStatus))
      const { manifest, wasRunning } = await this.#leave({ keep: true, reason })
      await collector.collect()
      await faultPoint(env, 'move.left')
      const { record } = store
      if (record.epoch !== epoch) return
      if (manifest?.capturedAt !== record.durable?.capturedAt)
        throw new ApiError('unavailable', "The sandbox's last snapshot is not durable yet. Try again.")
      const condition = record.status?.condition.state === 'standby' ? { stateReason: reason } : {}
      this.#part({ ...adrift(record, Date.now(), { condition }), isWakeDue: wasRunning || record.isWakeDue, ...change })
      await faultPoint(env, 'move.detached')
      await this.tidy(record)
    })
  }

  /** For a sandbox whose snapshot on its host is damaged: it goes on from the one in R2. */
  fallBack(epoch: number): Promise<void> {
    const { store } = this.#parts
    return this.#inEpoch(epoch, async () => {
      await this.#leave({ keep: false, reason: 'rollback' })
      if (store.record.epoch === epoch)
        this.#part(afterLoss(store.record, Date.now(), 'damaged', 'its snapshot on its host was damaged'))
    })
  }

  async #leave(json: MachineLeave): Promise<Left> {
    const captured = await this.#parts.line.call({ method: 'POST', path: '/leave', json }, Left)
    this.#parts.store.observe(captured.status)
    return captured
  }

  #inEpoch(epoch: number, depart: () => Promise<void>): Promise<void> {
    const { store, line } = this.#parts
    return this.#departures.add(async () => {
      if (store.record.epoch !== epoch || !line.isThere) return
      await depart().catch((error: unknown) => {
        if (store.record.epoch === epoch || !hasCode(error, 'moving')) throw error
      })
    })
  }

  /** Gives up what the sandbox holds, wherever it is, for a snapshot that R2 has. `revise` makes the record that parts. */
  replace(manifest: Manifest, revise: (record: SandboxRecord) => SandboxRecord): Promise<void> {
    const { store, line, durability, collector } = this.#parts
    return this.#departures.add(async () => {
      for (;;) {
        const { epoch } = store.record
        const wasThere = line.isThere
        if (wasThere) {
          await this.#leave({ keep: false, reason: 'rollback' }).catch((error: unknown) => {
            if (store.record.epoch === epoch) throw error
          })
          await collector.collect()
        }
        const isDone = await durability.adopt(manifest, () => {
          // Otherwise it has arrived somewhere meanwhile, and may be running there.
          const isStill = !line.isThere || (wasThere && store.record.epoch === epoch)
          if (isStill) this.#part(revise(store.record))
          return isStill
        })
        if (isDone) return
      }
    })
  }

  /** Changes a sandbox that is in R2 alone. False if it is not. `revise` may only take blobs away. */
  reviseAway(revise: (record: SandboxRecord) => SandboxRecord): boolean {
    if (this.#parts.line.isThere) return false
    this.#part(revise(this.#parts.store.record))
    return true
  }

  /** A host that seems to have room for the sandbox, other than its own. */
  async findRoom({ mayBeDraining }: { mayBeDraining: boolean }): Promise<string | undefined> {
    const { env, store } = this.#parts
    const { host, settings } = store.record
    if (!host || settings.ephemeral) return undefined
    return env.PLACEMENTS.getByName(settings.region).findRoom({
      ...needOf(store.record),
      avoided: [host.id],
      isNew: !mayBeDraining,
    })
  }

  /** May be repeated. Given the record from before a parting, it has that host drop its copy at once. */
  async tidy(before?: SandboxRecord): Promise<void> {
    const { env, store, durability, announce } = this.#parts
    const { id, epoch, settings, stage } = store.record
    if (stage === 'deleting') return
    const confirmedBy = before ? await removeCopy(env, before) : null
    await env.PLACEMENTS.getByName(settings.region).release({ id, epoch: epoch - 1 }, confirmedBy?.hostId ?? null)
    await Promise.all([durability.trim(), announce()])
    if (store.record.epoch === epoch) store.update({ isUntidy: false })
  }
}
