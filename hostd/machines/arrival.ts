import fs from 'node:fs'
import type { CreateMachine, Stay } from '../../protocol/host-api.ts'
import { blobsOf, layersOf, type Manifest, reshaped } from '../../protocol/snapshots.ts'
import { faultPoint } from '../fault-point.ts'
import { newMeter } from '../metering/meter.ts'
import { baseSpecOf } from '../snapshots/base-builder.ts'
import { writeManifest } from '../snapshots/manifest.ts'
import { SnapshotStore } from '../snapshots/store.ts'
import { sponsorOf } from '../templates/sponsor.ts'
import type { HostContext } from './context.ts'
import { Hold } from './lifecycle.ts'
import type { MachineRecord } from './records.ts'

/** Fills a new folder with all that a sandbox starts from: its template's base, or else its snapshot. A spare VM's is filled already. */
export async function furnish(
  host: HostContext,
  stay: Stay,
  request: CreateMachine,
  folder: string,
  signal: AbortSignal,
): Promise<Manifest> {
  const { bases, fetcher } = host
  const { projectId, manifest, settings } = request
  const borrower = { sandboxId: stay.id, epoch: stay.epoch, projectId, signal }
  let store: SnapshotStore
  if (manifest) {
    fs.mkdirSync(folder)
    await fetcher.gather(borrower, blobsOf(manifest), folder)
    await writeManifest(folder, { ...manifest, lastTop: 0 })
    store = new SnapshotStore(folder)
  } else if (fs.existsSync(folder)) {
    store = new SnapshotStore(folder)
  } else {
    store = await bases.clone(baseSpecOf(request), folder, sponsorOf(host, stay, request, signal))
  }
  await faultPoint(manifest ? 'arrive.fetched' : 'create.cloned')
  // A boot sees to the volumes of one that has no memory.
  const formatted = store.manifest.volumes.filter(({ layers }) => layers.length > 0)
  if (store.manifest.memory && formatted.length < settings.volumes.length) {
    await store.publish(0, async (old) => {
      const next = reshaped(old, settings)
      await fetcher.gather(borrower, layersOf(next.volumes), folder)
      return store.formatNewDisks(next)
    })
  }
  return store.manifest
}

export function newRecord(
  stay: Stay,
  { manifest: durable, status, recipe: _, ...request }: CreateMachine,
  manifest: Manifest,
): MachineRecord {
  const { stateReason = null, generation = 1, lastWake = null, recovery = null, state } = status?.condition ?? {}
  return {
    ...request,
    ...stay,
    seq: 0,
    phase: manifest.memory ? 'disk' : 'cold',
    hold: Hold.safeParse(state).data ?? null,
    isLeaving: false,
    stateReason,
    generation,
    lastWake,
    recovery,
    sinceMs: status?.sinceMs ?? Date.now(),
    run: manifest.run,
    hardware: manifest.hardware,
    isPrepared: false,
    isSynced: manifest.isSynced,
    durableAt: durable?.capturedAt ?? null,
    interrupted: false,
    vmm: null,
    meter: newMeter(status?.atMs ?? Date.now(), status?.usage),
  }
}
