import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { ApiError } from '../../protocol/errors.ts'
import type { Violation } from '../channel/frames.ts'
import { ask } from '../channel/guest-call.ts'
import { NoResult } from '../channel/guest-replies.ts'
import { Link } from '../channel/link.ts'
import type { Stream } from '../channel/stream.ts'
import { remove } from '../durable-files.ts'
import type { Log } from '../log.ts'
import { linkBlobs } from '../snapshots/blobs.ts'
import { bootGuest } from '../snapshots/boot.ts'
import { restoreGuest } from '../snapshots/restore.ts'
import { foldDisk, Saver } from '../snapshots/saver.ts'
import type { SnapshotStore } from '../snapshots/store.ts'
import type { Vmm } from '../vmm/vmm.ts'
import type { HostContext } from './context.ts'
import type { MachineRecord } from './records.ts'

/** A guest that has not synced by then is frozen anyway: what it has not written is in its saved memory. */
const SYNC_TIMEOUT_MS = 10_000
const PING_TIMEOUT_MS = 120_000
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

  async load(projectId: string): Promise<void> {
    this.own(await restoreGuest(this.store, projectId, this.#host.bases, this.#host.parking))
  }

  /** Boots the disk with today's kernel and agent. */
  async boot(): Promise<void> {
    const { hypervisor, bootFiles } = this.#host
    const { kernel, initramfs } = bootFiles
    await this.store.dropMemory((manifest) => {
      linkBlobs([kernel, initramfs], bootFiles.folder, this.store.folder)
      return { ...manifest, kernel, initramfs, hardware: hypervisor.hardware }
    })
    this.own(await bootGuest(this.store, hypervisor, { signal: this.#closing.signal }))
    this.#fold()
  }

  /** Resolves once the agent has dealt with all that was sent before. */
  async ping(): Promise<void> {
    const ended = this.#requireVmm().ended.then((reason) =>
      Promise.reject(new ApiError('guest_error', `The guest ended: ${reason}.`)),
    )
    await Promise.race([ask(this.link, { op: 'ping' }, NoResult, PING_TIMEOUT_MS), ended])
  }

  /** Resolves once no save needs the VM to stay paused. */
  interruptSave(): Promise<void> {
    return this.#saver.giveWay()
  }

  async thaw({ id, machineId, identified, authority }: MachineRecord): Promise<void> {
    const identity = identified
      ? undefined
      : { hostname: id, machineId, authority, entropy: randomBytes(32).toString('base64') }
    await this.#requireVmm().run()
    this.#resume = () => this.link.control({ op: 'resume', unixMs: Date.now(), identity })
    this.#resume()
    this.link.release()
  }

  /** A guest that is fenced gets no time to sync. */
  async freeze({ sync }: { sync: boolean }): Promise<void> {
    const vmm = this.#requireVmm()
    this.#resume = null
    if (sync) {
      this.link.control({ op: 'suspend' })
      const synced = ask(this.link, { op: 'sync' }, NoResult, SYNC_TIMEOUT_MS).catch((error: unknown) => {
        if (this.#vmm === vmm) this.#log.warn({ err: error }, 'the guest did not sync before standby')
      })
      await Promise.race([synced, vmm.ended])
    }
    this.link.hold()
    await vmm.pause()
  }

  /** Resolves to false if a wake came first. */
  async save(run: number): Promise<boolean> {
    this.#closing.signal.throwIfAborted()
    const saved = await this.#saver.save(this.#requireVmm(), run, () => this.link.settled())
    this.#closing.signal.throwIfAborted()
    if (saved) this.#fold()
    return saved
  }

  #fold(): void {
    const { signal } = this.#closing
    if (signal.aborted) return
    this.#folding ??= foldDisk(this.store, this.#host.hypervisor, signal)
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
    await this.#folding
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
