import fs from 'node:fs'
import path from 'node:path'
import { randomText } from '../../protocol/ids.ts'
import { Slots } from '../../protocol/slots.ts'
import { type Blob, type Manifest, totalBytes } from '../../protocol/snapshots.ts'
import { remove, scratch } from '../durable-files.ts'
import type { Log } from '../log.ts'
import { PAGE_BYTES } from '../vmm/vmm.ts'
import { blobPath, findDamaged, fingerprintOf, linkBlobs } from './blobs.ts'
import { layersToFold, MAX_UNFOLDED_BYTES } from './fold-plan.ts'
import { countVisiblePages, pagesIn, unpack } from './memory-layers.ts'
import type { SnapshotStore } from './store.ts'

export interface Folded {
  file: string
  /** How many of the snapshot's lowest layers the file has. */
  layerCount: number
}

interface Fold extends Folded {
  key: string
  holders: Set<SnapshotStore>
  /** Null until it is built. A VMM can write to the file, so it is used only while this stays true of it. */
  fingerprint: string | null
  /** Starts the build, unless that was done before. It never fails: the fold is then dropped. */
  build: () => Promise<void>
  dropped: AbortController
}

interface Parts {
  folder: string
  log: Log
  hasRoomFor: (bytes: number) => boolean
  /** Ends whatever was started ahead with the file. */
  onDrop: (file: string) => Promise<void>
}

function packsOf({ memory }: Manifest, layerCount: number): Blob[] {
  return memory ? [...(memory.base ? [memory.base] : []), ...memory.layers.slice(0, layerCount)] : []
}

function keyOf(projectId: string, manifest: Manifest, layerCount: number): string {
  return [projectId, manifest.size.memoryMiB, ...packsOf(manifest, layerCount).map(({ sha256 }) => sha256)].join()
}

/**
 * Memory files that have a sandbox's large layers in them, so that a restore maps those pages and need not write them, and
 * forks share them. They are a cache of this process, and each goes with the last sandbox that has a use for it.
 */
export class Folds {
  readonly #parts: Parts
  readonly #byKey = new Map<string, Fold>()
  readonly #held = new Map<SnapshotStore, Fold>()
  readonly #background = new Slots(1)

  constructor(parts: Parts) {
    this.#parts = parts
    fs.rmSync(parts.folder, { recursive: true, force: true })
    fs.mkdirSync(parts.folder)
  }

  /** Those that fit the snapshot, the one with most layers first. */
  #fitting(projectId: string, manifest: Manifest): Fold[] {
    if (this.#byKey.size === 0) return []
    const layers = manifest.memory?.layers ?? []
    return layers.flatMap((_, index) => this.#byKey.get(keyOf(projectId, manifest, layers.length - index)) ?? [])
  }

  find(projectId: string, manifest: Manifest): Folded | null {
    for (const fold of this.#fitting(projectId, manifest).filter(({ fingerprint }) => fingerprint !== null)) {
      if (fold.fingerprint === fingerprintOf(fold.file)) return fold
      void this.#drop(fold)
    }
    return null
  }

  /**
   * Whether a restore should wait for a new fold. Pages go into a file about twice as fast as into a VM, but the file
   * must get those that are mapped already as well.
   */
  isWorthAwaiting(projectId: string, manifest: Manifest): boolean {
    const folded = this.find(projectId, manifest)?.layerCount ?? 0
    return totalBytes(manifest.memory?.layers.slice(folded) ?? []) > totalBytes(packsOf(manifest, folded))
  }

  /** Resolves once the store has the fold that it should have, if any. One that `isAwaited` does not queue behind others. */
  async update(
    projectId: string,
    store: SnapshotStore,
    signal: AbortSignal,
    { isAwaited = false } = {},
  ): Promise<void> {
    let fold: Fold | undefined
    // The plan links the layers, which a save could otherwise replace.
    await store.undisturbed(async () => {
      const { manifest } = store
      const [layerCount, bytes] = this.#plan(projectId, store)
      signal.throwIfAborted()
      fold = this.#byKey.get(keyOf(projectId, manifest, layerCount))
      if (layerCount > 0 && !fold && this.#parts.hasRoomFor(bytes))
        fold = this.#add(projectId, store, layerCount, bytes)
      void this.#hold(store, fold ?? this.#fitting(projectId, manifest)[0])
    })
    if (fold?.fingerprint === null) await (isAwaited ? fold.build() : this.#background.use(fold.build))
  }

  /** How many layers to fold, and the size of the file. */
  #plan(projectId: string, store: SnapshotStore): [number, number] {
    const { memory, size } = store.manifest
    const folded = (): number => this.#fitting(projectId, store.manifest)[0]?.layerCount ?? 0
    if (!memory || totalBytes(memory.layers.slice(folded())) <= MAX_UNFOLDED_BYTES) return [folded(), 0]
    const files = memory.layers.map((blob) => store.pathOf(blob))
    const visible = countVisiblePages(files, pagesIn(size.memoryMiB)).map((count) => count * PAGE_BYTES)
    return [layersToFold(visible, folded()), visible.reduce((sum, bytes) => sum + bytes, memory.base?.bytes ?? 0)]
  }

  #add(projectId: string, store: SnapshotStore, layerCount: number, bytes: number): Fold {
    const { folder, log, hasRoomFor } = this.#parts
    const { manifest } = store
    const [packs, sources] = [packsOf(manifest, layerCount), scratch(folder)]
    fs.mkdirSync(sources.path)
    linkBlobs(packs, store.folder, sources.path)
    const build = async (): Promise<void> => {
      const startedMs = performance.now()
      await using _sources = sources
      fold.dropped.signal.throwIfAborted()
      // Those before it in the queue may have taken the room.
      if (!hasRoomFor(bytes)) throw new Error('the disk is short of room')
      if ((await findDamaged(sources.path, packs)).length > 0) throw new Error('a layer is damaged')
      const files = packs.map((blob) => blobPath(sources.path, blob))
      await unpack(files, fold.file, manifest.size.memoryMiB, fold.dropped.signal)
      fold.fingerprint = fingerprintOf(fold.file)
      log.info({ bytes: totalBytes(packs), ms: Math.round(performance.now() - startedMs) }, 'folded memory')
    }
    const giveUp = (error: unknown): void => {
      if (fold.dropped.signal.aborted) return
      log.warn({ err: error }, 'memory could not be folded')
      void this.#drop(fold)
    }
    let building: Promise<void> | undefined
    const fold: Fold = {
      key: keyOf(projectId, manifest, layerCount),
      file: path.join(folder, `fold-${randomText(20)}`),
      layerCount,
      holders: new Set(),
      fingerprint: null,
      build: () => (building ??= build().catch(giveUp)),
      dropped: new AbortController(),
    }
    this.#byKey.set(fold.key, fold)
    return fold
  }

  async #hold(store: SnapshotStore, fold: Fold | undefined): Promise<void> {
    const last = this.#held.get(store)
    if (last === fold) return
    this.#held.delete(store)
    if (fold) this.#held.set(store, fold)
    fold?.holders.add(store)
    last?.holders.delete(store)
    if (last?.holders.size === 0) await this.#drop(last)
  }

  release(store: SnapshotStore): Promise<void> {
    return this.#hold(store, undefined)
  }

  /** Makes room on the disk. Wakes are slower for it, and nothing is lost. */
  async clear(): Promise<void> {
    await Promise.all([...this.#byKey.values()].map((fold) => this.#drop(fold)))
  }

  async #drop(fold: Fold): Promise<void> {
    if (fold.dropped.signal.aborted) return
    fold.dropped.abort()
    this.#byKey.delete(fold.key)
    for (const store of fold.holders) this.#held.delete(store)
    // A build that has not begun only removes its sources.
    await fold.build()
    await Promise.all([remove(fold.file), this.#parts.onDrop(fold.file)]).catch((error: unknown) =>
      this.#parts.log.warn({ err: error }, 'a fold could not be removed'),
    )
  }
}
