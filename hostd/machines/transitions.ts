import { ApiError, hasCode, lost, messageOf } from '../../protocol/errors.ts'
import { canRestore } from '../../protocol/snapshots.ts'
import { StreamReset } from '../channel/stream.ts'
import type { Log } from '../log.ts'
import { vmCrashes } from '../monitoring/counters.ts'
import type { Vmm } from '../vmm/vmm.ts'
import type { HostContext } from './context.ts'
import type { Guest } from './guest.ts'
import type { Logbook } from './logbook.ts'
import { type Goal, NEXT_STEP, type Phase, PHASE_AFTER, phaseAfterEnd, type Step } from './lifecycle.ts'

/** No goal is more than two steps away, so this many means that the VM keeps ending. */
const MAX_STEPS = 8

/** What a guest has not written by then is in its saved memory, unless it is being stopped. */
const SYNC_MS = { standby: 10_000, stop: 120_000 }

/** Carries out the lifecycle's steps and records each. Its caller runs one method at a time. */
export class Transitions {
  readonly #host: HostContext
  readonly #guest: Guest
  readonly #logbook: Logbook
  readonly #log: Log

  constructor(host: HostContext, guest: Guest, logbook: Logbook, log: Log) {
    this.#host = host
    this.#guest = guest
    this.#logbook = logbook
    this.#log = log
  }

  /** Returns the steps that it took. A guest that must stop at once, or is about to be replaced, gets no time to sync. */
  async reach(goal: Goal, reason: string | null, { isAbrupt = false } = {}): Promise<Step[]> {
    const steps: Step[] = []
    for (;;) {
      await this.recoverIfEnded()
      let step = NEXT_STEP[this.#logbook.record.phase][goal]
      if (step === 'arrived') return steps
      if (step === 'refused') throw this.refusal()
      // Loading it again puts a good layer in the place of the damaged one that it has open.
      if (step === 'thaw' && steps.length === 0 && !(await this.#guest.isIntact())) step = 'unload'
      if (step === 'load' && this.#droppedIncompatibleMemory()) continue
      if (steps.push(step) > MAX_STEPS) throw new ApiError('guest_error', "The sandbox's VM ends as soon as it starts.")
      await (step === 'freeze' || step === 'unload'
        ? this.#stepDown(step, reason, isAbrupt)
        : this.#stepUp(step, reason))
    }
  }

  refusal(): ApiError {
    const { phase, recovery } = this.#logbook.record
    if (phase === 'deleted') return new ApiError('not_found', 'The sandbox was deleted.')
    return lost(recovery?.reason)
  }

  async #stepUp(step: 'load' | 'boot' | 'thaw', stateReason: string | null): Promise<void> {
    const { id, settings, run } = this.#logbook.record
    const change = { phase: PHASE_AFTER[step], stateReason }
    this.#host.fence.requireLifted()
    this.#host.reservations.admitWake(id, settings.size)
    if (step === 'thaw') {
      await this.#guest.interruptSave()
      this.#logbook.commit({ ...change, run: run + 1, interrupted: false, isSynced: false })
      await this.#orCondemn(this.#guest.thaw(this.#logbook.record))
    } else {
      await (step === 'load' ? this.#guest.load(this.#logbook.record) : this.#guest.boot(this.#logbook.record))
      this.#logbook.note({ ...change, hardware: this.#guest.store.manifest.hardware })
    }
  }

  async #stepDown(step: 'freeze' | 'unload', stateReason: string | null, isAbrupt = false): Promise<void> {
    let { isSynced } = this.#logbook.record
    if (step === 'freeze') {
      isSynced = await this.#freeze(isAbrupt)
    } else {
      await this.#guest.save(this.#logbook.record)
      await this.#guest.release()
      this.#logbook.measureStorage()
      if (!this.#logbook.record.isLeaving) this.#guest.readyForWake(this.#logbook.record)
    }
    this.#logbook.note({ phase: PHASE_AFTER[step], stateReason, isSynced })
    this.#log.info({ tier: PHASE_AFTER[step], reason: stateReason }, 'in standby')
  }

  async #freeze(isAbrupt: boolean): Promise<boolean> {
    const syncMs = isAbrupt ? 0 : SYNC_MS[this.#logbook.record.hold === 'stopped' ? 'stop' : 'standby']
    return (await this.#orCondemn(this.#guest.freeze(syncMs))) === true
  }

  /** A VM that failed to stop or continue is in no known state, so it is treated as ended. */
  #orCondemn<Result>(effect: Promise<Result>): Promise<Result | void> {
    return effect.catch((error: unknown) => this.#guest.condemn(messageOf(error)))
  }

  /** For a guest that runs. If it fails, the guest is stopped again, and the next wake tries afresh. */
  async prepare(): Promise<void> {
    if (this.#logbook.record.isPrepared) return
    try {
      await this.#guest.prepare(this.#logbook.record)
    } catch (error) {
      if (this.#guest.endReason === null && !hasCode(error, 'not_found')) await this.#stepDown('freeze', 'failed')
      throw error
    }
    this.#logbook.note({ isPrepared: true })
  }

  /** Saves a running VM, and continues it as soon as it can. The rest of the save is still under way. */
  async saveInPassing(): Promise<{ saving: Promise<unknown> }> {
    const isSynced = await this.#freeze(false)
    if (this.#guest.endReason !== null) {
      await this.recoverIfEnded()
      throw new ApiError('guest_error', "The sandbox's VM ended before it could be saved.")
    }
    const [cut, thawed] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()]
    const saving = this.#guest.save({ ...this.#logbook.record, isSynced }, () => {
      cut.resolve()
      return thawed.promise
    })
    // The caller gets its failure, once the VM runs again.
    await Promise.race([cut.promise, saving.catch(() => {})])
    try {
      if (this.#guest.endReason === null) await this.#stepUp('thaw', null)
    } catch (error) {
      this.#logbook.note({ phase: 'frozen', stateReason: 'fenced', isSynced, interrupted: true })
      throw error
    } finally {
      thawed.resolve()
    }
    return { saving }
  }

  /** Ends the VM, if there is one, and keeps the disks alone. */
  async discardMemory(): Promise<void> {
    await this.#guest.release()
    this.#logbook.note({ phase: 'cold', isPrepared: false, isSynced: true, interrupted: false, awaitsHook: false })
    await this.#guest.dropMemory(this.#logbook.record.run)
    this.#logbook.measureStorage()
  }

  /** At hostd's start, with the VM that outlived the last hostd, if there is one. It is already paused. */
  async adopt(vmm: Vmm | null): Promise<void> {
    const { phase } = this.#logbook.record
    if (!vmm) {
      if (phase === 'running' || phase === 'frozen') await this.#recover('its host restarted', true)
      return
    }
    this.#guest.own(vmm)
    this.#logbook.note(phase === 'running' ? { phase: 'frozen', stateReason: 'fenced', interrupted: true } : {})
    this.#log.info({ pid: vmm.handle.pid }, 'adopted')
  }

  async recoverIfEnded(): Promise<void> {
    const reason = this.#guest.endReason
    if (reason === null) return
    vmCrashes.inc()
    this.#log.warn({ reason, console: (await this.#guest.vmm?.readConsole())?.slice(-2000) }, 'the VM ended')
    // Reads the meter while the VMM's cgroup is still there.
    this.#logbook.note()
    await this.#recover(reason, false)
  }

  async #recover(cause: string, hostRestarted: boolean): Promise<void> {
    await this.#guest.release()
    const { run, settings, stateReason } = this.#logbook.record
    let saved: boolean
    try {
      saved = this.#guest.store.holdsRun(run)
    } catch (error) {
      this.#log.error({ err: error }, 'a snapshot cannot be read')
      return this.#loseMemory('lost', 'damaged', `${cause}, and its snapshot cannot be read`)
    }
    const phase = phaseAfterEnd({ saved, hostRestarted, onHostLoss: settings.onHostLoss })
    if (phase === 'disk') this.#logbook.note({ phase, stateReason: stateReason ?? 'crashed' })
    else this.#loseMemory(phase, 'crashed', cause)
  }

  /** The disk stays as it is; the next boot drops the old memory from the snapshot. */
  #loseMemory(phase: Phase, stateReason: string, cause: string): void {
    const reason = `its processes and memory were lost because ${cause}`
    const recovery = { at: new Date().toISOString(), rolledBackTo: null, reason }
    const generation = this.#logbook.record.generation + 1
    this.#logbook.note({
      phase,
      stateReason,
      generation,
      recovery,
      isPrepared: false,
      isSynced: true,
      interrupted: false,
    })
    this.#guest.link.restart(new StreamReset(reason))
  }

  #droppedIncompatibleMemory(): boolean {
    const { hardware } = this.#guest.store.manifest
    if (canRestore(this.#host.hypervisor.repertoire, hardware)) return false
    const cause = `they were saved with an accelerator (${hardware.accelerator}), QEMU build or device set that this host does not run`
    if (this.#logbook.record.settings.onIncompatible === 'fail') {
      const advice = 'Start the host as it was, or resume with boot to keep the files alone.'
      throw new ApiError('incompatible_snapshot', `The sandbox's processes cannot be restored: ${cause}. ${advice}`)
    }
    this.#loseMemory('cold', 'incompatible', cause)
    return true
  }
}
