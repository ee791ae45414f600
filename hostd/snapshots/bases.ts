import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import type { Size } from '../../protocol/sandboxes.ts'
import { ask } from '../channel/guest-call.ts'
import { GuestExecResult, NoResult } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import { allocatedBytes, flush, remove, scratch, scratchPath } from '../durable-files.ts'
import type { Log } from '../log.ts'
import type { Hypervisor } from '../vmm/vmm.ts'
import { formatDisk } from './blank-disks.ts'
import { type Blob, sealFile } from './blobs.ts'
import { BOOT_TIMEOUT_MS, bootGuest } from './boot.ts'
import type { BootFiles } from './guest-files.ts'
import { type Manifest, MANIFEST_FILE, readManifest } from './manifest.ts'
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
  const blank = { disk: [], sharedDiskLayers: 0, memory: null, run: 0, lastTop: 0 }
  const manifest: Manifest = {
    format: 1,
    capturedAt: '',
    hardware: hypervisor.hardware,
    size,
    kernel,
    initramfs,
    image,
    ...blank,
  }
  const store = await SnapshotStore.create(folder, manifest, files.folder)
  await using disk = scratch(folder)
  await formatDisk(disk.path, size.diskMiB, folder)
  await store.publish(0, async () => ({ ...manifest, disk: [await sealFile(disk.path, folder)] }))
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
    const base = await this.#entry(name, (draft) => this.#build(size, draft))
    return SnapshotStore.create(folder, readManifest(base), base)
  }

  /** A VMM can write to the file that it maps, so each project gets a copy of its own. */
  memoryFile(projectId: string, store: SnapshotStore, base: Blob): Promise<string> {
    return this.#entry(`memory-${projectId}-${base.sha256.slice(0, 32)}`, async (draft) => {
      await unpack(store.pathOf(base), draft, store.manifest.size.memoryMiB * 2 ** 20)
      // Open to the uids of that project's VMMs, which reach it only through their jails.
      fs.chmodSync(draft, 0o666)
      await flush(draft)
    })
  }

  /** The path of a blob that stays there for as long as it is the current image, unlike a sandbox's link. */
  sharedImage(store: SnapshotStore): string {
    const { image } = store.manifest
    return image.sha256 === this.#files.image.sha256 ? path.join(this.#files.folder, image.sha256) : store.pathOf(image)
  }

  async #entry(name: string, build: (draft: string) => Promise<void>): Promise<string> {
    const entry = path.join(this.#folder, name)
    if (!fs.existsSync(entry)) {
      const building = this.#building.get(name) ?? this.#add(entry, build).finally(() => this.#building.delete(name))
      this.#building.set(name, building)
      await building
    }
    const now = new Date()
    fs.utimesSync(entry, now, now)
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
      await new Saver(store).save(vmm, 0, async () => {})
    } finally {
      await vmm.kill()
    }
    await store.publish(store.highestTop, async ({ memory, ...manifest }) => ({
      ...manifest,
      sharedDiskLayers: manifest.disk.length,
      memory: memory && { ...memory, base: memory.layers[0] ?? null, layers: [] },
    }))
    this.#log.info({ size, ms: Math.round(performance.now() - started) }, 'built a base')
  }

  #bytesOf(entry: string): number {
    if (!fs.existsSync(path.join(entry, MANIFEST_FILE))) return allocatedBytes(entry)
    const { disk, memory } = readManifest(entry)
    return disk.reduce((sum, { bytes }) => sum + bytes, memory?.base?.bytes ?? 0)
  }

  async #evict(): Promise<void> {
    const entries = fs
      .readdirSync(this.#folder)
      .filter((name) => /^(base|memory)-/.test(name))
      .map((name) => path.join(this.#folder, name))
      .map((entry) => ({ entry, bytes: this.#bytesOf(entry), usedAtMs: fs.statSync(entry).mtimeMs }))
      .toSorted((a, b) => b.usedAtMs - a.usedAtMs)
    let totalBytes = 0
    const evicted = entries
      .filter(
        ({ bytes, usedAtMs }) => (totalBytes += bytes) > this.#budgetBytes && Date.now() - usedAtMs > EVICTION_GRACE_MS,
      )
      .map(({ entry }) => {
        // Renamed first, so that nobody finds half of an entry.
        const doomed = scratchPath(this.#folder)
        fs.renameSync(entry, doomed)
        return doomed
      })
    await Promise.all(evicted.map(remove))
  }
}
