import { ApiError, hasCode, lost, onHold } from '../../protocol/errors.ts'
import type { MachineStatus } from '../../protocol/host-api.ts'
import { Captured, type MachineHold } from '../../protocol/host-archive.ts'
import type { Condition, Tier } from '../../protocol/sandboxes.ts'
import { Serial } from '../../protocol/serial.ts'
import { withoutMemory } from '../../protocol/snapshots.ts'
import { toTime } from '../database/database.ts'
import { requireUploads } from './durability.ts'
import type { HostLink } from './host-link.ts'
import type { Moves } from './moves.ts'
import { adrift } from './parting.ts'
import { conditionOf, type RecordStore } from './record.ts'
import type { Settings } from './settings.ts'

interface Parts {
  store: RecordStore
  link: HostLink
  moves: Moves
  settings: Settings
}

/** The changes of state that outlast standby on a host. They are made one at a time. */
export class Lifecycle {
  readonly #parts: Parts
  readonly #turns = new Serial()

  constructor(parts: Parts) {
    this.#parts = parts
  }

  get #condition(): Condition {
    return conditionOf(this.#parts.store.record)
  }

  inTurn<Result>(change: () => Promise<Result>): Promise<Result> {
    return this.#turns.add(change)
  }

  #requireWhole(): void {
    const { state, recovery } = this.#condition
    if (state === 'lost') throw lost(recovery?.reason)
  }

  #requireFree(): void {
    this.#requireWhole()
    const { state, stateReason } = this.#condition
    if (state === 'paused' || state === 'stopped') throw onHold(state, stateReason)
  }

  /** False if a host has it. */
  #changeAway(condition: Partial<Condition>, { dropsMemory = false } = {}): boolean {
    return this.#parts.moves.reviseAway((record) => {
      const durable = dropsMemory && record.durable ? withoutMemory(record.durable) : record.durable
      return {
        ...adrift(record, Date.now(), { condition, durable }),
        isWakeDue: false,
        ...(dropsMemory && { hook: null }),
      }
    })
  }

  async standby(tier: Tier): Promise<MachineStatus | null> {
    const { store, link } = this.#parts
    if (store.record.isWakeDue) store.update({ isWakeDue: false })
    if (tier !== 'archive') return link.callForStatus('guest', { method: 'POST', path: '/standby', json: { tier } })
    requireUploads(store.record, 'be archived')
    await this.inTurn(() => this.#archive())
    return null
  }

  async #archive(): Promise<void> {
    const { store, moves } = this.#parts
    await this.#parts.link.line.currentStatus()
    this.#requireFree()
    if (!this.#changeAway({ stateReason: 'requested' }))
      await moves.vacate(store.record.epoch, 'requested', { isWakeDue: false })
  }

  pause(reason = 'requested'): Promise<void> {
    return this.inTurn(async () => {
      this.#requireWhole()
      const { state, stateReason } = this.#condition
      if (state === 'stopped') throw onHold(state, stateReason)
      if (!this.#changeAway(state === 'paused' ? {} : { state: 'paused', stateReason: reason }))
        await this.hold('paused', reason)
    })
  }

  /** On its host. Unless it is ephemeral, it is durable by the end. */
  async hold(hold: MachineHold['hold'], reason: string, { uploads = true } = {}): Promise<void> {
    const { store, link } = this.#parts
    const json: MachineHold = { hold, reason, upload: uploads && !store.record.settings.ephemeral ? 'whole' : null }
    store.observe((await link.call('host', { method: 'POST', path: '/hold', json }, Captured)).status)
    store.update({ isWakeDue: false, ...(hold === 'stopped' && { hook: null }) })
  }

  stop(): Promise<void> {
    return this.inTurn(() => this.#stop({ uploads: true }))
  }

  /** One in R2 alone is brought to a host only if its last writes are in its memory. */
  async #stop(options: { uploads: boolean }): Promise<void> {
    const { store } = this.#parts
    const stopped = { state: 'stopped', stateReason: 'requested' } as const
    this.#requireWhole()
    if (store.record.durable?.isSynced && this.#changeAway(stopped, { dropsMemory: true })) return
    await this.hold('stopped', 'requested', options).catch((error: unknown) => {
      const reason = 'its memory could not be restored to write out its files, so its last writes may be lost'
      const recovery = { at: toTime(Date.now()), rolledBackTo: null, reason }
      const isHopeless = hasCode(error, 'incompatible_snapshot', 'snapshot_damaged')
      if (!isHopeless || !this.#changeAway({ ...stopped, recovery }, { dropsMemory: true })) throw error
    })
  }

  /** For a change of sizes or mounts, which must find all of a stopped sandbox in R2. */
  async whileStill(change: () => Promise<void>): Promise<void> {
    await this.inTurn(async () => {
      if (this.#condition.state === 'stopped') await this.#stop({ uploads: true })
      await change()
    })
  }

  resume({ boot }: { boot: boolean }): Promise<MachineStatus> {
    const { link } = this.#parts
    return this.inTurn(async () => {
      this.#requireWhole()
      if (boot) await this.#stop({ uploads: false })
      const { state, generation } = this.#condition
      await this.settleFirst()
      const resumed = { state: 'standby', generation: state === 'stopped' ? generation + 1 : generation } as const
      if (!this.#changeAway(resumed, { dropsMemory: state === 'stopped' }))
        await link.callForStatus('host', { method: 'POST', path: '/release' })
      return this.goOn()
    })
  }

  /** A volume that the sandbox gives up must have got its content before the sandbox goes on without it. */
  async settleFirst(): Promise<void> {
    const { store, settings } = this.#parts
    if (store.record.settledVersion === store.record.version) return
    await settings.settle()
    await settings.deliver()
  }

  /** Wakes it, and sees to its services, of which a boot has none. */
  async goOn(): Promise<MachineStatus> {
    const { link, settings } = this.#parts
    const status = await link.wake()
    await settings.applyPlan()
    return status
  }

  /** For a draining host. One that is awake stays until another host has room for it. */
  evacuate(epoch: number): Promise<void> {
    const { store, link, moves } = this.#parts
    return this.inTurn(async () => {
      const status = await link.line.currentStatus()
      if (status?.epoch !== epoch || store.record.settings.ephemeral) return
      if (status.condition.state === 'lost') return moves.lose('its host was drained')
      const isAwake = status.condition.state === 'running'
      const preferredHostId = await moves.findRoom({ mayBeDraining: false })
      if (isAwake && preferredHostId === undefined) return
      // First, so that little is left to upload while it stands still.
      await link.line
        .call({ method: 'POST', path: '/capture', json: { part: 'whole' } }, Captured)
        .catch((error: unknown) => {
          // An earlier pass was cut off after the sandbox had begun to leave.
          if (!hasCode(error, 'moving')) throw error
        })
      await moves.vacate(epoch, 'drained', { preferredHostId: preferredHostId ?? null })
    })
  }

  /** For a host that wants the room. It has uploaded the sandbox, and refuses to let go of one that has woken. */
  async evict(epoch: number, reason: string): Promise<void> {
    if (this.#turns.length > 0) throw new ApiError('wrong_state', 'The sandbox is changing its state.')
    await this.inTurn(() => this.#parts.moves.vacate(epoch, reason))
  }
}
