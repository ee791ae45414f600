// What the rest of hostd knows of a virtual machine monitor.
import type { Duplex } from 'node:stream'
import { z } from 'zod'
import type { Size } from '../../protocol/sandboxes.ts'
import type { Hardware, Repertoire, VolumeDisk } from '../../protocol/snapshots.ts'

export const PAGE_BYTES = 4096

export type Slot = 'root' | VolumeDisk['slot']

/** Layers are immutable and listed lowest first. */
export interface DiskFiles {
  slot: Slot
  sizeBytes: number
  layers: string[]
  top: string
}

export interface VmmSpec {
  hardware: Hardware
  size: Size
  image: string
  /** Mapped privately. Without it, memory starts as zeros. */
  memoryFile: string | null
  /** Without it, the VMM waits for `loadDevices`. */
  boot: { kernel: string; initramfs: string } | null
}

/** Finds a VMM again after hostd has restarted. */
export const VmmHandle = z.object({
  jail: z.string(),
  uid: z.int().nullable(),
  pid: z.int(),
  startTicks: z.number(),
  memoryAddress: z.number(),
  memoryBytes: z.number(),
})
export type VmmHandle = z.infer<typeof VmmHandle>

export interface PageRun {
  first: number
  count: number
}

export interface GuestMemory extends Disposable {
  /** Ascending runs of the pages that were written since the memory file was mapped. */
  writtenRuns(): AsyncIterable<PageRun>
  /** Has the kernel track writes from now on. Returns why it cannot, or null. */
  track(): string | null
  /** Once tracked: the pages that were written since the last call. The first has all of `writtenRuns`. */
  runsSinceLastScan(): AsyncIterable<PageRun>
  read(firstPage: number, into: Buffer): void
  write(firstPage: number, bytes: Buffer): void
}

/** It starts out paused. */
export interface Vmm {
  readonly handle: VmmHandle
  readonly channel: Duplex
  readonly isAlive: boolean
  /** Resolves, with the reason, when the guest or the VMM has ended. */
  readonly ended: Promise<string>
  /** For one that has no guest yet, and time to spare: does ahead what would slow its guest's first steps. */
  warm(): Promise<void>
  run(): Promise<void>
  pause(): Promise<void>
  /** Fills empty slots of a paused VM, or replaces all its disks. Volumes must wait for `loadDevices`. */
  attachDisks(disks: DiskFiles[]): Promise<void>
  /** Until then the VMM can write to their tops. It may run meanwhile. */
  closeReplacedDisks(): Promise<void>
  /** Puts an image in an empty slot. `top` is an empty layer of its size, rounded up to whole MiB. */
  attachImage(slot: Slot, file: string, top: string): Promise<void>
  saveDevices(): Promise<Buffer>
  loadDevices(state: Buffer): Promise<void>
  openMemory(): GuestMemory
  readConsole(): Promise<string>
  cpuMs(): number
  /** CPU time that the VMM used, or waited for on a busy host. */
  demandMs(): number
  privateBytes(): number
  /** Resolves once the process and its files are gone. */
  kill(): Promise<void>
}

export interface Hypervisor {
  readonly hardware: Hardware
  readonly repertoire: Repertoire
  start(spec: VmmSpec): Promise<Vmm>
  /** Null if the VMM is no longer there. */
  adopt(handle: VmmHandle): Promise<Vmm | null>
  /** Ends every VMM of this host but these. */
  removeAllBut(handles: VmmHandle[]): Promise<void>
  /** Fills `output`, an empty layer, with what the layers from `firstMerged` up hold together. */
  mergeDisks(layers: string[], firstMerged: number, output: string, signal: AbortSignal): Promise<void>
}
