// Disks that no guest has touched, which is why these tools may run outside a jail.
import fs from 'node:fs'
import { scratch } from '../durable-files.ts'
import { outputOf } from '../vmm/qemu-builds.ts'

const emptyLayers = new Map<number, Promise<Buffer>>()
const MAX_CACHED_SIZES = 32

async function makeEmptyLayer(diskMiB: number, folder: string): Promise<Buffer> {
  await using file = scratch(folder)
  await outputOf('qemu-img', ['create', '-q', '-f', 'qcow2', file.path, `${diskMiB}M`])
  return await fs.promises.readFile(file.path)
}

/** The bytes of a layer that holds nothing. It names no backing file, so one serves every chain of its size. */
export async function emptyLayer(diskMiB: number, scratchFolder: string): Promise<Buffer> {
  if (emptyLayers.size > MAX_CACHED_SIZES) emptyLayers.clear()
  const layer = emptyLayers.get(diskMiB) ?? makeEmptyLayer(diskMiB, scratchFolder)
  emptyLayers.set(diskMiB, layer)
  // Whoever waits gets the error; the next caller tries afresh.
  layer.catch(() => emptyLayers.delete(diskMiB))
  return layer
}

export async function formatDisk(output: string, diskMiB: number, scratchFolder: string): Promise<void> {
  await using raw = scratch(scratchFolder)
  fs.writeFileSync(raw.path, '')
  fs.truncateSync(raw.path, diskMiB * 2 ** 20)
  // Tables are initialised here, where zeros stay holes, and not by each guest into its own layers.
  const journal = `size=${diskMiB < 1024 ? 8 : 32}`
  const options = ['-q', '-b', '4096', '-m', '0', '-J', journal, '-E', 'lazy_itable_init=0,lazy_journal_init=1']
  await outputOf('mkfs.ext4', [...options, raw.path])
  await outputOf('qemu-img', ['convert', '-f', 'raw', '-O', 'qcow2', raw.path, output])
}
