import fs from 'node:fs'
import { type GuestMemory, PAGE_BYTES } from '../vmm/vmm.ts'
import { pacer } from '../pace.ts'
import type { PageSource } from './changed-pages.ts'
import { BATCH_PAGES, Pack, PackWriter } from './page-pack.ts'
import { PageSet } from './page-set.ts'

function openPacks(files: string[], opened: DisposableStack): Pack[] {
  return files.map((file) => opened.use(new Pack(file)))
}

export interface Capture {
  /** Only the changed pages are read from it. */
  memory: PageSource
  /** At least those that differ from what the packs hold together, over zeros. */
  changed: PageSet
  /** Lowest first. */
  below: string[]
  /** The packs above those, whose place the new one takes. */
  replaced: string[]
}

/** Writes a pack of the pages that differ from what the packs below it hold. */
export async function captureLayer(capture: Capture, output: string, signal?: AbortSignal): Promise<void> {
  const { memory, changed } = capture
  using opened = new DisposableStack()
  const [below, replaced] = [openPacks(capture.below, opened), openPacks(capture.replaced, opened)]
  const candidates = changed.copy()
  for (const pack of replaced) pack.count(candidates.add)
  await using writer = await PackWriter.create(output)
  const [present, past] = [Buffer.allocUnsafe(BATCH_PAGES * PAGE_BYTES), Buffer.allocUnsafe(BATCH_PAGES * PAGE_BYTES)]
  const pace = pacer(signal)
  for (const run of candidates.runs(BATCH_PAGES)) {
    await pace()
    const { first, count } = run
    const [now, before] = [present.subarray(0, count * PAGE_BYTES), past.subarray(0, count * PAGE_BYTES).fill(0)]
    for (const pack of replaced) pack.overlay(first, now)
    for (const part of changed.runs(count, run)) {
      const start = (part.first - first) * PAGE_BYTES
      memory.read(part.first, now.subarray(start, start + part.count * PAGE_BYTES))
    }
    for (const pack of below) pack.overlay(first, before)
    for (let start = 0; start < now.length; start += PAGE_BYTES) {
      const end = start + PAGE_BYTES
      if (now.compare(before, start, end, start, end) !== 0)
        writer.add(first + start / PAGE_BYTES, now.subarray(start, end))
    }
    await writer.spill()
  }
  await writer.finish()
}

export function pagesIn(memoryMiB: number): number {
  return (memoryMiB * 2 ** 20) / PAGE_BYTES
}

/** For each pack, lowest first, how many of its pages no higher one has. */
export function countVisiblePages(layers: string[], pageCount: number): number[] {
  using opened = new DisposableStack()
  const takeIfFree = new PageSet(pageCount).add
  const highestFirst = openPacks(layers, opened).toReversed()
  return highestFirst.map((pack) => pack.count(takeIfFree)).toReversed()
}

/** Each page once, from the highest of the packs that has it. */
async function* visibleRuns(layers: string[], pageCount: number): AsyncGenerator<{ first: number; bytes: Buffer }[]> {
  using opened = new DisposableStack()
  const takeIfFree = new PageSet(pageCount).add
  const batch = Buffer.allocUnsafe(BATCH_PAGES * PAGE_BYTES)
  const pace = pacer()
  for (const pack of openPacks(layers, opened).toReversed()) {
    for await (const runs of pack.runs(takeIfFree, batch)) {
      yield runs
      await pace()
    }
  }
}

export async function restoreLayers(memory: GuestMemory, layers: string[], pageCount: number): Promise<void> {
  for await (const runs of visibleRuns(layers, pageCount))
    for (const { first, bytes } of runs) memory.write(first, bytes)
}

/** Unpacks into a sparse file that the VMMs of one project can map. They reach it only through their jails. */
export async function unpack(packs: string[], output: string, memoryMiB: number, signal?: AbortSignal): Promise<void> {
  await using file = await fs.promises.open(output, 'wx')
  await file.truncate(memoryMiB * 2 ** 20)
  await file.chmod(0o666)
  for await (const runs of visibleRuns(packs, pagesIn(memoryMiB))) {
    signal?.throwIfAborted()
    const written = await Promise.all(
      runs.map(({ first, bytes }) => file.write(bytes, 0, bytes.length, first * PAGE_BYTES)),
    )
    if (written.some(({ bytesWritten, buffer }) => bytesWritten < buffer.length))
      throw new Error("the host's disk is full")
  }
}
