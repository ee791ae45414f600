import fs from 'node:fs'
import path from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { Serial } from '../../protocol/serial.ts'
import {
  type Blob,
  BLOB_NAME,
  blobsOf,
  instantAfter,
  type Manifest,
  ownBytes,
  withoutMemory,
} from '../../protocol/snapshots.ts'
import { allocatedBytes, remove, scratch } from '../durable-files.ts'
import { faultPoint } from '../fault-point.ts'
import type { DiskFiles, Slot, Vmm } from '../vmm/vmm.ts'
import { emptyLayer, formatDisk } from './blank-disks.ts'
import { blobPath, linkBlobs, sealFile } from './blobs.ts'
import { type Disk, disksOf, readManifest, withLayers, writeManifest } from './manifest.ts'

const TOP_NAME = /^top-(\d+)-(\w+)$/

interface Top {
  number: number
  slot: string
  file: string
}

/**
 * One VM's folder: its latest snapshot, and the numbered writable disk layers, or tops, made since.
 * A disk is always the snapshot's layers and then its tops, so a crash at any step loses no write.
 */
export class SnapshotStore {
  readonly folder: string
  #manifest: Manifest | null = null
  readonly #changes = new Serial()

  constructor(folder: string) {
    this.folder = folder
  }

  /** Makes a folder whose first snapshot is this one. Its blobs are linked before the first await. */
  static async create(folder: string, manifest: Manifest, blobsFolder: string): Promise<SnapshotStore> {
    fs.mkdirSync(folder)
    linkBlobs(blobsOf(manifest), blobsFolder, folder)
    const store = new SnapshotStore(folder)
    await writeManifest(folder, manifest)
    store.#manifest = manifest
    return store
  }

  get manifest(): Manifest {
    return (this.#manifest ??= readManifest(this.folder))
  }

  pathOf(blob: Blob): string {
    return blobPath(this.folder, blob)
  }

  /** Whether the snapshot has the memory that this run ended with. */
  holdsRun(run: number): boolean {
    return this.manifest.run === run && this.manifest.memory !== null
  }

  /** Those that the snapshot lacks, lowest first. */
  #tops(slot?: Slot): Top[] {
    return fs
      .readdirSync(this.folder)
      .map((name) => {
        const [, number, itsSlot = ''] = TOP_NAME.exec(name) ?? []
        return { number: Number(number), slot: itsSlot, file: path.join(this.folder, name) }
      })
      .filter((top) => top.number > this.manifest.lastTop && (slot ?? top.slot) === top.slot)
      .toSorted((a, b) => a.number - b.number)
  }

  /** The highest top that the snapshot lacks, or the last that it includes. */
  get highestTop(): number {
    return this.#tops().at(-1)?.number ?? this.manifest.lastTop
  }

  emptyLayer({ sizeMiB }: Pick<Disk, 'sizeMiB'>): Promise<Buffer> {
    return emptyLayer(sizeMiB, this.folder)
  }

  /** Gives a paused VM whole disks under new tops, which ends its writes to any earlier ones. */
  async attachNewTops(vmm: Vmm, isWanted: (slot: Slot) => boolean = () => true): Promise<void> {
    const wanted = (): Disk[] => disksOf(this.manifest).filter(({ slot }) => isWanted(slot))
    const empties = await Promise.all(wanted().map((disk) => this.emptyLayer(disk)))
    if (empties.length === 0) return
    const number = this.highestTop + 1
    const disks = wanted().map(({ slot, sizeMiB, layers }, index): DiskFiles => {
      const earlier = this.#tops(slot).map(({ file }) => file)
      const top = path.join(this.folder, `top-${number}-${slot}`)
      // Written under another name first, since half a top would make the whole disk unreadable.
      fs.writeFileSync(`${top}.new`, empties[index] ?? '', { mode: 0o600 })
      fs.renameSync(`${top}.new`, top)
      for (const file of earlier) fs.chmodSync(file, 0o644)
      return {
        slot,
        sizeBytes: sizeMiB * 2 ** 20,
        layers: [...layers.map((blob) => this.pathOf(blob)), ...earlier],
        top,
      }
    })
    // No await comes between listing the layers and the VMM taking its links, so a publish cannot remove one.
    await vmm.attachDisks(disks)
  }

  async #isEmpty(disk: Disk, { file }: Top): Promise<boolean> {
    const empty = await this.emptyLayer(disk)
    const { size } = fs.statSync(file)
    // A shorter one was cut by a power failure before anything in it was flushed.
    return size < empty.length || (size === empty.length && fs.readFileSync(file).equals(empty))
  }

  /** Ends a paused VM's writes to its present tops, if it made any. Returns the last top that a save needs. */
  async cutDisks(vmm: Vmm): Promise<number> {
    for (const disk of disksOf(this.manifest)) {
      const [only, another] = this.#tops(disk.slot)
      if (only && !another && (await this.#isEmpty(disk, only))) continue
      const last = this.highestTop
      await this.attachNewTops(vmm)
      return last
    }
    return this.manifest.lastTop
  }

  /** Before a restore: whatever was written after the snapshot does not belong with its memory. */
  discardTops(): void {
    for (const { file } of this.#tops()) fs.rmSync(file)
  }

  /** Publishes a snapshot that includes the tops up to `lastTop`. `revise` adds any new blobs to the folder. */
  publish(lastTop: number, revise: (manifest: Manifest) => Manifest | Promise<Manifest>): Promise<void> {
    return this.#changes.add(async () => {
      let sealed = { ...this.manifest, lastTop: Math.max(lastTop, this.manifest.lastTop) }
      for (const disk of disksOf(this.manifest)) {
        const layers = [...disk.layers]
        for (const top of this.#tops(disk.slot).filter(({ number }) => number <= lastTop))
          if (!(await this.#isEmpty(disk, top))) layers.push(await sealFile(top.file, this.folder))
        sealed = withLayers(sealed, disk.slot, layers)
      }
      const manifest = this.#asLater(await revise(sealed))
      await faultPoint('save.sealed')
      await writeManifest(this.folder, manifest)
      this.#manifest = manifest
      await faultPoint('save.published')
      await this.#removeUnnamed()
    })
  }

  /** Uploads know a snapshot by its instant, so one with other blobs gets another, even if it holds the same. */
  #asLater(next: Manifest): Manifest {
    const { capturedAt } = this.manifest
    if (next.capturedAt > capturedAt || isDeepStrictEqual(blobsOf(next), blobsOf(this.manifest))) return next
    return { ...next, capturedAt: instantAfter(capturedAt, 0) }
  }

  /** No snapshot is published meanwhile. */
  undisturbed(work: () => Promise<void>): Promise<void> {
    return this.#changes.add(work)
  }

  async #removeUnnamed(): Promise<void> {
    const named = new Set(blobsOf(this.manifest).map(({ sha256 }) => sha256))
    const isStale = (name: string): boolean =>
      BLOB_NAME.test(name) ? !named.has(name) : Number(TOP_NAME.exec(name)?.[1]) <= this.manifest.lastTop
    await Promise.all(
      fs
        .readdirSync(this.folder)
        .filter(isStale)
        .map((name) => remove(path.join(this.folder, name))),
    )
  }

  /** Keeps all that reached the disks of a VM that has ended, and nothing of its memory. */
  async dropMemory(run: number): Promise<void> {
    await this.#changes.drained()
    if (this.manifest.memory === null && this.manifest.run === run && this.#tops().length === 0) return
    await this.publish(this.highestTop, (manifest) => ({
      ...withoutMemory(manifest),
      run,
      capturedAt: instantAfter(manifest.capturedAt, Date.now()),
    }))
  }

  /** Gives each disk that has no layer yet an empty filesystem. For use within `publish`. */
  async formatNewDisks(manifest: Manifest): Promise<Manifest> {
    let formatted = manifest
    for (const { slot, sizeMiB } of disksOf(manifest).filter(({ layers }) => layers.length === 0)) {
      await using disk = scratch(this.folder)
      await formatDisk(disk.path, sizeMiB, this.folder)
      formatted = withLayers(formatted, slot, [await sealFile(disk.path, this.folder)])
    }
    return formatted
  }

  /** The bytes that this VM has added to its template's. */
  ownBytes(): number {
    return this.#tops().reduce((sum, { file }) => sum + allocatedBytes(file), ownBytes(this.manifest))
  }
}
