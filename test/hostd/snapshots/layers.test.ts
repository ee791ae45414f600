import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import * as fc from 'fast-check'
import { afterAll, expect, test } from 'vitest'
import { ChangedPages, copyPages } from '../../../hostd/snapshots/changed-pages.ts'
import {
  layersToFold,
  layersToKeep,
  MAX_LAYERS,
  MAX_UNFOLDED_BYTES,
  memoryLayersToKeep,
} from '../../../hostd/snapshots/fold-plan.ts'
import { captureLayer, countVisiblePages, restoreLayers, unpack } from '../../../hostd/snapshots/memory-layers.ts'
import { Pack } from '../../../hostd/snapshots/page-pack.ts'
import { PageSet } from '../../../hostd/snapshots/page-set.ts'
import { edits, mapping, MEMORY_MIB, PAGES, scribble } from './mapping.ts'

const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'catnap-layers-'))
afterAll(() => fs.rmSync(folder, { recursive: true }))
let fileCount = 0
const newFile = () => path.join(folder, String(fileCount++))

const ALL = new PageSet(PAGES).addRun({ first: 0, count: PAGES })
const capture = (memory, below, output, signal) =>
  captureLayer({ memory, changed: ALL, below, replaced: [] }, output, signal)

async function mapped(packs) {
  const file = newFile()
  await unpack(packs, file, MEMORY_MIB)
  return fs.readFileSync(file)
}

test('a base and its layers give back the memory of the last save, however it was tracked, merged and folded', async () => {
  const save = fc.record({
    changes: edits,
    keep: fc.nat(6),
    fold: fc.nat(6),
    isUrgent: fc.boolean(),
    next: fc.constantFrom('goes on', 'is given up', 'is restored', 'is adopted'),
  })
  await fc.assert(
    fc.asyncProperty(edits, fc.boolean(), fc.array(save, { maxLength: 6 }), async (booted, canTrack, saves) => {
      const [base, original] = [newFile(), mapping()]
      scribble(original, booted)
      await capture(original, [], base)
      let [memory, tracked, layers] = [mapping(await mapped([base]), canTrack), new ChangedPages(PAGES), []]
      expect(memory.bytes.equals(original.bytes)).toBe(true)

      for (const { changes, keep, fold, isUrgent, next } of saves) {
        scribble(memory, changes)
        const changed = await tracked.collect(memory, { isUrgent })
        if (next === 'is adopted') tracked = new ChangedPages(PAGES)
        if (next === 'is given up' || next === 'is adopted') continue
        const [kept, replaced, layer] = [layers.slice(0, keep), layers.slice(keep), newFile()]
        const source = isUrgent ? copyPages(memory, changed) : memory
        await captureLayer({ memory: source, changed, below: [base, ...kept], replaced }, layer)
        tracked.clear()
        layers = [...kept, layer]
        const restored = mapping(await mapped([base, ...layers.slice(0, fold)]), canTrack)
        await restoreLayers(restored, layers.slice(fold), PAGES)
        expect(restored.bytes.equals(memory.bytes)).toBe(true)
        if (next === 'is restored') [memory, tracked] = [restored, new ChangedPages(PAGES)]
      }
      for (const name of fs.readdirSync(folder)) fs.rmSync(path.join(folder, name))
    }),
    { numRuns: 60 },
  )
})

test('once writes are tracked, a save looks only at the pages that were written since the last', async () => {
  const [memory, tracked] = [mapping(undefined, true), new ChangedPages(PAGES)]
  scribble(memory, [[0, 300, 1]])
  expect((await tracked.collect(memory, { isUrgent: true })).size).toBe(300)
  tracked.clear()
  scribble(memory, [[10, 2, 2]])
  expect([...(await tracked.collect(memory, { isUrgent: true })).runs(9)]).toEqual([{ first: 10, count: 2 }])
})

test("a set's runs are its pages, in order", async () => {
  await fc.assert(
    fc.property(fc.array(fc.nat(PAGES - 1)), fc.integer({ min: 1, max: 9 }), fc.nat(PAGES), (pages, most, first) => {
      const set = new PageSet(PAGES)
      for (const page of pages) set.add(page)
      const runs = [...set.copy().runs(most, { first, count: PAGES - first })]
      const listed = runs.flatMap((run) => Array.from({ length: run.count }, (_, index) => run.first + index))
      expect(listed).toEqual([...new Set(pages)].filter((page) => page >= first).toSorted((a, b) => a - b))
      expect(runs.filter(({ count }) => count > most)).toEqual([])
      expect(set.size).toBe(new Set(pages).size)
    }),
  )
})

test('a fold leaves a restore little to write, and is not made again while that holds', async () => {
  const sizes = fc.array(fc.oneof(fc.nat(1 << 20), fc.nat(1 << 28)), { maxLength: MAX_LAYERS })
  await fc.assert(
    fc.property(sizes, fc.nat(MAX_LAYERS), (visible, before) => {
      const folded = layersToFold(visible, Math.min(before, visible.length))
      expect(folded).toBeGreaterThanOrEqual(Math.min(before, visible.length))
      expect(visible.slice(folded).reduce((sum, bytes) => sum + bytes, 0)).toBeLessThanOrEqual(MAX_UNFOLDED_BYTES)
      expect(layersToFold(visible, folded)).toBe(folded)
    }),
  )
})

test('a pack that is cut short, or is of a later format, is refused', async () => {
  const [file, memory] = [newFile(), mapping()]
  scribble(memory, [[3, 2, 1]])
  await capture(memory, [], file)
  const whole = fs.readFileSync(file)
  await fc.assert(
    fc.asyncProperty(fc.nat(whole.length - 1), fc.boolean(), async (length, fromStart) => {
      fs.writeFileSync(file, fromStart ? whole.subarray(0, length) : whole.subarray(whole.length - length))
      expect(() => new Pack(file)).toThrow(/damaged/)
    }),
  )
  whole.writeUInt32LE(2, whole.length - 8)
  fs.writeFileSync(file, whole)
  expect(() => new Pack(file)).toThrow(/format 2/)
})

test('a capture stops when it is told to', async () => {
  const memory = mapping()
  scribble(memory, [[0, PAGES, 1]])
  await expect(capture(memory, [], newFile(), AbortSignal.abort())).rejects.toThrow(/abort/)
})

test('a page counts for the highest layer that has it', async () => {
  const [memory, layers] = [mapping(), []]
  for (const edit of [
    [0, 100, 1],
    [90, 30, 2],
    [95, 10, 3],
  ]) {
    scribble(memory, [edit])
    layers.push(newFile())
    await capture(memory, layers.slice(0, -1), layers.at(-1))
  }
  expect(countVisiblePages(layers, PAGES)).toEqual([90, 20, 10])
})

test('layers stay few, and large old ones are not copied again for small new ones', async () => {
  const old = fc.array(fc.integer({ min: 1e8, max: 1e9 }), { minLength: 1, maxLength: MAX_LAYERS / 2 })
  const small = fc.array(fc.integer({ min: 1, max: 1000 }), { minLength: 50, maxLength: 200 })
  await fc.assert(
    fc.asyncProperty(old, small, async (large, saves) => {
      let sizes = large
      for (const size of saves) {
        const kept = memoryLayersToKeep(sizes, () => sizes)
        sizes = [...sizes.slice(0, kept), sizes.slice(kept).reduce((sum, each) => sum + each, size)]
        expect(sizes.length).toBeLessThanOrEqual(MAX_LAYERS)
        expect(kept).toBeGreaterThanOrEqual(large.length)
      }
    }),
  )
  expect(layersToKeep(Array.from({ length: 17 }, (_, index) => 3 ** (20 - index)))).toBe(MAX_LAYERS / 2)
  expect(memoryLayersToKeep([1e8, 1e8, 1e8], () => [0, 0, 1e8])).toBe(0)
})

test('a layer is not copied again for the sake of pages that were written over and over', async () => {
  const sizes = [1000, ...Array(MAX_LAYERS - 1).fill(100)]
  const visible = [900, ...Array(MAX_LAYERS - 2).fill(0), 100]
  expect(memoryLayersToKeep(sizes, () => visible)).toBe(1)
})
