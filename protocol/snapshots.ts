// What a snapshot is made of. docs/formats.md describes each part.
import { z } from 'zod'
import { Accelerator, Size } from './sandboxes.ts'

export const BLOB_NAME = /^[0-9a-f]{64}$/
/** A blob is stored in R2 in pieces of this size. */
export const CHUNK_BYTES = 8 << 20
const MAX_LAYERS = 256
/** Is in the message of any damage that going back to the durable snapshot would not mend. */
export const LAYER_IN_R2 = 'a layer in R2'

/** An immutable file, named by its hash. */
export const Blob = z.object({ sha256: z.string().regex(BLOB_NAME), bytes: z.int().nonnegative() })
export type Blob = z.infer<typeof Blob>

/** Lowest first. */
const Layers = z.array(Blob).max(MAX_LAYERS)

/** What must match for saved memory to run again. */
export const Hardware = z.object({
  /** The content hash of the VMM and all that it loads. */
  build: z.string().max(64),
  accelerator: Accelerator,
  cpuModel: z.string().max(1000),
  /** The version of the fixed set of devices. */
  devices: z.int(),
})
export type Hardware = z.infer<typeof Hardware>

/** The saved memory that a host can run. The CPU model may differ: a VM is given the one that it was saved with. */
export const Repertoire = z.object({ builds: z.array(z.string()), accelerator: Accelerator, devices: z.int() })
export type Repertoire = z.infer<typeof Repertoire>

export function canRestore(host: Repertoire, { build, accelerator, devices }: Hardware): boolean {
  return host.builds.includes(build) && host.accelerator === accelerator && host.devices === devices
}

export const VOLUME_SLOTS = ['volume0', 'volume1', 'volume2', 'volume3'] as const

export const VolumeDisk = z.object({
  slot: z.enum(VOLUME_SLOTS),
  /** Names one unbroken stay of a volume in a sandbox. The copies in its forks keep the name. */
  attachment: z.string().max(30),
  sizeMiB: z.int(),
  /** None, until a host has formatted it. */
  layers: Layers,
})
export type VolumeDisk = z.infer<typeof VolumeDisk>

/** A snapshot names everything that its VM can read. */
export const Manifest = z.object({
  format: z.literal(1),
  /** Rises with every change to what a sandbox holds, whatever the hosts' clocks say. */
  capturedAt: z.iso.datetime(),
  hardware: Hardware,
  size: Size,
  kernel: Blob,
  initramfs: Blob,
  image: Blob,
  disk: Layers,
  /** How many of the disk's layers came from the base. They are never merged or counted as the sandbox's. */
  sharedDiskLayers: z.int(),
  volumes: z.array(VolumeDisk).max(VOLUME_SLOTS.length),
  /** Null if only the disks were kept. A VM that was booted, not restored, has no base. */
  memory: z.object({ base: Blob.nullable(), layers: Layers, devices: Blob }).nullable(),
  /** False if some of what was written to files may be in the memory alone. */
  isSynced: z.boolean(),
  /** Whether the execs that run in it have been answered elsewhere, and so must not go on. */
  killsExecs: z.boolean(),
  /** Which of the sandbox's stretches awake this captured the end of. */
  run: z.int(),
  /** The disks include the writable layers up to this number. */
  lastTop: z.int(),
})
export type Manifest = z.infer<typeof Manifest>

export function distinct(blobs: Blob[]): Blob[] {
  return [...new Map(blobs.map((blob) => [blob.sha256, blob])).values()]
}

export function layersOf(volumes: VolumeDisk[]): Blob[] {
  return distinct(volumes.flatMap(({ layers }) => layers))
}

export function blobsOf({ kernel, initramfs, image, disk, volumes, memory }: Manifest): Blob[] {
  const ofMemory = memory ? [...(memory.base ? [memory.base] : []), ...memory.layers, memory.devices] : []
  return distinct([kernel, initramfs, image, ...disk, ...layersOf(volumes), ...ofMemory])
}

export function totalBytes(blobs: Blob[]): number {
  return blobs.reduce((sum, { bytes }) => sum + bytes, 0)
}

/** What a sandbox has added to its template. */
export function ownLayers({ disk, sharedDiskLayers, volumes, memory }: Manifest): Blob[] {
  return distinct([...disk.slice(sharedDiskLayers), ...layersOf(volumes), ...(memory?.layers ?? [])])
}

export function ownBytes(manifest: Manifest): number {
  return totalBytes(ownLayers(manifest))
}

export function withoutMemory(manifest: Manifest): Manifest {
  return { ...manifest, memory: null, isSynced: true, killsExecs: false }
}

export function withoutExecs(manifest: Manifest): Manifest {
  return { ...manifest, killsExecs: manifest.memory !== null }
}

/** What a host must offer to continue it. Disks alone can be booted anywhere. */
export function hardwareNeeded(manifest: Manifest | null): Hardware | null {
  return manifest?.memory ? manifest.hardware : null
}

export interface Shape {
  size: Size
  /** Each with the layers that it was attached with. */
  volumes: VolumeDisk[]
}

/** The snapshot at the sizes, and with the volumes, that its sandbox now has. Under memory, volumes may only be added. */
export function reshaped(manifest: Manifest, { size, volumes }: Shape): Manifest {
  const held = ({ slot, attachment, sizeMiB, layers }: VolumeDisk): VolumeDisk =>
    manifest.volumes.find((volume) => volume.attachment === attachment) ?? { slot, attachment, sizeMiB, layers }
  return { ...manifest, size, volumes: volumes.map(held) }
}

export function instantAfter(earlier: string, nowMs: number): string {
  return new Date(Math.max(nowMs, Date.parse(earlier) + 1)).toISOString()
}

export function chunkCount(bytes: number): number {
  return Math.ceil(bytes / CHUNK_BYTES)
}
