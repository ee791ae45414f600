import fs from 'node:fs'
import os from 'node:os'
import { Slots } from '../../protocol/slots.ts'
import { within } from '../../protocol/within.ts'
import { faultPoint } from '../fault-point.ts'
import type { Log } from '../log.ts'
import { Pool } from '../pool.ts'
import type { Hypervisor, Vmm, VmmSpec } from '../vmm/vmm.ts'
import type { Bases } from './bases.ts'
import type { Folds } from './folds.ts'
import { pagesIn, restoreLayers } from './memory-layers.ts'
import type { SnapshotStore } from './store.ts'

/** The private memory of a VMM that has run no guest. */
export const PARKED_BYTES = 32 << 20
const TURNS = os.availableParallelism()
/** One slow restore holds up the next for no longer than this. */
export const MAX_TURN_MS = 1000

interface Parts {
  hypervisor: Hypervisor
  bases: Bases
  folds: Folds
  parkedLimit: number
  log: Log
}

/** Turns snapshots into paused VMs. */
export class Restorer {
  /** VMMs that have run no guest, and belong to no sandbox. */
  readonly #parked: Pool<VmmSpec, Vmm>
  /** Apart, since each serves one snapshot alone, and must not push out those that serve many. */
  readonly #parkedForFolds: Pool<VmmSpec, Vmm>
  readonly #parts: Parts
  readonly #turns = new Slots(TURNS)
  #turnCount = 0

  constructor(parts: Parts) {
    this.#parts = parts
    const { parkedLimit, log } = parts
    const pool = (limit: number, perSpec: number): Pool<VmmSpec, Vmm> =>
      new Pool({
        name: 'parked VMM',
        limit,
        perSpec,
        make: (spec) => this.#park(spec),
        discard: (vmm) => vmm.kill(),
        log,
      })
    this.#parked = pool(parkedLimit, 2)
    this.#parkedForFolds = pool(Math.floor(parkedLimit / 2), 0)
  }

  get parkedBytes(): number {
    return (this.#parked.size + this.#parkedForFolds.size) * PARKED_BYTES
  }

  /** Whether another restore would have to wait for its turn. */
  get isCrowded(): boolean {
    return this.#turnCount >= TURNS
  }

  forgetFold(file: string): Promise<void> {
    return this.#parkedForFolds.forget(({ memoryFile }) => memoryFile === file)
  }

  async close(): Promise<void> {
    await Promise.all([this.#parked.close(), this.#parkedForFolds.close()])
  }

  async #park(spec: VmmSpec): Promise<Vmm> {
    await using undo = new AsyncDisposableStack()
    const vmm = undo.adopt(await this.#parts.hypervisor.start(spec), (started) => started.kill())
    await vmm.warm()
    undo.move()
    return vmm
  }

  /** Wakes that share the cores all end late. In turns, of one for each core, most end much sooner. */
  awaitTurn(over: Promise<unknown>): Promise<void> {
    this.#turnCount++
    return new Promise((begin) => {
      void this.#turns.use(async () => {
        begin()
        await within(MAX_TURN_MS, over)
        this.#turnCount--
      })
    })
  }

  async #plan(projectId: string, store: SnapshotStore): Promise<{ spec: VmmSpec; foldedLayers: number }> {
    const { bases, folds } = this.#parts
    const image = await bases.sharedImage(store)
    const { hardware, size, memory } = store.manifest
    const fold = folds.find(projectId, store.manifest)
    const memoryFile = fold?.file ?? (memory?.base ? await bases.memoryFile(projectId, store, memory.base) : null)
    return { spec: { hardware, size, image, memoryFile, boot: null }, foldedLayers: fold?.layerCount ?? 0 }
  }

  /** A VMM is started with its memory file, so a sandbox that has one of its own needs a VMM parked for it. */
  async expect(projectId: string, store: SnapshotStore): Promise<void> {
    if (this.#parts.folds.find(projectId, store.manifest))
      this.#parkedForFolds.expect((await this.#plan(projectId, store)).spec)
  }

  async #start(projectId: string, store: SnapshotStore): Promise<{ vmm: Vmm; foldedLayers: number }> {
    const { spec, foldedLayers } = await this.#plan(projectId, store)
    const parked = await (foldedLayers > 0 ? this.#parkedForFolds : this.#parked).take(spec)
    if (parked?.isAlive) return { vmm: parked, foldedLayers }
    await parked?.kill()
    try {
      return { vmm: await this.#parts.hypervisor.start(spec), foldedLayers }
    } catch (error) {
      const isDropped = foldedLayers > 0 && this.#parts.folds.find(projectId, store.manifest)?.file !== spec.memoryFile
      if (!isDropped) throw error
      return this.#start(projectId, store)
    }
  }

  async restore(projectId: string, store: SnapshotStore): Promise<Vmm> {
    const { size, memory } = store.manifest
    if (!memory) throw new Error('the snapshot has no memory to restore')
    const { vmm, foldedLayers } = await this.#start(projectId, store)
    try {
      store.discardTops()
      using pages = vmm.openMemory()
      const layers = memory.layers.slice(foldedLayers).map((blob) => store.pathOf(blob))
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
}
