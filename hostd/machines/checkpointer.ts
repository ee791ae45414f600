import { type EventEmitter, once } from 'node:events'
import { ApiError } from '../../protocol/errors.ts'
import type { Backup } from '../archive/backup.ts'
import type { Log } from '../log.ts'
import type { Activity } from './activity.ts'
import type { HostContext } from './context.ts'
import { type Custody, requirePresent } from './custody.ts'
import type { Guest } from './guest.ts'
import type { Logbook } from './logbook.ts'
import type { Transitions } from './transitions.ts'

/** Background checkpoints come seldom enough to stall a sandbox for one part in this many of its time. */
const TIME_PER_STALL = 100
const EARLY_SYNC_MS = 60_000

interface Parts {
  host: HostContext
  guest: Guest
  logbook: Logbook
  transitions: Transitions
  custody: Custody
  backup: Backup
  activity: Activity
  events: EventEmitter<{ phase: [] }>
  log: Log
  change: <Result>(change: () => Result | Promise<Result>) => Promise<Result>
}

/** Brings a sandbox's snapshot up to the present, and leaves the sandbox as it was. */
export class Checkpointer {
  readonly #parts: Parts
  /** Null while the snapshot holds everything. */
  #unsavedSinceMs: number | null = null
  #stallMs = 0
  #isBusy = false

  constructor(parts: Parts) {
    this.#parts = parts
  }

  noteRunning(): void {
    this.#unsavedSinceMs ??= performance.now()
  }

  /** For a save that was made in standby. */
  noteSaved(): void {
    this.#unsavedSinceMs = this.#parts.logbook.record.phase === 'running' ? performance.now() : null
    this.#parts.backup.schedule()
  }

  /** Call it now and then while the sandbox runs. */
  async captureIfDue(): Promise<void> {
    const { backup, host, logbook } = this.#parts
    if (backup.intervalMs === null || logbook.record.awaitsHook || this.#isBusy || this.#unsavedSinceMs === null) return
    if (performance.now() - this.#unsavedSinceMs < Math.max(backup.intervalMs, TIME_PER_STALL * this.#stallMs)) return
    this.#isBusy = true
    try {
      if (!host.reservations.isDiskShort() && !host.fence.reason) await this.capture()
    } finally {
      this.#isBusy = false
      this.#unsavedSinceMs &&= performance.now()
    }
  }

  /** With `needsDisks`, the disks are to be of use without the memory. */
  async capture({ needsDisks = false } = {}): Promise<void> {
    await this.#syncEarly()
    const { saving } = await this.#parts.change(() => this.#save(needsDisks))
    await saving
    this.noteSaved()
    if (needsDisks && !this.#parts.guest.store.manifest.isSynced)
      throw new ApiError('guest_error', 'The guest did not write out its files in time. Try again when it writes less.')
  }

  /** Most of the writing is done while user code still runs. On a full disk it would only put off the error. */
  async #syncEarly(): Promise<void> {
    const { guest, logbook, events, host } = this.#parts
    if (logbook.record.phase !== 'running' || !guest.vmm || host.reservations.isDiskShort()) return
    const done = new AbortController()
    // It fails only by that signal.
    const changed = once(events, 'phase', { signal: done.signal }).catch(() => {})
    await Promise.race([guest.sync(EARLY_SYNC_MS), changed])
    done.abort()
  }

  async #save(needsDisks: boolean): Promise<{ saving?: Promise<unknown> }> {
    const { guest, logbook, transitions, custody } = this.#parts
    requirePresent(logbook.record)
    await transitions.recoverIfEnded()
    if (logbook.record.phase === 'running') return this.#saveRunning()
    if (needsDisks) await custody.syncDisks(logbook.record.stateReason)
    const { record } = logbook
    if (record.phase === 'frozen') await guest.save(record)
    else if (record.phase === 'cold') await guest.dropMemory(record.run)
    else if (record.phase !== 'disk') throw transitions.refusal()
    return {}
  }

  async #saveRunning(): Promise<{ saving: Promise<unknown> }> {
    const { transitions, activity, guest, host, log } = this.#parts
    const startedMs = performance.now()
    const { saving } = await transitions.saveInPassing()
    this.#stallMs = performance.now() - startedMs
    activity.restartCpuWindow()
    log.info({ stallMs: Math.round(this.#stallMs * 10) / 10, whyUntracked: guest.whyUntracked }, 'checkpointed')
    // After a power cut, this is what shows the snapshot to be stale.
    return { saving: Promise.all([saving, host.records.flush()]) }
  }
}
