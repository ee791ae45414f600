import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { randomText } from '../../protocol/ids.ts'
import { type Blob, blobsOf, totalBytes } from '../../protocol/snapshots.ts'
import { allocatedBytes, remove, scratch, scratchPath } from '../durable-files.ts'
import type { Log } from '../log.ts'
import { SharedWork } from '../shared-work.ts'
import { BuiltInImages } from '../templates/built-in-images.ts'
import type { Hypervisor } from '../vmm/vmm.ts'
import { type BaseSpec, buildBase, type Sponsor, WARM_UP } from './base-builder.ts'
import { blobPath, findDamaged, fingerprintOf, isIntact, linkBlobs } from './blobs.ts'
import type { BootFiles } from './guest-files.ts'
import { readManifest } from './manifest.ts'
import { unpack } from './memory-layers.ts'
import { SnapshotStore } from './store.ts'

/** An entry that was used this recently may be about to be linked, so it is not evicted. */
const EVICTION_GRACE_MS = 60_000

/**
 * A cache of booted, warmed guests, one per template and size, and of the memory files unpacked from them. A sandbox
 * has its own links to the blobs that it needs, so any entry can be evicted.
 */
export class Bases {
  readonly #folder: string
  readonly #files: BootFiles
  readonly #hypervisor: Hypervisor
  readonly #budgetBytes: number
  readonly #log: Log
  readonly #images: BuiltInImages
  readonly #building = new SharedWork<void>()
  readonly #usedAtMs = new Map<string, number>()
  readonly #unpacked = new Map<string, { name: string; fingerprint?: string | null }>()

  constructor(folder: string, files: BootFiles, hypervisor: Hypervisor, budgetBytes: number, log: Log) {
    this.#folder = folder
    this.#files = files
    this.#hypervisor = hypervisor
    this.#budgetBytes = budgetBytes
    this.#log = log
    this.#images = new BuiltInImages(files, log)
  }

  /** Makes a sandbox's folder, with its base as its first snapshot. Without a sponsor, only the plain one is ever built. */
  async clone(spec: BaseSpec, folder: string, sponsor?: Sponsor): Promise<SnapshotStore> {
    const { recipe, size, sudo } = spec
    const image = recipe.kind === 'built' ? recipe.image : await this.#images.get(recipe.name, sponsor?.signal)
    const { kernel, initramfs } = this.#files
    const template = recipe.kind === 'built' ? recipe.id : recipe.name
    const { vcpus, memoryMiB, diskMiB } = size
    const key = [
      this.#hypervisor.hardware,
      vcpus,
      memoryMiB,
      diskMiB,
      kernel,
      initramfs,
      image,
      template,
      sudo,
      WARM_UP,
    ]
    const name = `base-${createHash('sha256').update(JSON.stringify(key)).digest('hex').slice(0, 32)}`
    const build = async (draft: string): Promise<void> => {
      if (!sponsor && template !== 'base') throw new Error(`the host has no base of the template ${template}`)
      const started = performance.now()
      await buildBase({ files: this.#files, hypervisor: this.#hypervisor }, { ...spec, image }, draft, sponsor)
      this.#log.info({ template, size, ms: Math.round(performance.now() - started) }, 'built a base')
    }
    const entry = (): Promise<string> => this.#entry(name, build, sponsor?.signal)
    const found = await entry()
    if ((await findDamaged(found, this.#ownBlobsOf(found))).length > 0) await remove(this.#doom(found))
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
    const isOwn = fs.existsSync(blobPath(this.#files.folder, image))
    const folder = isOwn ? this.#files.folder : await this.keepImage(image, store.folder)
    return blobPath((await isIntact(folder, image)) ? folder : store.folder, image)
  }

  /** Returns the folder that it is kept in. */
  keepImage(image: Blob, from: string): Promise<string> {
    return this.#entry(`image-${image.sha256}`, async (draft) => {
      fs.mkdirSync(draft)
      linkBlobs([image], from, draft)
    })
  }

  async #entry(name: string, build: (draft: string) => Promise<void>, signal?: AbortSignal): Promise<string> {
    const entry = path.join(this.#folder, name)
    if (!fs.existsSync(entry)) await this.#building.join(name, () => this.#add(entry, build), signal)
    this.#usedAtMs.set(entry, Date.now())
    return entry
  }

  async #add(entry: string, build: (draft: string) => Promise<void>): Promise<void> {
    await using draft = scratch(this.#folder)
    await build(draft.path)
    await this.#evict()
    fs.renameSync(draft.path, entry)
  }

  #ownBlobsOf(base: string): Blob[] {
    return blobsOf(readManifest(base)).filter((blob) => !fs.existsSync(blobPath(this.#files.folder, blob)))
  }

  #bytesOf(entry: string): number {
    const [kind, hash = ''] = path.basename(entry).split('-')
    if (kind !== 'base') return allocatedBytes(kind === 'image' ? path.join(entry, hash) : entry)
    return totalBytes(this.#ownBlobsOf(entry))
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
    let keptBytes = 0
    const evicted = entries
      .filter(
        ({ bytes, usedAtMs }) => (keptBytes += bytes) > this.#budgetBytes && Date.now() - usedAtMs > EVICTION_GRACE_MS,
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
