import fs from 'node:fs'
import { faultPoint } from '../fault-point.ts'
import type { Parking } from '../vmm/parking.ts'
import type { Vmm } from '../vmm/vmm.ts'
import type { Bases } from './bases.ts'
import { pagesIn, restoreLayers } from './memory-layers.ts'
import type { SnapshotStore } from './store.ts'

/** Returns the store's snapshot as a paused VM. */
export async function restoreGuest(
  store: SnapshotStore,
  projectId: string,
  bases: Bases,
  parking: Parking,
): Promise<Vmm> {
  const { hardware, size, memory } = store.manifest
  if (!memory) throw new Error('the snapshot has no memory to restore')
  const memoryFile = memory.base && (await bases.memoryFile(projectId, store, memory.base))
  const vmm = await parking.take({ hardware, size, image: await bases.sharedImage(store), memoryFile, boot: null })
  try {
    store.discardTops()
    using pages = vmm.openMemory()
    const layers = memory.layers.map((blob) => store.pathOf(blob))
    // QEMU opens the disks while hostd writes the pages. Both end before the descriptor is closed.
    const steps = [
      store.attachNewTops(vmm, (slot) => slot === 'root'),
      restoreLayers(pages, layers, pagesIn(size.memoryMiB)),
    ]
    await Promise.allSettled(steps)
    await Promise.all(steps)
    await faultPoint('restore.pages')
    await vmm.loadDevices(fs.readFileSync(store.pathOf(memory.devices)))
    await store.attachNewTops(vmm, (slot) => slot !== 'root')
    return vmm
  } catch (error) {
    await vmm.kill()
    throw error
  }
}
