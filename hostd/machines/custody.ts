import { ApiError, hasCode, onHold } from '../../protocol/errors.ts'
import type { Captured, Left, MachineHold, MachineLeave, Part } from '../../protocol/host-archive.ts'
import { Serial } from '../../protocol/serial.ts'
import type { Manifest } from '../../protocol/snapshots.ts'
import type { Backup } from '../archive/backup.ts'
import type { Link } from '../channel/link.ts'
import { StreamReset } from '../channel/stream.ts'
import { faultPoint } from '../fault-point.ts'
import type { Guest } from './guest.ts'
import type { Logbook } from './logbook.ts'
import type { MachineRecord } from './records.ts'
import type { Transitions } from './transitions.ts'
import type { Workspace } from './workspace.ts'

/** These move only a sandbox that is asleep. */
const EVICTIONS = ['unused', 'diskFull']

export function requirePresent({ isLeaving }: MachineRecord): void {
  if (isLeaving) throw new ApiError('moving', 'The sandbox is leaving its host. Try again.')
}

export function requireFree(record: MachineRecord): void {
  requirePresent(record)
  if (record.hold) throw onHold(record.hold, record.stateReason)
}

interface Parts {
  guest: Pick<Guest, 'dropMemory'> & { link: Pick<Link, 'restart'> }
  logbook: Pick<Logbook, 'record' | 'status' | 'note' | 'commit'>
  transitions: Pick<Transitions, 'reach' | 'discardMemory' | 'refusal'>
  backup: Pick<Backup, 'flush' | 'schedule'>
  workspace: Pick<Workspace, 'isDue' | 'commit'>
  /** Runs a change in its turn. */
  change: <Result>(change: () => Result | Promise<Result>) => Promise<Result>
  /** Continues a sandbox that was stopped in the middle of work. */
  goOn: () => void
}

/** The changes that keep a sandbox from running for longer than standby does: pausing, stopping and leaving. */
export class Custody {
  readonly #parts: Parts
  readonly #departures = new Serial()

  constructor(parts: Parts) {
    this.#parts = parts
  }

  get #record(): MachineRecord {
    return this.#parts.logbook.record
  }

  async #captured(part: Part | null): Promise<Captured> {
    const manifest: Manifest | null = part && (await this.#parts.backup.flush(part))
    return { manifest, status: this.#parts.logbook.status([]) }
  }

  #requireWhole(): void {
    requirePresent(this.#record)
    if (['lost', 'deleted'].includes(this.#record.phase)) throw this.#parts.transitions.refusal()
  }

  async hold({ hold, reason, upload }: MachineHold): Promise<Captured> {
    const { change, logbook, guest, backup, workspace, goOn } = this.#parts
    if (workspace.isDue) await workspace.commit()
    await change(async () => {
      this.#requireWhole()
      const before = this.#record
      if (before.hold === 'stopped' && hold === 'paused') throw onHold(before.hold, before.stateReason)
      const stateReason = before.hold === hold ? before.stateReason : reason
      // A limit holds even on a full disk. The VM then stays frozen until it can be saved.
      const isForced = reason === 'maxRunSeconds'
      if (isForced) logbook.note({ hold })
      else logbook.commit({ hold })
      try {
        await (hold === 'paused' ? this.#saveAndEnd(stateReason) : this.#stop(stateReason))
      } catch (error) {
        if (isForced && this.#record.phase === 'frozen')
          return guest.link.restart(new StreamReset('the sandbox was paused'))
        // One that has lost its memory on the way stays stopped, so that resuming it raises its generation.
        if (hold === 'paused' || this.#record.phase !== 'cold')
          logbook.note({ hold: before.hold, interrupted: before.phase === 'running' })
        goOn()
        throw error
      }
      logbook.note({ stateReason, interrupted: false })
      guest.link.restart(new StreamReset(`the sandbox was ${hold}`))
    })
    return this.#captured(upload).finally(() => backup.schedule())
  }

  /** It is left asleep. */
  release(): Promise<void> {
    const { change, logbook } = this.#parts
    return change(async () => {
      this.#requireWhole()
      const { hold, generation, stateReason } = this.#record
      if (hold === 'stopped') await this.#stop(stateReason)
      if (hold) logbook.commit({ hold: null, generation: hold === 'stopped' ? generation + 1 : generation })
    })
  }

  async #saveAndEnd(reason: string | null): Promise<void> {
    const { transitions, guest } = this.#parts
    await transitions.reach('disk', reason)
    if (this.#record.phase === 'cold') await guest.dropMemory(this.#record.run)
  }

  /** A sleeping guest whose last writes are in its memory alone is woken to write them out. */
  async syncDisks(reason: string | null): Promise<void> {
    const { transitions } = this.#parts
    if (!this.#record.isSynced) await transitions.reach('running', null)
    if (this.#record.phase === 'running') await transitions.reach('frozen', reason)
  }

  async #stop(reason: string | null): Promise<void> {
    const { transitions, logbook } = this.#parts
    await this.syncDisks(reason).catch((error: unknown) => {
      if (!hasCode(error, 'incompatible_snapshot', 'snapshot_damaged')) throw error
    })
    if (!this.#record.isSynced) {
      const cause = 'its guest could not write out its files before it was stopped, so its last writes may be lost'
      logbook.note({ recovery: { at: new Date().toISOString(), rolledBackTo: null, reason: cause } })
    }
    await transitions.discardMemory()
  }

  /** Once this has succeeded the sandbox does not run here again, unless it is told to `stay`. */
  leave({ keep, reason }: MachineLeave): Promise<Left> {
    const { change, logbook, guest, transitions, workspace } = this.#parts
    const stop = async (): Promise<void> => {
      const { phase, hold, stateReason, interrupted } = this.#record
      if (phase === 'running' && EVICTIONS.includes(reason)) throw new ApiError('wrong_state', 'The sandbox has woken.')
      // Noted and not committed, since a full disk is one reason to leave.
      logbook.note({ isLeaving: true, interrupted: interrupted || phase === 'running' })
      if (keep) await this.#saveAndEnd(hold ? stateReason : reason)
      else if (phase === 'running') await transitions.reach('frozen', reason, { isAbrupt: true })
      guest.link.restart(new StreamReset('the sandbox is leaving its host'))
    }
    return this.#departures.add(async () => {
      try {
        if (reason === 'requested' && workspace.isDue) await workspace.commit()
        await change(stop)
        await faultPoint('leave.frozen')
        const captured = await this.#captured(keep ? 'whole' : null)
        await faultPoint('leave.uploaded')
        return { ...captured, wasRunning: this.#record.interrupted }
      } catch (error) {
        this.#stay()
        throw error
      }
    })
  }

  stay(): Promise<void> {
    return this.#departures.add(() => this.#stay())
  }

  #stay(): void {
    if (!this.#record.isLeaving || this.#record.phase === 'deleted') return
    this.#parts.logbook.note({ isLeaving: false })
    // It may have been saved on its way out, and if it stays asleep nothing else would upload that.
    this.#parts.backup.schedule()
    this.#parts.goOn()
  }
}
