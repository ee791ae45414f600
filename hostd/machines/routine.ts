import type { EventEmitter } from 'node:events'
import { hasCode } from '../../protocol/errors.ts'
import type { Serial } from '../../protocol/serial.ts'
import type { Backup } from '../archive/backup.ts'
import type { Log } from '../log.ts'
import type { Activity } from './activity.ts'
import type { Checkpointer } from './checkpointer.ts'
import type { HostContext } from './context.ts'
import type { Custody } from './custody.ts'
import type { Evictable } from './frozen-cache.ts'
import type { Guest } from './guest.ts'
import { GuestProbes } from './guest-probes.ts'
import type { Logbook } from './logbook.ts'
import type { MachineRecord } from './records.ts'
import type { Transitions } from './transitions.ts'
import type { Workspace } from './workspace.ts'

const TICK_MS = 250
const REPORT_EVERY_MS = 5000
/** A sandbox that is called again within this time has not been saved in vain. */
const SAVE_DELAY_MS = 1000
const SAVE_RETRY_MS = 30_000

interface Parts {
  host: HostContext
  guest: Guest
  logbook: Logbook
  transitions: Transitions
  custody: Custody
  checkpointer: Checkpointer
  backup: Backup
  workspace: Workspace
  activity: Activity
  events: EventEmitter<{ phase: [] }>
  log: Log
  queue: Pick<Serial, 'length' | 'drained'>
  /** Runs a change in its turn, however many callers are waiting. */
  change: (change: () => Promise<void>) => Promise<void>
  inBackground: (work: () => unknown) => void
  /** Freezes the sandbox because it is idle. */
  standBy: () => Promise<unknown>
  /** Continues a sandbox that was stopped in the middle of work. */
  goOn: () => void
}

/** What a sandbox does unasked: while it runs it reports and falls asleep, and while it is frozen it is saved. */
export class Routine implements Evictable {
  readonly #parts: Parts
  readonly #probes: GuestProbes
  /** The idle check while it runs, and the save behind it while it is frozen. */
  #timer: NodeJS.Timeout | undefined
  /** The phase and run that the timer and the frozen cache were last set for. */
  #settledAs = ''

  constructor(parts: Parts) {
    this.#parts = parts
    this.#probes = new GuestProbes(parts.guest.link, parts.activity, parts.logbook)
  }

  get #record(): MachineRecord {
    return this.#parts.logbook.record
  }

  /** After each change: brings the reservation, the timer and the frozen cache in line with the phase. */
  settle(): void {
    const { host, guest, checkpointer, backup, activity, events, inBackground } = this.#parts
    const { id, phase, run, vmm } = this.#record
    const { reservations, frozen, records } = host
    if (phase !== 'running') reservations.releaseAwake(id)
    const state = `${phase} ${phase === 'running' ? '' : run} ${vmm?.pid}`
    if (this.#settledAs === state) return
    this.#settledAs = state
    events.emit('phase')
    clearTimeout(this.#timer)
    frozen.remove(this)
    if (phase === 'running') {
      activity.touch(performance.now())
      checkpointer.noteRunning()
      this.#timer = setInterval(() => inBackground(() => this.#tick()), TICK_MS)
      // Begun at once and not waited for: after a power cut, this is what shows the snapshot to be stale.
      inBackground(() => records.flush())
      frozen.enforce()
    } else if (phase === 'frozen') {
      this.#saveAfter(SAVE_DELAY_MS)
      frozen.add(this, guest.vmm?.privateBytes() ?? 0)
    } else if (phase === 'cold' && backup.intervalMs !== null) {
      // What a VM wrote before it ended is in no snapshot yet.
      inBackground(() => checkpointer.capture())
    }
  }

  async #tick(): Promise<void> {
    const { guest, logbook, custody, checkpointer, backup, workspace, activity, queue, inBackground } = this.#parts
    if (queue.length > 0 || workspace.isCommitting) return
    inBackground(() => this.#probes.askIfDue())
    activity.observe(performance.now(), () => guest.vmm?.demandMs() ?? 0)
    const { settings, sinceMs } = this.#record
    if (Date.now() - sinceMs >= (settings.maxRunSeconds ?? Infinity) * 1000)
      await custody.hold({ hold: 'paused', reason: 'maxRunSeconds', upload: null }).then(() => backup.hurry())
    else if (activity.isIdle(performance.now(), settings.idleSeconds)) await this.#fallAsleep()
    else if (Date.now() - logbook.storedAtMs >= REPORT_EVERY_MS) this.#report()
    else await checkpointer.captureIfDue()
  }

  async #fallAsleep(): Promise<void> {
    const { workspace, activity, standBy } = this.#parts
    const { touches } = activity
    if (workspace.isDue) await workspace.commit()
    const isWanted = activity.touches !== touches || activity.leasedUntilMs > performance.now()
    // Another commit is for a standby, pause or stop that was asked for meanwhile, and needs the guest running.
    if (!isWanted && !workspace.isCommitting) await standBy()
  }

  #report(): void {
    if (this.#record.phase === 'deleted') return
    this.#parts.logbook.measureStorage()
    this.#parts.logbook.note()
  }

  #saveAfter(delayMs: number): void {
    const { host, inBackground, goOn } = this.#parts
    const state = this.#settledAs
    const save = async (): Promise<void> => {
      try {
        // One that a full disk kept from going on can do so now.
        if ((await this.#saveBehind()) && !host.fence.reason) goOn()
      } catch (error) {
        if (this.#settledAs === state) this.#saveAfter(SAVE_RETRY_MS)
        throw error
      }
    }
    this.#timer = setTimeout(() => inBackground(save), delayMs)
  }

  /** Resolves to false if the sandbox is no longer frozen. */
  async #saveBehind(): Promise<boolean> {
    const { host, guest, checkpointer, queue } = this.#parts
    // A transition that is under way may be about to continue or end the VM.
    await queue.drained()
    if (this.#record.phase !== 'frozen' || queue.length > 0) return false
    if (!(await guest.save(this.#record))) return false
    this.#report()
    host.frozen.update(this, guest.vmm?.privateBytes() ?? 0)
    checkpointer.noteSaved()
    return true
  }

  async evict(): Promise<void> {
    const { transitions, log, change } = this.#parts
    const { run } = this.#record
    try {
      if (!(await this.#saveBehind())) return
      await change(async () => {
        const { phase, stateReason } = this.#record
        if (phase === 'frozen' && this.#record.run === run) await transitions.reach('disk', stateReason)
      })
    } catch (error) {
      if (!hasCode(error, 'not_found')) log.error({ err: error }, 'a frozen VM could not be evicted')
    }
  }
}
