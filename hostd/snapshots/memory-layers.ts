import fs from 'node:fs'
import { type GuestMemory, PAGE_BYTES } from '../vmm/vmm.ts'
import { pacer } from '../pace.ts'
import { BATCH_PAGES, Pack, PackWriter } from './page-pack.ts'

async function openPacks(files: string[], opened: AsyncDisposableStack): Promise<Pack[]> {
  const results = await Promise.allSettled(files.map(async (file) => opened.use(await Pack.open(file))))
  return results.map((result) => {
    if (result.status === 'rejected') throw result.reason
    return result.value
  })
}

/**
 * Writes a pack of the pages that differ from what the packs below it hold, lowest first, over zeros.
 * The kernel says only which pages were ever written, so each of those is compared.
 */
export async function captureLayer(
  memory: GuestMemory,
  below: string[],
  output: string,
  signal?: AbortSignal,
): Promise<void> {
  await using opened = new AsyncDisposableStack()
  const packs = await openPacks(below, opened)
  const writer = opened.use(await PackWriter.create(output))
  const [present, past] = [Buffer.allocUnsafe(BATCH_PAGES * PAGE_BYTES), Buffer.allocUnsafe(BATCH_PAGES * PAGE_BYTES)]
  const pace = pacer(signal)
  for await (const { first, count } of memory.writtenRuns(BATCH_PAGES)) {
    await pace()
    const [now, before] = [present.subarray(0, count * PAGE_BYTES), past.subarray(0, count * PAGE_BYTES).fill(0)]
    memory.read(first, now)
    for (const pack of packs) pack.overlay(first, before)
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

/** The function that it returns is true of each page once. */
function pageTaker(pageCount: number): (page: number) => boolean {
  const taken = new Uint8Array(Math.ceil(pageCount / 8))
  return (page) => {
    const [byte, bit] = [taken[page >>> 3] ?? 0, 1 << (page & 7)]
    taken[page >>> 3] = byte | bit
    return (byte & bit) === 0
  }
}

/** For each pack, lowest first, how many of its pages no higher one has. */
export async function countVisiblePages(layers: string[], pageCount: number): Promise<number[]> {
  await using opened = new AsyncDisposableStack()
  const takeIfFree = pageTaker(pageCount)
  const highestFirst = (await openPacks(layers, opened)).toReversed()
  return highestFirst.map((pack) => pack.count(takeIfFree)).toReversed()
}

/** Writes each page once, from the highest of the packs that has it. */
export async function restoreLayers(memory: GuestMemory, layers: string[], pageCount: number): Promise<void> {
  await using opened = new AsyncDisposableStack()
  const takeIfFree = pageTaker(pageCount)
  for (const pack of (await openPacks(layers, opened)).toReversed()) {
    for await (const runs of pack.runs(takeIfFree)) for (const { first, bytes } of runs) memory.write(first, bytes)
  }
}

/** Unpacks into a sparse file that a VMM can map. */
export async function unpack(packFile: string, output: string, sizeBytes: number): Promise<void> {
  await using pack = await Pack.open(packFile)
  await using file = await fs.promises.open(output, 'wx')
  await file.truncate(sizeBytes)
  for await (const runs of pack.runs()) {
    const written = await Promise.all(
      runs.map(({ first, bytes }) => file.write(bytes, 0, bytes.length, first * PAGE_BYTES)),
    )
    if (written.some(({ bytesWritten, buffer }) => bytesWritten < buffer.length))
      throw new Error("the host's disk is full")
  }
}
