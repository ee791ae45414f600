import fs from 'node:fs'
import { Serial } from '../../protocol/serial.ts'
import { type Blob, instantAfter } from '../../protocol/snapshots.ts'
import { scratch } from '../durable-files.ts'
import { faultPoint } from '../fault-point.ts'
import { type Hypervisor, PAGE_BYTES, type Vmm } from '../vmm/vmm.ts'
import { findDamaged, sealBytes, sealFile } from './blobs.ts'
import { ChangedPages, copyPages } from './changed-pages.ts'
import { layersToKeep, MAX_LAYERS, memoryLayersToKeep } from './fold-plan.ts'
import { disksOf, withLayers } from './manifest.ts'
import { type Capture, captureLayer, countVisiblePages, pagesIn } from './memory-layers.ts'
import type { SnapshotStore } from './store.ts'

/** Up to this much is copied as it is, and compared and packed once the guest runs again. */
const MAX_COPIED_BYTES = 32 << 20

type Changes = Pick<Capture, 'memory' | 'changed'>

export interface Occasion {
  run: number
  isSynced: boolean
  isPrepared: boolean
  /** Called once the VM may run again. The rest of the save waits for it, so as not to delay that. */
  onCut?: () => Promise<void>
}

/** Saves one sandbox's paused VM. A save gives way to a wake for all but a few milliseconds of its time. */
export class Saver {
  readonly #store: SnapshotStore
  readonly #saves = new Serial()
  readonly #changes = new WeakMap<Vmm, ChangedPages>()
  #abort = new AbortController()
  /** The part of a save during which the VM must stay paused and that cannot be given up. */
  #cut: Promise<unknown> = Promise.resolve()

  constructor(store: SnapshotStore) {
    this.#store = store
  }

  /** Resolves to false if it gave way. `ready` resolves when nothing can change the guest's memory any more. */
  save(vmm: Vmm, occasion: Occasion, ready: () => Promise<void>): Promise<boolean> {
    const { signal } = this.#abort
    return this.#saves.add(async () => {
      try {
        if (await this.#isSaved(occasion.run)) return true
        await ready()
        await this.#save(vmm, occasion, signal)
        return true
      } catch (error) {
        if (signal.aborted && error === signal.reason) return false
        throw error
      }
    })
  }

  /** Resolves once the VM may run or be ended. A save that is past its cut still finishes. */
  async giveWay(): Promise<void> {
    if (this.#saves.length === 0) return
    this.#abort.abort()
    this.#abort = new AbortController()
    // Its failure is reported by the save that it belongs to.
    await this.#cut.catch(() => {})
  }

  whyUntracked(vmm: Vmm): string | null {
    return this.#changes.get(vmm)?.whyUntracked ?? null
  }

  async stop(): Promise<void> {
    await this.giveWay()
    await this.#saves.drained()
  }

  /** A save can do without a layer that has been damaged, for as long as the VM is there. */
  async #intactLayers(): Promise<Blob[]> {
    const { folder, manifest } = this.#store
    const layers = manifest.memory?.layers ?? []
    const [first] = await findDamaged(folder, layers)
    return first ? layers.slice(0, layers.indexOf(first)) : layers
  }

  async #isSaved(run: number): Promise<boolean> {
    const { folder, manifest } = this.#store
    if (!manifest.memory || manifest.run !== run) return false
    return (await findDamaged(folder, [...manifest.memory.layers, manifest.memory.devices])).length === 0
  }

  /** Writes the new layer, and returns the layers that stay below it. */
  async #pack(pages: Changes, layers: Blob[], output: string, signal?: AbortSignal): Promise<Blob[]> {
    const store = this.#store
    const files = layers.map((blob) => store.pathOf(blob))
    const measureVisible = (): number[] =>
      countVisiblePages(files, pages.changed.pageCount).map((count) => count * PAGE_BYTES)
    const sizes = layers.map(({ bytes }) => bytes)
    const keptCount = memoryLayersToKeep(sizes, measureVisible)
    const base = store.manifest.memory?.base
    const below = [...(base ? [store.pathOf(base)] : []), ...files.slice(0, keptCount)]
    await captureLayer({ ...pages, below, replaced: files.slice(keptCount) }, output, signal)
    return layers.slice(0, keptCount)
  }

  async #save(vmm: Vmm, { run, isSynced, isPrepared, onCut }: Occasion, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted()
    const store = this.#store
    const { base = null, layers: named = [] } = store.manifest.memory ?? {}
    const layers = await this.#intactLayers()
    const capturedAt = instantAfter(store.manifest.capturedAt, Date.now())
    const pageCount = pagesIn(store.manifest.size.memoryMiB)
    const changes = this.#changes.get(vmm) ?? new ChangedPages(pageCount)
    this.#changes.set(vmm, changes)
    await using pages = scratch(store.folder)
    let pack: () => Promise<Blob[]>
    {
      using memory = vmm.openMemory()
      const collected = await changes.collect(memory, { isUrgent: onCut !== undefined, signal })
      // Nothing says which pages a damaged layer had.
      const changed = layers.length < named.length ? collected.copy().addRun({ first: 0, count: pageCount }) : collected
      if (onCut && changed.size * PAGE_BYTES <= MAX_COPIED_BYTES) {
        const copy = copyPages(memory, changed)
        pack = () => this.#pack({ memory: copy, changed }, layers, pages.path)
      } else {
        const kept = await this.#pack({ memory, changed }, layers, pages.path, signal)
        pack = async () => kept
      }
    }
    await faultPoint('save.pages')

    signal.throwIfAborted()
    const cut = vmm.saveDevices().then(async (devices) => {
      const lastTop = await store.cutDisks(vmm)
      if (!onCut) await vmm.closeReplacedDisks()
      return { devices, lastTop }
    })
    this.#cut = cut
    const { devices, lastTop } = await cut
    await faultPoint('save.cut')
    await onCut?.()
    // One that has ended meanwhile writes no more either.
    await vmm.closeReplacedDisks().catch((error: unknown) => (vmm.isAlive ? Promise.reject(error) : undefined))

    const kept = await pack()
    await store.publish(lastTop, async (manifest) => {
      const [layer, state] = await Promise.all([sealFile(pages.path, store.folder), sealBytes(devices, store.folder)])
      const memory = { base, layers: [...kept, layer], devices: state }
      return { ...manifest, capturedAt, run, isSynced, killsExecs: manifest.killsExecs && !isPrepared, memory }
    })
    changes.clear()
  }
}

/** Merges a disk's upper layers once they are too many. It works on immutable files, so the VM may run. */
export async function foldDisks(store: SnapshotStore, hypervisor: Hypervisor, signal: AbortSignal): Promise<void> {
  for (const disk of disksOf(store.manifest).filter(({ layers }) => layers.length > MAX_LAYERS)) {
    const { slot, layers, sharedLayers } = disk
    // Merging would give damaged bytes a hash of their own.
    if ((await findDamaged(store.folder, layers)).length > 0) throw new Error('a disk layer is damaged')
    const firstMerged = sharedLayers + layersToKeep(layers.slice(sharedLayers).map(({ bytes }) => bytes))
    await using merged = scratch(store.folder)
    await fs.promises.writeFile(merged.path, await store.emptyLayer(disk))
    const files = layers.map((blob) => store.pathOf(blob))
    await hypervisor.mergeDisks(files, firstMerged, merged.path, signal)
    await store.publish(0, async (manifest) => {
      const present = disksOf(manifest).find((each) => each.slot === slot)?.layers ?? []
      // Saves only append layers, but the slot may have been given to another volume.
      if (!layers.every(({ sha256 }, index) => present[index]?.sha256 === sha256)) return manifest
      const layer = await sealFile(merged.path, store.folder)
      return withLayers(manifest, slot, present.toSpliced(firstMerged, layers.length - firstMerged, layer))
    })
  }
}
