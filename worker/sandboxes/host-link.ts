import type { z } from 'zod'
import { hasCode, lost, onHold } from '../../protocol/errors.ts'
import { MachineStatus } from '../../protocol/host-api.ts'
import { LAYER_IN_R2 } from '../../protocol/snapshots.ts'
import type { Env } from '../env.ts'
import type { HostRequest, HostRoute } from '../hosts/host-client.ts'
import type { HostLine } from './host-line.ts'
import type { Moves } from './moves.ts'
import type { RecordStore } from './record.ts'

const QUEUE_STEP_MS = 250
/** Reports of room may be out of date, so one call moves a sandbox only so often. */
const MAX_MOVES = 2

/** What a call needs: a host that has the sandbox, its guest as it is, or its guest once its hook has run. */
export type Reach = 'host' | 'hook' | 'guest'

interface Parts {
  env: Env
  store: RecordStore
  line: HostLine
  moves: Moves
  runHook: () => Promise<void>
}

/** A Sandbox object's calls to its sandbox, wherever that is or must be brought to. */
export class HostLink {
  readonly line: HostLine
  readonly #parts: Parts
  #hook: Promise<void> | null = null

  constructor(parts: Parts) {
    this.line = parts.line
    this.#parts = parts
  }

  /** For a caller who goes to the host by itself. Null if the sandbox must be woken here first. */
  get directRoute(): HostRoute | null {
    this.#requireFree()
    return this.line.isThere && !this.#parts.store.record.hook?.isDue ? this.line.route : null
  }

  #requireFree(): void {
    const { state, stateReason = null, recovery } = this.#parts.store.record.status?.condition ?? {}
    if (state === 'paused' || state === 'stopped') throw onHold(state, stateReason)
    if (state === 'lost') throw lost(recovery?.reason)
  }

  /** `send` makes one try on the line. It is repeated through a restart of the host, a move and a failover. */
  async attempt<Result>(reach: Reach, send: () => Promise<Result>): Promise<Result> {
    const { env, store, moves } = this.#parts
    let [queuedUntilMs, movesLeft] = [Infinity, MAX_MOVES]
    for (;;) {
      await this.#runHookIfDue(reach)
      let epoch: number | null = null
      try {
        if (reach !== 'host') this.#requireFree()
        await moves.bring()
        if (!this.line.isThere || (reach === 'guest' && store.record.hook?.isDue)) continue
        epoch = store.record.epoch
        return await this.line.persist(send)
      } catch (error) {
        if (epoch !== null && hasCode(error, 'moving')) await moves.vacate(epoch, 'moved')
        else if (epoch === null || reach === 'host' || !(await this.#mend(error, epoch, () => movesLeft-- > 0))) {
          queuedUntilMs = Math.min(queuedUntilMs, Date.now() + Number(env.QUEUE_SECONDS) * 1000)
          if (!hasCode(error, 'no_capacity') || Date.now() >= queuedUntilMs) throw error
          await scheduler.wait(QUEUE_STEP_MS)
        }
      }
    }
  }

  async #runHookIfDue(reach: Reach): Promise<void> {
    if (reach !== 'guest' || !this.#parts.store.record.hook?.isDue) return
    await (this.#hook ??= this.#parts.runHook().finally(() => (this.#hook = null)))
  }

  /** For a guest that cannot run on its host. Says whether it has been sent elsewhere, or back to R2's snapshot. */
  async #mend(error: unknown, epoch: number, mayMove: () => boolean): Promise<boolean> {
    const { store, moves } = this.#parts
    const { durable, settings } = store.record
    if (store.record.epoch !== epoch) return hasCode(error, 'no_capacity', 'incompatible_snapshot', 'snapshot_damaged')
    if (hasCode(error, 'snapshot_damaged')) {
      const mayFallBack = durable && !settings.ephemeral && settings.onHostLoss === 'rollback'
      if (!mayFallBack || error.message.includes(LAYER_IN_R2) || !mayMove()) return false
      await moves.fallBack(epoch)
      return true
    }
    if (!hasCode(error, 'no_capacity', 'incompatible_snapshot')) return false
    const preferredHostId = await moves.findRoom({ mayBeDraining: true })
    if (preferredHostId === undefined || !mayMove()) return false
    await moves.vacate(epoch, 'moved', { preferredHostId })
    return true
  }

  call<Schema extends z.ZodType>(reach: Reach, request: HostRequest, schema: Schema): Promise<z.infer<Schema>> {
    return this.attempt(reach, () => this.line.send(request, schema))
  }

  async callForStatus(reach: Reach, request: HostRequest): Promise<MachineStatus> {
    const status = await this.call(reach, request, MachineStatus)
    this.#parts.store.observe(status)
    return status
  }

  wake(): Promise<MachineStatus> {
    return this.callForStatus('guest', { method: 'POST', path: '/wake' })
  }
}
