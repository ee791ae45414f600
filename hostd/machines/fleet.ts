import fs from 'node:fs'
import path from 'node:path'
import { ApiError, hasCode, messageOf } from '../../protocol/errors.ts'
import type { CreateMachine, MachineStatus, Stay } from '../../protocol/host-api.ts'
import { SIGNATURE_WINDOW_MS } from '../../protocol/signing.ts'
import { Slots } from '../../protocol/slots.ts'
import type { Blob } from '../../protocol/snapshots.ts'
import { within } from '../../protocol/within.ts'
import { flush, remove, removeScratch, scratch } from '../durable-files.ts'
import { faultPoint } from '../fault-point.ts'
import { blobPath } from '../snapshots/blobs.ts'
import { SnapshotStore } from '../snapshots/store.ts'
import { furnish, newRecord } from './arrival.ts'
import type { HostContext } from './context.ts'
import { NO_LEASE } from './fence.ts'
import { Machine } from './machine.ts'

const SAVES_AT_ONCE = 4
const LAST_UPLOADS_MS = 120_000

interface Work<Result> {
  epoch: number
  done: Promise<Result>
}

function deleted(): ApiError {
  return new ApiError('not_found', 'The sandbox was deleted.')
}

/** All the sandboxes of this host. */
export class Fleet {
  readonly #host: HostContext
  readonly #machines = new Map<string, Machine>()
  readonly #adding = new Map<string, Work<void> & { abort: AbortController }>()
  /** Kept for as long as a create that was overtaken by its delete could still arrive. */
  readonly #deleted = new Map<string, Work<MachineStatus | null>>()

  constructor(host: HostContext) {
    this.#host = host
    host.fetcher.neighbours = (projectId, blob) => this.#foldersWith(projectId, blob)
  }

  get machines(): Machine[] {
    return [...this.#machines.values()]
  }

  #folderOf(id: string): string {
    return path.join(this.#host.sandboxesFolder, id)
  }

  /** Newest first, since a fork's siblings are. */
  *#foldersWith(projectId: string, blob: Blob): Generator<string> {
    yield* this.#host.bases.foldersOf(blob)
    for (const { record, store } of this.machines.toReversed())
      if (record.projectId === projectId && fs.existsSync(blobPath(store.folder, blob))) yield store.folder
  }

  /** Starting is recovery: it adopts the VMs that outlived the last hostd, and removes what is nobody's. */
  async recover(): Promise<void> {
    const { records, hypervisor, reservations, sandboxesFolder, log } = this.#host
    const found = await Promise.all(
      records.machines().map(async (record) => {
        const adopting = record.vmm && hypervisor.adopt(record.vmm)
        const vmm = await adopting?.catch((error: unknown) =>
          log.error({ err: error, sandbox: record.id }, 'adoption failed'),
        )
        return { record, vmm: vmm ?? null }
      }),
    )
    await hypervisor.removeAllBut(found.flatMap(({ vmm }) => vmm?.handle ?? []))
    for (const { record, vmm } of found) {
      const machine = new Machine(this.#host, record, new SnapshotStore(this.#folderOf(record.id)))
      this.#machines.set(record.id, machine)
      reservations.restore(record.id, record.settings.size)
      // One sandbox's damaged folder must not keep the others from starting.
      await removeScratch(machine.store.folder).catch((error: unknown) =>
        log.error({ err: error, sandbox: record.id }, 'a folder is damaged'),
      )
      await machine.adopt(vmm)
    }
    for (const name of fs.readdirSync(sandboxesFolder))
      if (!this.#machines.has(name)) await remove(this.#folderOf(name))
  }

  inventory(): Stay[] {
    return this.machines.map(({ record }) => ({ id: record.id, epoch: record.epoch }))
  }

  /** The Worker takes `not_found` for a loss, so a host that may have been replaced does not say it. */
  get(id: string, epoch: number): Machine {
    const machine = this.#machines.get(id)
    if (machine?.record.epoch === epoch) return machine
    this.#host.fence.requireLifted()
    if (!machine || machine.record.epoch < epoch) throw new ApiError('not_found', 'The sandbox is not on its host.')
    throw new ApiError(
      'stale_epoch',
      `The request is for epoch ${epoch}, and this host has epoch ${machine.record.epoch}.`,
    )
  }

  /** May be repeated. A new sandbox's guest has answered by the end. After a failure the Worker deletes what there is. */
  async create(id: string, epoch: number, request: CreateMachine): Promise<MachineStatus> {
    while ((this.#machines.get(id)?.record.epoch ?? 0) < epoch) {
      if ((this.#deleted.get(id)?.epoch ?? 0) >= epoch) throw deleted()
      const known = this.#adding.get(id)
      if (!known) await this.#add({ id, epoch }, request)
      else await (known.epoch < epoch ? this.#cancelAdding(id) : known.done)
    }
    const machine = this.get(id, epoch)
    machine.configure(request.settings)
    if (!request.status) await machine.wake({ isFirst: true })
    return machine.status()
  }

  #add(stay: Stay, request: CreateMachine): Promise<void> {
    const abort = new AbortController()
    const done = this.#takeIn(stay, request, abort.signal).finally(() => this.#adding.delete(stay.id))
    this.#adding.set(stay.id, { epoch: stay.epoch, done, abort })
    return done
  }

  async #cancelAdding(id: string): Promise<void> {
    const adding = this.#adding.get(id)
    adding?.abort.abort(deleted())
    // It has cleaned up after itself, and its own caller has the error.
    await adding?.done.catch(() => {})
  }

  async #takeIn(stay: Stay, request: CreateMachine, signal: AbortSignal): Promise<void> {
    const { reservations, sandboxesFolder, spares, fence, log } = this.#host
    const { id } = stay
    const startedMs = performance.now()
    // Under a name of its own, since an earlier stay of the sandbox may still be here.
    const reservation = `${id} ${stay.epoch}`
    fence.requireLifted()
    reservations.admitNew(reservation, request.settings.size, { wakes: !request.status })
    using reserved = new DisposableStack()
    reserved.defer(() => reservations.release(reservation))
    await using draft = scratch(sandboxesFolder)
    const spare = await spares.take(request, draft.path)
    await using unowned = new AsyncDisposableStack()
    if (spare) unowned.defer(() => spare.kill())
    const manifest = await furnish(this.#host, stay, request, draft.path, signal)
    await this.#remove(id, stay.epoch - 1)
    signal.throwIfAborted()
    fs.renameSync(draft.path, this.#folderOf(id))
    const machine = new Machine(this.#host, newRecord(stay, request, manifest), new SnapshotStore(this.#folderOf(id)))
    this.#machines.set(id, machine)
    reserved.dispose()
    reservations.restore(id, request.settings.size)
    if (request.status) machine.fetchedInMs = performance.now() - startedMs
    else reservations.admitWake(id, request.settings.size)
    machine.begin(spare)
    unowned.move()
    await flush(sandboxesFolder)
    await faultPoint('arrive.recorded')
    log.info({ sandbox: id, epoch: stay.epoch, ...request.settings.size }, request.status ? 'arrived' : 'created')
  }

  /** Ends the sandbox's stays up to this epoch. Returns the last status, or null if it was not here. */
  delete(id: string, epoch: number): Promise<MachineStatus | null> {
    const known = this.#deleted.get(id)
    if (known && known.epoch >= epoch) return known.done
    const isAdding = (this.#adding.get(id)?.epoch ?? Infinity) <= epoch
    const work = {
      epoch,
      done: Promise.resolve(isAdding && this.#cancelAdding(id)).then(() => this.#remove(id, epoch)),
    }
    const forget = (): unknown => this.#deleted.get(id) === work && this.#deleted.delete(id)
    this.#deleted.set(id, work)
    // After a failure the caller gets the error, and its next try starts afresh.
    work.done.then(() => setTimeout(forget, 2 * SIGNATURE_WINDOW_MS).unref(), forget)
    return work.done
  }

  async #remove(id: string, epoch: number): Promise<MachineStatus | null> {
    const machine = this.#machines.get(id)
    if (!machine || machine.record.epoch > epoch) return null
    const status = await machine.delete()
    if (this.#machines.get(id) !== machine) return status
    this.#machines.delete(id)
    this.#host.reservations.release(id)
    this.#host.log.info({ sandbox: id, epoch: machine.record.epoch }, 'deleted')
    return status
  }

  /** Stops every guest, and lets none wake, until `liftFence`. */
  async fence(): Promise<void> {
    this.#host.fence.raise(NO_LEASE)
    await Promise.all(this.machines.map((machine) => this.#suspend(machine, 'frozen', 'fenced')))
  }

  liftFence(forMs: number): void {
    const wasRaised = this.#host.fence.reason !== null
    this.#host.fence.lift(forMs)
    if (wasRaised) for (const machine of this.#machines.values()) machine.resumeIfInterrupted()
  }

  /** Saves every sandbox and ends its VM. Resolves to false if one had to be left frozen. */
  async shutDown({ uploads }: { uploads: boolean }): Promise<boolean> {
    this.#host.fence.raise('is shutting down')
    await Promise.all(this.#adding.keys().map((id) => this.#cancelAdding(id)))
    await this.#deletions()
    const { machines } = this
    await Promise.all(machines.map((machine) => this.#suspend(machine, 'frozen', 'shutdown')))
    const slots = new Slots(SAVES_AT_ONCE)
    const inTurn = (work: (machine: Machine) => Promise<void>): Promise<unknown> =>
      Promise.all(machines.map((machine) => slots.use(() => work(machine))))
    await inTurn((machine) => this.#suspend(machine, 'disk', machine.record.stateReason ?? 'shutdown'))
    if (uploads)
      await within(
        LAST_UPLOADS_MS,
        inTurn((machine) => this.#upload(machine)),
      )
    await Promise.all(machines.map((machine) => machine.close()))
    // A lease that was being renewed may have brought a delete, which cuts that sandbox's save short.
    await this.#deletions()
    return this.#machines.values().every(({ record }) => record.vmm === null)
  }

  #deletions(): Promise<unknown> {
    return Promise.allSettled(this.#deleted.values().map(({ done }) => done))
  }

  async #upload({ backup, record }: Machine): Promise<void> {
    if (backup.intervalMs === null || record.phase !== 'disk') return
    await backup.flush('whole').catch((error: unknown) => {
      this.#host.log.warn({ problem: messageOf(error), sandbox: record.id }, 'a snapshot was not uploaded')
    })
  }

  async #suspend(machine: Machine, goal: 'frozen' | 'disk', reason: string): Promise<void> {
    await machine.suspend(goal, reason).catch((error: unknown) => {
      if (hasCode(error, 'not_found')) return
      this.#host.log.error({ err: error, sandbox: machine.record.id, goal }, 'a sandbox could not be put in standby')
    })
  }
}
