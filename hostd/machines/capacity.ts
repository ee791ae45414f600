import fs from 'node:fs'
import { ApiError } from '../../protocol/errors.ts'
import type { Capacity } from '../../protocol/hosts.ts'
import type { Size } from '../../protocol/sandboxes.ts'

/** Every sandbox has a hard link to the image, and ext4 allows a file 65,000 of them. */
const MAX_SANDBOXES = 50_000

export interface HostLimits {
  /** For sandboxes that are awake, with overcommit applied. */
  memoryMiB: number
  vcpus: number | null
  /** For all sandboxes. */
  diskMiB: number | null
  minFreeDiskMiB: number
}

function shortageOf(unit: string, needed: number, reserved: number, limit: number): string | null {
  const free = Math.max(0, limit - reserved)
  return needed > free ? `${needed} ${unit} are needed and ${free} of ${limit} are free` : null
}

/** What this host has promised: a disk to every sandbox, and memory and vCPUs to those that are awake. */
export class Reservations {
  readonly #limits: HostLimits
  readonly #folder: string
  readonly #disks = new Map<string, number>()
  readonly #awake = new Map<string, Size>()

  constructor(limits: HostLimits, folder: string) {
    this.#limits = limits
    this.#folder = folder
  }

  get awakeMemoryMiB(): number {
    return this.#awake.values().reduce((sum, size) => sum + size.memoryMiB, 0)
  }

  report(): Capacity {
    const { memoryMiB, vcpus, diskMiB } = this.#limits
    return {
      memoryMiB,
      reservedMemoryMiB: this.awakeMemoryMiB,
      vcpus,
      reservedVcpus: this.#awakeVcpus(),
      diskMiB,
      reservedDiskMiB: this.#reservedDiskMiB(),
      sandboxes: this.#disks.size,
    }
  }

  #awakeVcpus(): number {
    return this.#awake.values().reduce((sum, size) => sum + size.vcpus, 0)
  }

  #reservedDiskMiB(): number {
    return this.#disks.values().reduce((sum, diskMiB) => sum + diskMiB, 0)
  }

  /** For a sandbox that is already here, whether or not it would fit today. */
  restore(id: string, size: Size): void {
    this.#disks.set(id, size.diskMiB)
  }

  /** The refusal is worded to stand in the Worker's list of what each host said. */
  admitNew(id: string, size: Size, { wakes = true } = {}): void {
    const shortage = this.#shortageOfDisk(size) ?? (wakes ? this.#shortageAwake(size) : null)
    if (shortage) throw new ApiError('no_capacity', shortage)
    if (wakes) this.#awake.set(id, size)
    this.restore(id, size)
  }

  admitWake(id: string, size: Size): void {
    const shortage = this.#awake.has(id) ? null : this.#shortageAwake(size)
    if (shortage)
      throw new ApiError('no_capacity', `The sandbox's host is full: ${shortage}. Try again when others are asleep.`)
    this.#awake.set(id, size)
  }

  /** With `spentBytes`, whether it would be after writing those. */
  isDiskShort(spentBytes = 0): boolean {
    const { bavail, bsize } = fs.statfsSync(this.#folder)
    return bavail * bsize - spentBytes < this.#limits.minFreeDiskMiB * 2 ** 20
  }

  #shortageOfDisk(size: Size): string | null {
    const { diskMiB, minFreeDiskMiB } = this.#limits
    if (this.isDiskShort()) return `its disk has less than ${minFreeDiskMiB} MiB free`
    if (this.#disks.size >= MAX_SANDBOXES) return `it holds ${MAX_SANDBOXES} sandboxes, the most that a host can`
    return diskMiB === null ? null : shortageOf('MiB of disk', size.diskMiB, this.#reservedDiskMiB(), diskMiB)
  }

  #shortageAwake(size: Size): string | null {
    const { memoryMiB, vcpus } = this.#limits
    const ofVcpus = vcpus === null ? null : shortageOf('vCPUs', size.vcpus, this.#awakeVcpus(), vcpus)
    return shortageOf('MiB of memory', size.memoryMiB, this.awakeMemoryMiB, memoryMiB) ?? ofVcpus
  }

  releaseAwake(id: string): void {
    this.#awake.delete(id)
  }

  release(id: string): void {
    this.releaseAwake(id)
    this.#disks.delete(id)
  }
}
