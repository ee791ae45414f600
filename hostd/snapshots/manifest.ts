import path from 'node:path'
import { ApiError } from '../../protocol/errors.ts'
import { type Blob, Manifest } from '../../protocol/snapshots.ts'
import { readIfPresent, replaceFile } from '../durable-files.ts'
import type { Slot } from '../vmm/vmm.ts'

const MANIFEST_FILE = 'snapshot.json'

export interface Disk {
  slot: Slot
  sizeMiB: number
  layers: Blob[]
  /** How many of the lowest layers are never merged. */
  sharedLayers: number
}

export function disksOf({ size, disk, sharedDiskLayers, volumes }: Manifest): Disk[] {
  const root: Disk = { slot: 'root', sizeMiB: size.diskMiB, layers: disk, sharedLayers: sharedDiskLayers }
  return [root, ...volumes.map(({ slot, sizeMiB, layers }) => ({ slot, sizeMiB, layers, sharedLayers: 0 }))]
}

export function withLayers(manifest: Manifest, slot: Slot, layers: Blob[]): Manifest {
  if (slot === 'root') return { ...manifest, disk: layers }
  return { ...manifest, volumes: manifest.volumes.map((each) => (each.slot === slot ? { ...each, layers } : each)) }
}

export function damaged(what: string, cause?: unknown): ApiError {
  const advice = 'Roll back to a checkpoint, or resume with boot if only its memory is affected.'
  return new ApiError('snapshot_damaged', `The snapshot is damaged: ${what}. ${advice}`, { cause })
}

export function readManifest(folder: string): Manifest {
  const text = readIfPresent(path.join(folder, MANIFEST_FILE))
  try {
    return Manifest.parse(JSON.parse(text ?? ''))
  } catch (error) {
    throw damaged('its manifest on the host cannot be read', error)
  }
}

export function writeManifest(folder: string, manifest: Manifest): Promise<void> {
  return replaceFile(path.join(folder, MANIFEST_FILE), JSON.stringify(manifest))
}
