import fs from 'node:fs'
import path from 'node:path'
import { ApiError } from '../../protocol/errors.ts'
import { blobsOf, reshaped } from '../../protocol/snapshots.ts'
import type { Violation } from '../channel/frames.ts'
import { ask } from '../channel/guest-call.ts'
import { NoResult } from '../channel/guest-replies.ts'
import { Link } from '../channel/link.ts'
import type { Stream } from '../channel/stream.ts'
import { remove } from '../durable-files.ts'
import type { Log } from '../log.ts'
import { findDamaged, linkBlobs } from '../snapshots/blobs.ts'
import { bootGuest } from '../snapshots/boot.ts'
import { MAX_TURN_MS } from '../snapshots/restorer.ts'
import { foldDisks, Saver } from '../snapshots/saver.ts'
import type { SnapshotStore } from '../snapshots/store.ts'
import type { Vmm } from '../vmm/vmm.ts'
import type { HostContext } from './context.ts'
import { preparationOf } from './preparation.ts'
import type { MachineRecord } from './records.ts'

const PREPARE_TIMEOUT_MS = 120_000
const SUSPEND_MS = 250
const VIOLATIONS = { tolerated: 5, withinMs: 60_000 }

interface GuestListeners {
  onEnded: () => void
  onStream: (stream: Stream) => void
}

/** The effects behind a sandbox's lifecycle: its VM, when it has one, its channel and its snapshots. */
export class Guest {
  readonly link: Link
  readonly store: SnapshotStore
  readonly #host: HostContext
  readonly #log: Log
  readonly #onEnded: () => void
  readonly #saver: Saver
  readonly #closing = new AbortController()
  #vmm: Vmm | null = null
  #endReason: string | null = null
  #resume: (() => void) | null = null
  #staysFrozen = false
  #violationTimesMs: number[] = []
  #folding: Promise<void> | null = null

  constructor(host: HostContext, store: SnapshotStore, log: Log, { onEnded, onStream }: GuestListeners) {
    this.link = new Link((violation) => this.#onViolation(violation), onStream)
    this.#host = host
    this.store = store
    this.#log = log
    this.#onEnded = onEnded
    this.#saver = new Saver(store)
  }

  get vmm(): Vmm | null {
    return this.#vmm
  }

  /** Why the VM is of no more use, if that is so and it has not been released yet. */
  get endReason(): string | null {
    return this.#endReason
  }

  /** Why the last save of this VM had to compare all that it has written, or null. */
  get whyUntracked(): string | null {
    return this.#vmm && this.#saver.whyUntracked(this.#vmm)
  }

  #requireVmm(): Vmm {
    if (!this.#vmm) throw new Error('the sandbox has no VM')
    return this.#vmm
  }

  /** Takes charge of a paused VM. */
  own(vmm: Vmm): void {
    this.#vmm = vmm
    this.link.connect(vmm.channel)
    void vmm.ended.then((reason) => this.#vmm === vmm && this.condemn(reason))
    try {
      fs.writeFileSync(this.#pidFile, `${vmm.handle.pid}\n`)
    } catch (error) {
      // The file is for the operator alone.
      this.#log.warn({ err: error }, "the VMM's pid file could not be written")
    }
  }

  get #pidFile(): string {
    return path.join(this.store.folder, 'vmm.pid')
  }

  condemn(reason: string): void {
    this.#endReason ??= reason
    this.link.disconnect()
    this.#vmm?.channel.pause()
    this.#onEnded()
  }

  /** Replaces whatever of the snapshot is missing or damaged, so that nothing of that kind is ever run. */
  #heal({ id: sandboxId, epoch, projectId }: MachineRecord, manifest = this.store.manifest): Promise<void> {
    const borrower = { sandboxId, epoch, projectId, signal: this.#closing.signal }
    return this.#host.fetcher.gather(borrower, blobsOf(manifest), this.store.folder)
  }

  /** Whether the files that a frozen VM has open are as they were. */
  async isIntact(): Promise<boolean> {
    const { folder, manifest } = this.store
    const found = await findDamaged(folder, blobsOf({ ...manifest, memory: null }))
    // A save or a merge that has ended meanwhile removes the layers that it replaced.
    return found.length === 0 || (manifest !== this.store.manifest && this.isIntact())
  }

  async load(record: MachineRecord): Promise<void> {
    await this.store.undisturbed(() => this.#heal(record))
    const { restorer, folds } = this.#host
    await folds
      .prepare(record.projectId, this.store, this.#closing.signal, { isCopy: record.epoch === 1 && !record.isPrepared })
      .catch((error: unknown) => this.#noteUnfolded(error))
    this.#closing.signal.throwIfAborted()
    const failed = Promise.withResolvers<void>()
    await restorer.awaitTurn(Promise.race([this.link.untilAnswer(), failed.promise]))
    try {
      this.#closing.signal.throwIfAborted()
      this.own(await restorer.restore(record.projectId, this.store))
    } catch (error) {
      failed.resolve()
      throw error
    }
  }

  /** For a sandbox that has gone to disk: does in the background what will shorten its wake. */
  readyForWake({ projectId }: MachineRecord): void {
    const { restorer, folds, fence } = this.#host
    const { signal } = this.#closing
    if (fence.reason) return
    folds
      .update(projectId, this.store, signal)
      .then(() => (this.#vmm || signal.aborted ? undefined : restorer.expect(projectId, this.store)))
      .catch((error: unknown) => this.#noteUnfolded(error))
  }

  #noteUnfolded(error: unknown): void {
    if (!this.#closing.signal.aborted) this.#log.warn({ err: error }, 'memory could not be folded')
  }

  /** Keeps the disks alone. */
  async dropMemory(run: number): Promise<void> {
    await this.store.dropMemory(run)
    await this.#host.folds.release(this.store)
  }

  /** Boots the disks with today's kernel and agent, at today's sizes. */
  async boot(record: MachineRecord): Promise<void> {
    const { hypervisor, bootFiles } = this.#host
    const { kernel, initramfs } = bootFiles
    await this.dropMemory(record.run)
    await this.store.publish(0, async (old) => {
      linkBlobs([kernel, initramfs], bootFiles.folder, this.store.folder)
      const manifest = { ...reshaped(old, record.settings), kernel, initramfs, hardware: hypervisor.hardware }
      await this.#heal(record, manifest)
      return this.store.formatNewDisks(manifest)
    })
    this.own(await bootGuest(this.store, hypervisor, { signal: this.#closing.signal }))
    this.#fold()
  }

  /** User code stays stopped until this has succeeded. */
  async prepare(record: MachineRecord): Promise<void> {
    const ended = this.#requireVmm().ended.then((reason) =>
      Promise.reject(new ApiError('guest_error', `The guest ended: ${reason}.`)),
    )
    const preparation = preparationOf(record, this.store.manifest)
    await Promise.race([ask(this.link, { op: 'prepare', preparation }, NoResult, PREPARE_TIMEOUT_MS), ended])
    this.#staysFrozen = false
  }

  /** Resolves once no save needs the VM to stay paused. */
  interruptSave(): Promise<void> {
    return this.#saver.giveWay()
  }

  async thaw({ isPrepared, hold }: MachineRecord): Promise<void> {
    // One on hold is woken only to write out its files.
    this.#staysFrozen = !isPrepared || hold !== null
    await this.#requireVmm().run()
    this.#resume = () => this.link.control({ op: 'resume', unixMs: Date.now(), staysFrozen: this.#staysFrozen })
    this.#resume()
    // Any answer ends its turn, and the call that woke it may give none for long.
    if (this.#host.restorer.isCrowded) ask(this.link, { op: 'ping' }, NoResult, MAX_TURN_MS).catch(() => {})
    this.link.release()
  }

  /** Says whether the guest wrote out its files in time. */
  async sync(timeoutMs: number): Promise<boolean> {
    const vmm = this.#requireVmm()
    const synced = ask(this.link, { op: 'sync' }, NoResult, timeoutMs).then(
      () => true,
      (error: unknown) => {
        if (this.#vmm === vmm) this.#log.warn({ err: error }, 'the guest did not sync')
        return false
      },
    )
    return Promise.race([synced, vmm.ended.then(() => false)])
  }

  /** Says whether the guest synced. What it has not written by `syncMs` is in its memory alone. */
  async freeze(syncMs: number): Promise<boolean> {
    const vmm = this.#requireVmm()
    this.#resume = null
    this.link.control({ op: 'suspend' })
    // The answer shows that user code is stopped, as it must be in any snapshot. A guest that gives none is paused anyway.
    if (syncMs === 0) await ask(this.link, { op: 'ping' }, NoResult, SUSPEND_MS).catch(() => {})
    const isSynced = syncMs > 0 && (await this.sync(syncMs))
    this.link.hold()
    await vmm.pause()
    return isSynced
  }

  /** Resolves to false if a wake came first. */
  async save({ run, isSynced, isPrepared }: MachineRecord, onCut?: () => Promise<void>): Promise<boolean> {
    this.#closing.signal.throwIfAborted()
    const occasion = { run, isSynced, isPrepared, onCut }
    const saved = await this.#saver.save(this.#requireVmm(), occasion, () => this.link.settled())
    this.#closing.signal.throwIfAborted()
    if (saved) this.#fold()
    return saved
  }

  #fold(): void {
    const { signal } = this.#closing
    if (signal.aborted) return
    this.#folding ??= foldDisks(this.store, this.#host.hypervisor, signal)
      .catch((error: unknown) => {
        if (!signal.aborted) this.#log.error({ err: error }, 'disk layers could not be merged')
      })
      .finally(() => (this.#folding = null))
  }

  /** Ends the VM, if there is one. Streams wait for the next. */
  async release(): Promise<void> {
    const vmm = this.#vmm
    this.#vmm = this.#resume = this.#endReason = null
    this.link.disconnect()
    const killed = Promise.all([vmm?.kill(), remove(this.#pidFile)]).catch((error: unknown) => {
      // The process is signalled first. What failed is the tidying, which hostd's next start repeats.
      this.#log.error({ err: error }, 'a VMM was not cleared away')
    })
    await Promise.all([this.#saver.stop(), killed])
  }

  /** Fails whatever is under way, a boot or a save too, so that it does not hold up a delete. */
  abandon(reason: ApiError): void {
    this.#closing.abort(reason)
    this.link.restart(reason)
    void this.#saver.giveWay()
  }

  /** Ends the work that goes on behind a sandbox. */
  async close(): Promise<void> {
    this.#closing.abort()
    await Promise.all([this.#folding, this.#host.folds.release(this.store)])
  }

  /** The link starts afresh each time. A guest that keeps breaking it loses its VM. */
  #onViolation(violation: Violation): void {
    this.#log.warn({ violation: violation.message }, "the guest broke the channel's protocol")
    const nowMs = performance.now()
    this.#violationTimesMs = [...this.#violationTimesMs.filter((atMs) => nowMs - atMs < VIOLATIONS.withinMs), nowMs]
    if (this.#violationTimesMs.length <= VIOLATIONS.tolerated) return this.#resume?.()
    this.#violationTimesMs = []
    this.condemn("it kept breaking the channel's protocol")
  }
}
