import { EventEmitter } from 'node:events'
import { ApiError, hasCode, messageOf } from '../../protocol/errors.ts'
import type { MachineSettings, MachineStatus } from '../../protocol/host-api.ts'
import { Serial } from '../../protocol/serial.ts'
import { Backup } from '../archive/backup.ts'
import type { Link } from '../channel/link.ts'
import { StreamReset } from '../channel/stream.ts'
import { DriveRelay } from '../drives/relay.ts'
import { remove } from '../durable-files.ts'
import { Egress } from '../egress/egress.ts'
import { faultPoint } from '../fault-point.ts'
import type { Log } from '../log.ts'
import { wakeSeconds } from '../monitoring/counters.ts'
import { Ports } from '../ports/ports.ts'
import type { SnapshotStore } from '../snapshots/store.ts'
import type { Trace } from '../trace/trace.ts'
import type { Vmm } from '../vmm/vmm.ts'
import { Activity, type CallKind } from './activity.ts'
import { Checkpointer } from './checkpointer.ts'
import type { HostContext } from './context.ts'
import { Custody, requireFree } from './custody.ts'
import { Guest } from './guest.ts'
import { Logbook } from './logbook.ts'
import type { MachineRecord } from './records.ts'
import { Routine } from './routine.ts'
import { Traffic } from './traffic.ts'
import { Transitions } from './transitions.ts'
import { Workspace } from './workspace.ts'

const MAX_CALLS = 256
const MAX_QUEUED = 1024

/** One sandbox on this host. A single queue orders its changes of state, whoever asks for them. */
export class Machine {
  readonly activity = new Activity()
  /** Each open stream of output or of file events listens here. */
  readonly events = new EventEmitter<{ phase: [] }>().setMaxListeners(0)
  readonly egress: Egress
  readonly ports: Ports
  readonly backup: Backup
  readonly custody: Custody
  readonly checkpointer: Checkpointer
  /** How long it took to fetch, if it has not run since. */
  fetchedInMs: number | null = null
  /** 0 if it was here before this hostd. */
  arrivedAtMs = 0
  readonly #host: HostContext
  readonly #log: Log
  readonly #guest: Guest
  readonly #logbook: Logbook
  readonly #transitions: Transitions
  readonly #workspace: Workspace
  readonly #routine: Routine
  readonly #queue = new Serial()
  #wasSentToDisk = false
  #deleting: Promise<MachineStatus> | null = null

  constructor(host: HostContext, record: MachineRecord, store: SnapshotStore) {
    this.#host = host
    this.#log = host.log.child({ sandbox: record.id })
    this.#guest = new Guest(host, store, this.#log, {
      onEnded: () => this.#inBackground(() => this.#change(() => this.#transitions.recoverIfEnded())),
      onStream: (stream) => drives.accept(stream) || this.egress.accept(stream),
    })
    this.#logbook = new Logbook(host, this.#guest, record)
    this.#transitions = new Transitions(host, this.#guest, this.#logbook, this.#log)
    this.backup = new Backup(host, store, this.#logbook, this.#log)
    const change = <Result>(work: () => Result | Promise<Result>): Promise<Result> => this.#request(work)
    const inner = {
      guest: this.#guest,
      logbook: this.#logbook,
      transitions: this.#transitions,
      backup: this.backup,
      change,
    }
    this.#workspace = new Workspace(this.#guest.link, this.#logbook)
    this.custody = new Custody({ ...inner, workspace: this.#workspace, goOn: () => this.resumeIfInterrupted() })
    const { custody, activity, events } = this
    this.checkpointer = new Checkpointer({ ...inner, host, custody, activity, events, log: this.#log })
    this.#routine = new Routine({
      ...inner,
      host,
      custody,
      activity,
      events,
      log: this.#log,
      workspace: this.#workspace,
      checkpointer: this.checkpointer,
      queue: this.#queue,
      change: (work) => this.#change(work),
      inBackground: (work) => this.#inBackground(work),
      standBy: () => this.#standby('frozen', 'idle'),
      goOn: () => this.resumeIfInterrupted(),
    })
    const drives = new DriveRelay(
      host.worker,
      this.#log,
      () => this.record,
      () => this.beginCall('file'),
    )
    const traffic = new Traffic({
      activity: this.activity,
      isSettledAwake: () => this.record.phase === 'running' && this.#queue.length === 0 && !host.fence.reason,
      staysAsleep: () => this.#wasSentToDisk || host.fence.reason !== null,
      wake: (options) => this.wake(options),
    })
    const shared = { link: this.#guest.link, traffic, record: () => this.record }
    this.egress = new Egress({ ...shared, outside: host.outside, trace: this.trace, log: this.#log })
    this.ports = new Ports({ ...shared, beginCall: () => this.beginCall('preview') })
    this.#takeUpLease()
  }

  get trace(): Trace {
    return this.#logbook.trace
  }

  get record(): MachineRecord {
    return this.#logbook.record
  }

  get store(): SnapshotStore {
    return this.#guest.store
  }

  status(): MachineStatus {
    return this.#logbook.status(this.activity.awakeBecause(performance.now()))
  }

  configure(settings: MachineSettings): void {
    if (settings.version <= this.record.settings.version) return
    const isLeaseNew = settings.awakeUntilMs > Math.max(Date.now(), this.record.settings.awakeUntilMs)
    const isPolicyNew = settings.networkVersion !== this.record.settings.networkVersion
    this.#logbook.commit({ settings })
    this.#host.reservations.restore(this.record.id, settings.size)
    if (isPolicyNew) this.egress.review()
    this.ports.review()
    this.#takeUpLease()
    // It may have come late, after the sandbox had gone to sleep for want of it.
    if (isLeaseNew && this.record.stateReason === 'idle') this.#inBackground(() => this.wake())
  }

  #takeUpLease(): void {
    this.activity.leasedUntilMs = performance.now() + this.record.settings.awakeUntilMs - Date.now()
  }

  /** As it is once the changes that are under way have been made. */
  async isAwake(): Promise<boolean> {
    await this.#queue.drained()
    return this.record.phase === 'running'
  }

  /** Wakes the guest if need be, and keeps it awake until the result is disposed of. */
  async beginCall(kind: CallKind, options?: { isBrief: boolean }): Promise<Disposable & { link: Link }> {
    // Previews have a limit of their own, so that visitors cannot keep the owner out.
    if (kind !== 'preview' && this.activity.callCount - this.activity.countOf('preview') >= MAX_CALLS) {
      throw new ApiError('sandbox_busy', `The sandbox has ${MAX_CALLS} calls under way, which is its limit.`)
    }
    using undo = new DisposableStack()
    this.activity.begin(kind)
    undo.defer(() => this.activity.end(kind, performance.now()))
    await this.wake(options)
    return Object.assign(undo.move(), { link: this.#guest.link })
  }

  /** One that `isBrief` gives no reason to stay awake beyond a quiet second. The one that `isFirst` is its creation. */
  async wake({ isBrief = false, isFirst = false } = {}): Promise<void> {
    const startedMs = performance.now()
    this.#wasSentToDisk = false
    if (!isBrief || (this.record.phase !== 'running' && this.#queue.length === 0)) this.activity.isBrief = isBrief
    this.activity.touch(startedMs)
    if (this.record.phase === 'running' && this.#queue.length === 0) return this.#host.fence.requireLifted()
    await this.#request(() => this.#wake(startedMs, isFirst))
  }

  async standby(goal: 'frozen' | 'disk', reason: string): Promise<MachineStatus> {
    if (this.#workspace.isDue) await this.#workspace.commit()
    return this.#standby(goal, reason)
  }

  /** Calls that are under way are carried through the standby, and then wake the sandbox again. */
  async #standby(goal: 'frozen' | 'disk', reason: string): Promise<MachineStatus> {
    this.#wasSentToDisk = goal === 'disk'
    try {
      return await this.#request(async () => {
        requireFree(this.record)
        await this.#transitions.reach(goal, reason)
        if (goal === 'disk') this.checkpointer.noteSaved()
        return this.status()
      })
    } finally {
      if (this.activity.callCount > 0 && !this.#host.fence.reason) {
        this.wake().catch((error: unknown) => this.#guest.link.restart(new StreamReset(messageOf(error))))
      }
    }
  }

  /** Stops the guest while the host is fenced. If it was at work, `resumeIfInterrupted` continues it. */
  suspend(goal: 'frozen' | 'disk', reason: string): Promise<void> {
    return this.#change(async () => {
      const { phase } = this.record
      if (!this.#host.fence.reason || (phase !== 'running' && phase !== 'frozen')) return
      const reasons =
        phase === 'running' ? this.activity.awakeBecause(performance.now()).length : this.activity.callCount
      if (reasons > 0) this.#logbook.note({ interrupted: true })
      await this.#transitions.reach(goal, reason, { isAbrupt: reason === 'fenced' })
    })
  }

  resumeIfInterrupted(): void {
    const isDue = ({ interrupted, hold, isLeaving }: MachineRecord): boolean => interrupted && !hold && !isLeaving
    this.#inBackground(() => this.#change(() => (isDue(this.record) ? this.#wake(performance.now()) : undefined)))
  }

  /** For a sandbox that has just come to this host, and that may have been given a spare VM. */
  begin(spare: Vmm | null): void {
    this.arrivedAtMs = Date.now()
    if (spare) this.#guest.own(spare)
    this.#logbook.measureStorage()
    this.#logbook.note(spare ? { phase: 'frozen' } : {})
    this.activity.doubtWork(performance.now())
  }

  adopt(vmm: Vmm | null): Promise<void> {
    this.activity.doubtWork(performance.now())
    this.backup.schedule()
    return this.#change(() => this.#transitions.adopt(vmm))
  }

  noteHookRun(): void {
    this.#logbook.note({ awaitsHook: false })
  }

  delete(): Promise<MachineStatus> {
    // After a failure the next try starts afresh.
    return (this.#deleting ??= this.#delete().catch((error: unknown) => {
      this.#deleting = null
      throw error
    }))
  }

  #delete(): Promise<MachineStatus> {
    const gone = new ApiError('not_found', 'The sandbox was deleted during the call.')
    this.#guest.abandon(gone)
    const uploads = this.backup.close(gone)
    return this.#change(async () => {
      this.#logbook.note({ phase: 'deleted' })
      await faultPoint('delete.recorded')
      const status = this.status()
      this.#logbook.trace.close()
      this.#closeConnections()
      this.#guest.link.restart(gone)
      await Promise.all([this.#guest.release(), this.#guest.close(), uploads])
      await remove(this.store.folder)
      return status
    })
  }

  async close(): Promise<void> {
    await this.#queue.drained()
    this.#closeConnections()
    await Promise.all([this.#guest.close(), this.backup.close()])
    this.#logbook.close()
  }

  #closeConnections(): void {
    this.egress.close()
    this.ports.close()
  }

  /** A change that a caller asked for, of which only so many may wait. */
  async #request<Result>(change: () => Result | Promise<Result>): Promise<Result> {
    if (this.#queue.length < MAX_QUEUED) return this.#change(change)
    throw new ApiError('sandbox_busy', `${MAX_QUEUED} changes of state are waiting for this sandbox.`)
  }

  #change<Result>(change: () => Result | Promise<Result>): Promise<Result> {
    return this.#queue.add(async () => {
      try {
        return await change()
      } finally {
        this.#routine.settle()
      }
    })
  }

  /** For work that nobody waits for, whose failure must cost this sandbox alone. */
  #inBackground(work: () => unknown): void {
    Promise.try(work).catch((error: unknown) => {
      if (!hasCode(error, 'not_found', 'moving', 'wrong_state'))
        this.#log.error({ err: error }, 'background work failed')
    })
  }

  async #wake(startedMs: number, isFirst = false): Promise<void> {
    requireFree(this.record)
    const steps = await this.#transitions.reach('running', null)
    if (steps.length === 0) return this.#host.fence.requireLifted()
    const loaded = this.fetchedInMs === null ? 'disk' : 'archive'
    const from = steps.includes('boot') ? 'boot' : steps.includes('load') ? loaded : 'frozen'
    const ms = Math.round((performance.now() - startedMs + (this.fetchedInMs ?? 0)) * 100) / 100
    this.fetchedInMs = null
    await this.#transitions.prepare()
    this.#logbook.note({ lastWake: isFirst ? null : { from, ms, at: new Date().toISOString() } })
    if (isFirst) return
    wakeSeconds.observe({ from }, ms / 1000)
    this.#log.info({ from, ms }, 'woke')
  }
}
