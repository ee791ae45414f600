import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { randomText } from '../../protocol/ids.ts'
import type { Size } from '../../protocol/sandboxes.ts'
import { type Blob, blobsOf, type Manifest } from '../../protocol/snapshots.ts'
import { ask } from '../channel/guest-call.ts'
import { GuestExecResult, NoResult } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import { allocatedBytes, remove, scratch, scratchPath } from '../durable-files.ts'
import type { Log } from '../log.ts'
import type { Hypervisor } from '../vmm/vmm.ts'
import { blobPath, findDamaged, fingerprintOf, isIntact, linkBlobs } from './blobs.ts'
import { BOOT_TIMEOUT_MS, bootGuest } from './boot.ts'
import type { BootFiles } from './guest-files.ts'
import { readManifest } from './manifest.ts'
import { unpack } from './memory-layers.ts'
import { Saver } from './saver.ts'
import { SnapshotStore } from './store.ts'

/** What nearly every first command needs is read once here, and then shared by all clones. */
const WARM_UP = '/bin/true; ls / | cat; git --version; cat /etc/hosts /etc/machine-id'
/** An entry that was used this recently may be about to be linked, so it is not evicted. */
const EVICTION_GRACE_MS = 60_000

async function warmUp(link: Link): Promise<void> {
  const command = { id: 'warm-up', script: WARM_UP, user: 'user', sudo: true }
  await ask(link, { op: 'exec', command }, GuestExecResult, BOOT_TIMEOUT_MS)
  await ask(link, { op: 'removeProcess', id: command.id }, NoResult, BOOT_TIMEOUT_MS)
  link.control({ op: 'suspend' })
  await ask(link, { op: 'sync' }, NoResult, BOOT_TIMEOUT_MS)
}

/** Makes a store whose disk is freshly formatted and which has no memory. */
export async function createBlankStore(
  folder: string,
  size: Size,
  files: BootFiles,
  hypervisor: Hypervisor,
): Promise<SnapshotStore> {
  const { kernel, initramfs, image } = files
  const blank = { disk: [], sharedDiskLayers: 0, volumes: [], memory: null, run: 0, lastTop: 0 }
  const manifest: Manifest = {
    format: 1,
    capturedAt: new Date().toISOString(),
    isSynced: true,
    killsExecs: false,
    hardware: hypervisor.hardware,
    size,
    kernel,
    initramfs,
    image,
    ...blank,
  }
  const store = await SnapshotStore.create(folder, manifest, files.folder)
  await store.publish(0, () => store.formatNewDisks(manifest))
  return store
}

/**
 * A cache of booted, warmed guests, one per size, and of the memory files unpacked from them. A sandbox
 * has its own links to the blobs that it needs, so any entry can be evicted.
 */
export class Bases {
  readonly #folder: string
  readonly #files: BootFiles
  readonly #hypervisor: Hypervisor
  readonly #budgetBytes: number
  readonly #log: Log
  readonly #building = new Map<string, Promise<void>>()
  readonly #usedAtMs = new Map<string, number>()
  readonly #unpacked = new Map<string, { name: string; fingerprint?: string | null }>()

  constructor(folder: string, files: BootFiles, hypervisor: Hypervisor, budgetBytes: number, log: Log) {
    this.#folder = folder
    this.#files = files
    this.#hypervisor = hypervisor
    this.#budgetBytes = budgetBytes
    this.#log = log
  }

  /** Makes a sandbox's folder, with the base of its size as its first snapshot. */
  async clone(size: Size, folder: string): Promise<SnapshotStore> {
    const { kernel, initramfs, image } = this.#files
    const recipe = [
      this.#hypervisor.hardware,
      size.vcpus,
      size.memoryMiB,
      size.diskMiB,
      kernel,
      initramfs,
      image,
      WARM_UP,
    ]
    const name = `base-${createHash('sha256').update(JSON.stringify(recipe)).digest('hex').slice(0, 32)}`
    const entry = (): Promise<string> => this.#entry(name, (draft) => this.#build(size, draft))
    const found = await entry()
    const ownBlobs = blobsOf(readManifest(found)).filter(
      ({ sha256 }) => !fs.existsSync(path.join(this.#files.folder, sha256)),
    )
    if ((await findDamaged(found, ownBlobs)).length > 0) await remove(this.#doom(found))
    const base = await entry()
    return SnapshotStore.create(folder, readManifest(base), base)
  }

  /**
   * A VMM can write to the file that it maps, so each project gets a copy of its own. It has no hash, so it is used only
   * while it is as this process left it. The next has another name, by which VMMs that were parked with it are passed over.
   */
  async memoryFile(projectId: string, store: SnapshotStore, base: Blob): Promise<string> {
    const key = `memory-${projectId}-${base.sha256.slice(0, 32)}`
    let known = this.#unpacked.get(key)
    if (!known || (known.fingerprint && known.fingerprint !== fingerprintOf(path.join(this.#folder, known.name))))
      this.#unpacked.set(key, (known = { name: `${key}-${randomText(8)}` }))
    const file = await this.#entry(known.name, async (draft) => {
      const earlier = fs.globSync(`${key}-*`, { cwd: this.#folder })
      await Promise.all(earlier.map((name) => remove(this.#doom(path.join(this.#folder, name)))))
      await unpack([store.pathOf(base)], draft, store.manifest.size.memoryMiB)
    })
    known.fingerprint ??= fingerprintOf(file)
    return file
  }

  /** The folders in which an image may be, whichever sandbox brought it. */
  foldersOf(image: Blob): string[] {
    return [this.#files.folder, path.join(this.#folder, `image-${image.sha256}`)]
  }

  /** A path of the store's image that outlasts the sandbox, so that a VMM parked with it can serve another. */
  async sharedImage(store: SnapshotStore): Promise<string> {
    const { image } = store.manifest
    const keep = async (draft: string): Promise<void> => {
      fs.mkdirSync(draft)
      linkBlobs([image], store.folder, draft)
    }
    const isOwn = image.sha256 === this.#files.image.sha256
    const folder = isOwn ? this.#files.folder : await this.#entry(`image-${image.sha256}`, keep)
    return blobPath((await isIntact(folder, image)) ? folder : store.folder, image)
  }

  async #entry(name: string, build: (draft: string) => Promise<void>): Promise<string> {
    const entry = path.join(this.#folder, name)
    if (!fs.existsSync(entry)) {
      const building = this.#building.get(name) ?? this.#add(entry, build).finally(() => this.#building.delete(name))
      this.#building.set(name, building)
      await building
    }
    this.#usedAtMs.set(entry, Date.now())
    return entry
  }

  async #add(entry: string, build: (draft: string) => Promise<void>): Promise<void> {
    await using draft = scratch(this.#folder)
    await build(draft.path)
    await this.#evict()
    fs.renameSync(draft.path, entry)
  }

  async #build(size: Size, folder: string): Promise<void> {
    const started = performance.now()
    const store = await createBlankStore(folder, size, this.#files, this.#hypervisor)
    const vmm = await bootGuest(store, this.#hypervisor, { prepare: warmUp })
    try {
      await new Saver(store).save(vmm, { run: 0, isSynced: true, isPrepared: false }, async () => {})
    } finally {
      await vmm.kill()
    }
    await store.publish(store.highestTop, ({ memory, ...manifest }) => ({
      ...manifest,
      sharedDiskLayers: manifest.disk.length,
      memory: memory && { ...memory, base: memory.layers[0] ?? null, layers: [] },
    }))
    this.#log.info({ size, ms: Math.round(performance.now() - started) }, 'built a base')
  }

  #bytesOf(entry: string): number {
    const [kind, hash = ''] = path.basename(entry).split('-')
    if (kind !== 'base') return allocatedBytes(kind === 'image' ? path.join(entry, hash) : entry)
    const { disk, memory } = readManifest(entry)
    return disk.reduce((sum, { bytes }) => sum + bytes, memory?.base?.bytes ?? 0)
  }

  async #evict(): Promise<void> {
    const entries = fs
      .readdirSync(this.#folder)
      .filter((name) => /^(base|memory|image)-/.test(name))
      .map((name) => path.join(this.#folder, name))
      .map((entry) => ({
        entry,
        bytes: this.#bytesOf(entry),
        usedAtMs: this.#usedAtMs.get(entry) ?? fs.statSync(entry).mtimeMs,
      }))
      .toSorted((a, b) => b.usedAtMs - a.usedAtMs)
    let totalBytes = 0
    const evicted = entries
      .filter(
        ({ bytes, usedAtMs }) => (totalBytes += bytes) > this.#budgetBytes && Date.now() - usedAtMs > EVICTION_GRACE_MS,
      )
      .map(({ entry }) => this.#doom(entry))
    await Promise.all(evicted.map(remove))
  }

  /** Renames an entry before it is removed, so that nobody finds half of it. */
  #doom(entry: string): string {
    this.#usedAtMs.delete(entry)
    const doomed = scratchPath(this.#folder)
    if (fs.existsSync(entry)) fs.renameSync(entry, doomed)
    return doomed
  }
}
