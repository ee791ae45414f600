import { addAbortListener } from 'node:events'
import fs from 'node:fs'
import os from 'node:os'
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

/** A copy with more pages than this to write waits for a fold, although it might be up sooner without. */
const MAX_UNSHARED_BYTES = 64 << 20

interface Fold {
  file: string
  /** How many of the snapshot's lowest layers the file has. */
  layerCount: number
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
  readonly #held = new Map<SnapshotStore, Fold[]>()
  readonly #background = new Slots(1)
  readonly #awaited = new Slots(os.availableParallelism())
  /** The room that the builds under way may still take. */
  #promisedBytes = 0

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

  find(projectId: string, manifest: Manifest): Fold | null {
    for (const fold of this.#fitting(projectId, manifest).filter(({ fingerprint }) => fingerprint !== null)) {
      if (fold.fingerprint === fingerprintOf(fold.file)) return fold
      void this.#drop(fold)
    }
    return null
  }

  /**
   * Before a restore: waits for a new fold if that is the shorter way. Pages go into a file about twice as fast as into a VM,
   * but the file must get those that are mapped already as well. One that `isCopy` also waits for what its siblings can share.
   */
  async prepare(
    projectId: string,
    store: SnapshotStore,
    signal: AbortSignal,
    { isCopy }: { isCopy: boolean },
  ): Promise<void> {
    const { manifest } = store
    const built = this.find(projectId, manifest)
    const unfolded = totalBytes(manifest.memory?.layers.slice(built?.layerCount) ?? [])
    const mapped = totalBytes(packsOf(manifest, built?.layerCount ?? 0))
    signal.throwIfAborted()
    if (built && !this.#held.has(store)) void this.#hold(store, [built])
    if (unfolded <= (isCopy ? Math.min(mapped, MAX_UNSHARED_BYTES) : mapped)) return
    const fold = await this.#choose(projectId, store, signal)
    if (!fold) return
    const stopped = Promise.withResolvers<void>()
    using _listener = addAbortListener(signal, () => stopped.resolve())
    await Promise.race([this.#awaited.use(fold.build), stopped.promise])
  }

  /** In the background: resolves once the store has the fold that it should have, if any. */
  async update(projectId: string, store: SnapshotStore, signal: AbortSignal): Promise<void> {
    const fold = await this.#choose(projectId, store, signal)
    if (fold) await this.#background.use(fold.build)
  }

  /** Has the store hold the fold that it should have, and returns that if it is still to be built. */
  async #choose(projectId: string, store: SnapshotStore, signal: AbortSignal): Promise<Fold | null> {
    let fold: Fold | undefined
    // The plan links the layers, which a save could otherwise replace.
    await store.undisturbed(async () => {
      const { manifest } = store
      const [layerCount, bytes] = this.#plan(projectId, store)
      signal.throwIfAborted()
      fold = this.#byKey.get(keyOf(projectId, manifest, layerCount))
      if (layerCount > 0 && !fold && this.#parts.hasRoomFor(bytes))
        fold = this.#add(projectId, store, layerCount, bytes)
      // The last one serves until the next is built.
      const wanted = [fold, this.find(projectId, manifest)].flatMap((each) => each ?? [])
      void this.#hold(store, wanted)
    })
    return fold?.fingerprint === null ? fold : null
  }

  /** How many layers to fold, and the size of the file. */
  #plan(projectId: string, store: SnapshotStore): [number, number] {
    const { memory, size } = store.manifest
    const folded = this.#fitting(projectId, store.manifest)[0]?.layerCount ?? 0
    if (!memory || totalBytes(memory.layers.slice(folded)) <= MAX_UNFOLDED_BYTES) return [folded, 0]
    const files = memory.layers.map((blob) => store.pathOf(blob))
    const visible = countVisiblePages(files, pagesIn(size.memoryMiB)).map((count) => count * PAGE_BYTES)
    return [layersToFold(visible, folded), visible.reduce((sum, bytes) => sum + bytes, memory.base?.bytes ?? 0)]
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
      if (!hasRoomFor(this.#promisedBytes + bytes)) throw new Error('the disk is short of room')
      this.#promisedBytes += bytes
      using _promise = { [Symbol.dispose]: (): void => void (this.#promisedBytes -= bytes) }
      if ((await findDamaged(sources.path, packs)).length > 0) throw new Error('a layer is damaged')
      const files = packs.map((blob) => blobPath(sources.path, blob))
      await unpack(files, fold.file, manifest.size.memoryMiB, fold.dropped.signal)
      fold.dropped.signal.throwIfAborted()
      fold.fingerprint = fingerprintOf(fold.file)
      for (const holder of fold.holders) void this.#hold(holder, [fold])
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

  async #hold(store: SnapshotStore, folds: Fold[]): Promise<void> {
    const released = (this.#held.get(store) ?? []).filter((fold) => !folds.includes(fold))
    if (folds.length > 0) this.#held.set(store, folds)
    else this.#held.delete(store)
    for (const fold of folds) fold.holders.add(store)
    for (const fold of released) fold.holders.delete(store)
    await Promise.all(released.filter(({ holders }) => holders.size === 0).map((fold) => this.#drop(fold)))
  }

  release(store: SnapshotStore): Promise<void> {
    return this.#hold(store, [])
  }

  /** Makes room on the disk. Wakes are slower for it, and nothing is lost. */
  async clear(): Promise<void> {
    await Promise.all([...this.#byKey.values()].map((fold) => this.#drop(fold)))
  }

  async #drop(fold: Fold): Promise<void> {
    if (fold.dropped.signal.aborted) return
    fold.dropped.abort()
    this.#byKey.delete(fold.key)
    for (const store of fold.holders) {
      const others = (this.#held.get(store) ?? []).filter((held) => held !== fold)
      void this.#hold(store, others)
    }
    // A build that has not begun only removes its sources.
    await fold.build()
    await Promise.all([remove(fold.file), this.#parts.onDrop(fold.file)]).catch((error: unknown) =>
      this.#parts.log.warn({ err: error }, 'a fold could not be removed'),
    )
  }
}
