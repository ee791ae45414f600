import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import type { CreateMachine, Inventory, MachineStatus } from '../../protocol/host-api.ts'
import { SIGNATURE_WINDOW_MS } from '../../protocol/signing.ts'
import { remove, removeScratch } from '../durable-files.ts'
import { newMeter } from '../metering/meter.ts'
import { SnapshotStore } from '../snapshots/store.ts'
import type { HostContext } from './context.ts'
import { Machine } from './machine.ts'
import type { MachineRecord } from './records.ts'

const SAVES_AT_ONCE = 4

function newRecord(id: string, epoch: number, request: CreateMachine): MachineRecord {
  return {
    ...request,
    id,
    epoch,
    seq: 0,
    phase: 'disk',
    stateReason: null,
    generation: 1,
    lastWake: null,
    recovery: null,
    run: 0,
    machineId: randomBytes(16).toString('hex'),
    identified: false,
    interrupted: false,
    vmm: null,
    meter: newMeter(Date.now()),
  }
}

/** All the sandboxes of this host. */
export class Fleet {
  readonly #host: HostContext
  readonly #machines = new Map<string, Machine>()
  readonly #creating = new Map<string, Promise<void>>()
  /** Kept for as long as a create that was overtaken by its delete could still arrive. */
  readonly #deleted = new Map<string, Promise<MachineStatus | null>>()

  constructor(host: HostContext) {
    this.#host = host
  }

  #folderOf(id: string): string {
    return path.join(this.#host.sandboxesFolder, id)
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
      reservations.restore(record.id, record.size)
      // One sandbox's damaged folder must not keep the others from starting.
      await removeScratch(machine.store.folder).catch((error: unknown) =>
        log.error({ err: error, sandbox: record.id }, 'a folder is damaged'),
      )
      await machine.adopt(vmm)
    }
    for (const name of fs.readdirSync(sandboxesFolder))
      if (!this.#machines.has(name)) await remove(this.#folderOf(name))
  }

  /** The QEMU builds that some snapshot needs, or null if a snapshot cannot be read. */
  buildsInUse(): string[] | null {
    try {
      return [...this.#machines.values()].map(({ store }) => store.manifest.hardware.build)
    } catch (error) {
      this.#host.log.error({ err: error }, 'a snapshot cannot be read')
      return null
    }
  }

  inventory(): Inventory['sandboxes'] {
    return [...this.#machines.values()].map(({ record }) => ({ id: record.id, epoch: record.epoch }))
  }

  get(id: string, epoch: number): Machine {
    const machine = this.#machines.get(id)
    if (!machine) throw new ApiError('not_found', 'The sandbox is not on its host.')
    if (machine.record.epoch !== epoch) {
      throw new ApiError(
        'stale_epoch',
        `The request is for epoch ${epoch}, and this host has epoch ${machine.record.epoch}.`,
      )
    }
    return machine
  }

  /** May be repeated. It returns once the guest answers. After a failure the Worker deletes what there is. */
  async create(id: string, epoch: number, request: CreateMachine): Promise<MachineStatus> {
    if (this.#deleted.has(id)) throw new ApiError('not_found', 'The sandbox was deleted.')
    if (!this.#machines.has(id)) {
      const creating = this.#creating.get(id) ?? this.#add(id, epoch, request).finally(() => this.#creating.delete(id))
      this.#creating.set(id, creating)
      await creating
    }
    const machine = this.get(id, epoch)
    await machine.wake()
    return machine.status()
  }

  async #add(id: string, epoch: number, request: CreateMachine): Promise<void> {
    const { reservations, bases, log } = this.#host
    reservations.admitNew(id, request.size)
    try {
      const store = await bases.clone(request.size, this.#folderOf(id))
      this.#machines.set(id, new Machine(this.#host, newRecord(id, epoch, request), store))
      log.info({ sandbox: id, ...request.size }, 'created')
    } catch (error) {
      reservations.release(id)
      await remove(this.#folderOf(id))
      throw error
    }
  }

  /** Returns the last status, or null if the sandbox was not here. Without an epoch, any is deleted. */
  delete(id: string, epoch?: number): Promise<MachineStatus | null> {
    if (epoch !== undefined && this.#machines.has(id)) this.get(id, epoch)
    let deleting = this.#deleted.get(id)
    if (!deleting) {
      deleting = this.#remove(id)
      this.#deleted.set(id, deleting)
      deleting.then(
        () => setTimeout(() => this.#deleted.delete(id), 2 * SIGNATURE_WINDOW_MS).unref(),
        // The caller gets the error, and its next try starts afresh.
        () => this.#deleted.delete(id),
      )
    }
    return deleting
  }

  async #remove(id: string): Promise<MachineStatus | null> {
    // A create that failed has cleaned up after itself.
    await this.#creating.get(id)?.catch(() => {})
    const status = (await this.#machines.get(id)?.delete()) ?? null
    this.#machines.delete(id)
    this.#host.reservations.release(id)
    if (status) this.#host.log.info({ sandbox: id }, 'deleted')
    return status
  }

  /** Stops every guest, and lets none wake, until `liftFence`. */
  async fence(reason: string): Promise<void> {
    this.#host.fence = reason
    await Promise.all([...this.#machines.values()].map((machine) => this.#suspend(machine, 'frozen', 'fenced')))
  }

  liftFence(): void {
    if (this.#host.fence === null) return
    this.#host.fence = null
    for (const machine of this.#machines.values()) machine.resumeIfInterrupted()
  }

  /** Saves every sandbox and ends its VM. Resolves to false if one had to be left frozen. */
  async shutDown(): Promise<boolean> {
    this.#host.fence = 'is shutting down'
    await Promise.allSettled([...this.#creating.values(), ...this.#deleted.values()])
    const machines = [...this.#machines.values()]
    await Promise.all(machines.map((machine) => this.#suspend(machine, 'frozen', 'shutdown')))
    const waiting = machines.values()
    const saveInTurn = async (): Promise<void> => {
      for (const machine of waiting) {
        await this.#suspend(machine, 'disk', machine.record.stateReason ?? 'shutdown')
        await machine.close()
      }
    }
    await Promise.all(Array.from({ length: SAVES_AT_ONCE }, saveInTurn))
    // A lease that was being renewed may have brought a delete, which cuts that sandbox's save short.
    await Promise.allSettled(this.#deleted.values())
    return this.#machines.values().every(({ record }) => record.vmm === null)
  }

  async #suspend(machine: Machine, goal: 'frozen' | 'disk', reason: string): Promise<void> {
    await machine.suspend(goal, reason).catch((error: unknown) => {
      if (hasCode(error, 'not_found')) return
      this.#host.log.error({ err: error, sandbox: machine.record.id, goal }, 'a sandbox could not be put in standby')
    })
  }
}
