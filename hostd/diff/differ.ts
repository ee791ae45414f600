import fs from 'node:fs'
import path from 'node:path'
import type { Diff } from '../../protocol/checkpoints.ts'
import { BASE_RECIPE } from '../../protocol/host-api.ts'
import type { DiffSide, MachineDiff } from '../../protocol/host-archive.ts'
import { isWithin } from '../../protocol/mounts.ts'
import { Slots } from '../../protocol/slots.ts'
import { type Blob, blobsOf, canRestore, layersOf, type Manifest, type VolumeDisk } from '../../protocol/snapshots.ts'
import { scratch, scratchPath } from '../durable-files.ts'
import type { HostContext } from '../machines/context.ts'
import type { Machine } from '../machines/machine.ts'
import { blobPath, linkBlobs } from '../snapshots/blobs.ts'
import { SnapshotStore } from '../snapshots/store.ts'
import type { Vmm } from '../vmm/vmm.ts'
import { Findings } from './files.ts'
import { inspect } from './inspection.ts'
import { compareProcesses, type Resident, takeCensus } from './processes.ts'

const DIFFS_AT_ONCE = 2
const INSPECTOR = { recipe: BASE_RECIPE, size: { vcpus: 1, memoryMiB: 256, diskMiB: 1024 }, sudo: true }
const SLOTS = [
  { disk: 'volume0', image: 'volume2' },
  { disk: 'volume1', image: 'volume3' },
] as const

/** One side's filesystem at one path. */
interface Tree {
  sizeMiB: number
  layers: Blob[]
  image: Blob | null
}

function treeAt({ manifest, volumePaths }: DiffSide, mountedAt: string): Tree | null {
  if (mountedAt === '/') return { sizeMiB: manifest.size.diskMiB, layers: manifest.disk, image: manifest.image }
  const volume = manifest.volumes.find(({ attachment }) => volumePaths[attachment] === mountedAt)
  return volume?.layers.length ? { sizeMiB: volume.sizeMiB, layers: volume.layers, image: null } : null
}

/** Compares two snapshots of a project, of which the later may be a sandbox as it is now. */
export class Differ {
  readonly #host: HostContext
  readonly #slots = new Slots(DIFFS_AT_ONCE)
  /** A call that outlasts its request is joined by its repeat. */
  readonly #underWay = new Map<string, Promise<Diff>>()

  constructor(host: HostContext) {
    this.#host = host
  }

  compare(machine: Machine, request: MachineDiff): Promise<Diff> {
    const { callId } = request
    const work =
      this.#underWay.get(callId) ??
      this.#slots.use(() => this.#compare(machine, request)).finally(() => this.#underWay.delete(callId))
    this.#underWay.set(callId, work)
    return work
  }

  async #compare(machine: Machine, request: MachineDiff): Promise<Diff> {
    const { id: sandboxId, epoch, projectId } = machine.record
    await using folder = scratch(this.#host.sandboxesFolder)
    fs.mkdirSync(folder.path)
    const sides = [request.from, request.to ?? (await this.#present(machine, folder.path))]
    const manifests = sides.map(({ manifest }) => manifest)
    const runs = ({ memory, hardware }: Manifest): boolean =>
      !memory || canRestore(this.#host.hypervisor.repertoire, hardware)
    const listsProcesses = request.processes && manifests.every(runs)
    for (const manifest of manifests) {
      const blobs = blobsOf(listsProcesses ? manifest : { ...manifest, memory: null })
      await this.#host.fetcher.gather(
        { sandboxId, epoch, projectId, signal: new AbortController().signal },
        blobs,
        folder.path,
      )
    }

    const findings = new Findings(request.patches)
    const wanted = path.posix.resolve(request.path)
    for (const mountedAt of new Set(['/', ...sides.flatMap(({ volumePaths }) => Object.values(volumePaths))])) {
      const trees = sides.map((side) => treeAt(side, mountedAt))
      const isWanted = isWithin(wanted, mountedAt) || isWithin(mountedAt, wanted)
      if (!isWanted || findings.truncated || JSON.stringify(trees[0]) === JSON.stringify(trees[1])) continue
      await using inspection = await this.#inspectTrees(projectId, trees, folder.path)
      const slots = SLOTS.map(({ disk, image }, index) => ({
        disk: trees[index] ? disk : '',
        image: trees[index]?.image ? image : '',
      }))
      const sameImage = trees[0]?.image?.sha256 === trees[1]?.image?.sha256
      const below = isWithin(wanted, mountedAt) ? `/${path.posix.relative(mountedAt, wanted)}` : '/'
      await findings.collect(inspection.link, { sides: slots, sameImage, path: below }, mountedAt)
    }

    const residents: Resident[][] = []
    for (const manifest of listsProcesses ? manifests : [])
      residents.push(await this.#census(projectId, manifest, folder.path))
    const [before, after] = residents
    const items = findings.items.toSorted((a, b) => (a.path < b.path ? -1 : 1))
    return { items, truncated: findings.truncated, processes: before && after ? compareProcesses(before, after) : null }
  }

  async #present({ checkpointer, store, record }: Machine, folder: string): Promise<DiffSide> {
    await checkpointer.capture({ needsDisks: true })
    linkBlobs(blobsOf(store.manifest), store.folder, folder)
    const paths = record.settings.volumes.map(({ attachment, path: mountedAt }) => [attachment, mountedAt])
    return { manifest: store.manifest, volumePaths: Object.fromEntries(paths) }
  }

  async #inspectTrees(projectId: string, trees: (Tree | null)[], folder: string): ReturnType<typeof inspect> {
    const store = await this.#host.bases.clone(INSPECTOR, scratchPath(folder))
    const volumes = SLOTS.flatMap(({ disk: slot }, index): VolumeDisk[] => {
      const tree = trees[index]
      return tree ? [{ slot, attachment: '', sizeMiB: tree.sizeMiB, layers: tree.layers }] : []
    })
    linkBlobs(layersOf(volumes), folder, store.folder)
    await store.publish(0, (manifest) => ({ ...manifest, volumes }))
    const attachImages = async (vmm: Vmm): Promise<void> => {
      for (const [index, { image: slot }] of SLOTS.entries()) {
        const image = trees[index]?.image
        if (!image) continue
        const top = scratchPath(store.folder)
        fs.writeFileSync(top, await store.emptyLayer({ sizeMiB: Math.ceil(image.bytes / 2 ** 20) }), { mode: 0o600 })
        await vmm.attachImage(slot, blobPath(folder, image), top)
      }
    }
    return inspect(this.#host, projectId, store, attachImages)
  }

  async #census(projectId: string, manifest: Manifest, folder: string): Promise<Resident[]> {
    if (!manifest.memory) return []
    const store = await SnapshotStore.create(scratchPath(folder), manifest, folder)
    await using inspection = await inspect(this.#host, projectId, store)
    return await takeCensus(inspection.link)
  }
}
