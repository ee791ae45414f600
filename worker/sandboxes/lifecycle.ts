import { ApiError, hasCode, lost, messageOf, onHold } from '../../protocol/errors.ts'
import type { MachineStatus } from '../../protocol/host-api.ts'
import { Captured, type MachineHold } from '../../protocol/host-archive.ts'
import type { Condition, Tier } from '../../protocol/sandboxes.ts'
import { Serial } from '../../protocol/serial.ts'
import { withoutMemory } from '../../protocol/snapshots.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import { log, type Outcome, unwrap } from '../http/outcome.ts'
import { requireUploads } from './durability.ts'
import type { HostLink } from './host-link.ts'
import type { Moves } from './moves.ts'
import { adrift } from './parting.ts'
import { conditionOf, type RecordStore } from './record.ts'
import type { Settings } from './settings.ts'
import { isResumeDue, isTimedOut, MIN_RESUMED_SECONDS, startClock } from './timeout.ts'

interface Parts {
  env: Env
  store: RecordStore
  link: HostLink
  moves: Moves
  settings: Settings
  announce: () => Promise<void>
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
    return this.inTurn(() => this.#pause(reason).then(this.#parts.announce))
  }

  async #pause(reason: string): Promise<void> {
    this.#requireWhole()
    const { state, stateReason } = this.#condition
    if (state === 'stopped') throw onHold(state, stateReason)
    if (!this.#changeAway(state === 'paused' ? {} : { state: 'paused', stateReason: reason }))
      await this.hold('paused', reason)
  }

  /** The ledger is asked again, since the cap may have been raised while this waited its turn. */
  pauseAtCap(): Promise<void> {
    const { store, announce } = this.#parts
    return this.inTurn(async () => {
      const funds = await this.#funds()
      const { state } = this.#condition
      if (!funds.ok && funds.code !== 'spend_cap_reached') unwrap(funds)
      if (!funds.ok && (state === 'running' || state === 'standby')) await this.#pause('spendCap').then(announce)
      store.update({ isPauseDue: false })
    })
  }

  /** For all that would let a sandbox run again. */
  async requireFunds(): Promise<void> {
    unwrap(await this.#funds())
  }

  #funds(): Promise<Outcome<void>> {
    const { env, store } = this.#parts
    const { id, projectId, settings } = store.record
    return ledgerOf({ env, projectId }).requireFunds({ id, monthlySpendCapUsd: settings.monthlySpendCapUsd })
  }

  /** In turn, since a pause or a resume that is under way saves the sandbox from it. */
  timeOut(remove: () => Promise<void>): Promise<void> {
    const { store, announce } = this.#parts
    return this.inTurn(async () => {
      if (!isTimedOut(store.record)) return
      const action = store.record.settings.timeout?.action
      if (action === 'delete') return remove()
      await (action === 'pause' ? this.#pause('timeout') : this.#stop({ uploads: true, reason: 'timeout' }))
      await announce()
    })
  }

  /** For work, in turn, that may let the sandbox run again. Its timeout then starts afresh, when the work is done. */
  async renewingTimeout<Result>(work: () => Promise<Result>, atLeastSeconds?: number): Promise<Result> {
    const { store, announce } = this.#parts
    const before = this.#condition
    const isRenewed = ['paused', 'stopped', 'lost'].includes(before.state)
    const renew = (): unknown => isRenewed && store.update(startClock(store.record.settings.timeout, atLeastSeconds))
    // Before it too, or a Worker that died in between would find the sandbox overdue.
    renew()
    const result = await work().catch(async (error: unknown) => {
      if (isRenewed) await this.#holdAgain(before)
      throw error
    })
    renew()
    await announce()
    return result
  }

  /** One that could not be woken must not time out, and so be deleted, without ever having run. */
  async #holdAgain({ state, stateReason }: Condition): Promise<void> {
    const { store, announce } = this.#parts
    if (!store.recordIfAny?.settings.timeout || this.#condition.state === 'running') return
    store.update({ timeoutAtMs: null })
    if (this.#condition.state !== 'standby' || state === 'lost') return
    const reason = stateReason ?? 'requested'
    await (state === 'paused' ? this.#pause(reason) : this.#stop({ uploads: false, reason })).then(
      announce,
      (error: unknown) =>
        log('info', 'a sandbox that did not resume is left in standby', {
          sandbox: store.recordIfAny?.id,
          problem: messageOf(error),
        }),
    )
  }

  /** On its host. Unless it is ephemeral, it is durable by the end. */
  async hold(hold: MachineHold['hold'], reason: string, { uploads = true } = {}): Promise<void> {
    const { store, link } = this.#parts
    const json: MachineHold = { hold, reason, upload: uploads && !store.record.settings.ephemeral ? 'whole' : null }
    store.observe((await link.call('host', { method: 'POST', path: '/hold', json }, Captured)).status)
    store.update({ isWakeDue: false, ...(hold === 'stopped' && { hook: null }) })
  }

  stop(): Promise<void> {
    return this.inTurn(() => this.#stop({ uploads: true }).then(this.#parts.announce))
  }

  /** One in R2 alone is brought to a host only if its last writes are in its memory. */
  async #stop({ uploads, reason: stateReason = 'requested' }: { uploads: boolean; reason?: string }): Promise<void> {
    const { store } = this.#parts
    const stopped = { state: 'stopped', stateReason } as const
    this.#requireWhole()
    if (store.record.durable?.isSynced && this.#changeAway(stopped, { dropsMemory: true })) return
    await this.hold('stopped', stateReason, { uploads }).catch((error: unknown) => {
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
    return this.inTurn(async () => {
      this.#requireWhole()
      await this.requireFunds()
      if (boot) await this.#stop({ uploads: false })
      return this.renewingTimeout(() => this.#release())
    })
  }

  /** For a call that needs the guest. It waits for a timeout that is pausing the sandbox, and then undoes that. */
  async resumeIfAutomatic(): Promise<void> {
    const { store } = this.#parts
    // A pause that is under way does not show its reason yet.
    const isInDoubt = this.#condition.state === 'paused' && store.record.settings.timeout?.autoResume
    if (!isInDoubt && !isResumeDue(store.record)) return
    await this.inTurn(async () => {
      if (isTimedOut(store.record)) store.update(startClock(store.record.settings.timeout, MIN_RESUMED_SECONDS))
      if (!isResumeDue(store.record)) return
      await this.requireFunds()
      await this.renewingTimeout(() => this.#release(), MIN_RESUMED_SECONDS)
    })
  }

  async #release(): Promise<MachineStatus> {
    const { state, generation } = this.#condition
    await this.settleFirst()
    const resumed = { state: 'standby', generation: state === 'stopped' ? generation + 1 : generation } as const
    if (!this.#changeAway(resumed, { dropsMemory: state === 'stopped' }))
      await this.#parts.link.callForStatus('host', { method: 'POST', path: '/release' })
    return this.goOn()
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
