import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import * as fc from 'fast-check'
import { afterAll, expect, test } from 'vitest'
import { layersToKeep, MAX_LAYERS, memoryLayersToKeep } from '../../../hostd/snapshots/fold-plan.ts'
import { captureLayer, countVisiblePages, restoreLayers, unpack } from '../../../hostd/snapshots/memory-layers.ts'
import { Pack } from '../../../hostd/snapshots/page-pack.ts'

const PAGE = 4096
const PAGES = 600
const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'catnap-layers-'))
afterAll(() => fs.rmSync(folder, { recursive: true }))
let fileCount = 0
const newFile = () => path.join(folder, String(fileCount++))

/** A private mapping of some bytes, which knows the pages that were written. */
function mapping(base = Buffer.alloc(PAGES * PAGE)) {
  const [bytes, written] = [Buffer.from(base), new Set()]
  return {
    bytes,
    read: (first, into) => bytes.copy(into, 0, first * PAGE),
    write(first, content) {
      content.copy(bytes, first * PAGE)
      for (let page = 0; page < content.length / PAGE; page++) written.add(first + page)
    },
    async *writtenRuns(maxCount) {
      for (let first = 0, count = 0; first < PAGES; first += count || 1) {
        for (count = 0; count < maxCount && written.has(first + count);) count++
        if (count > 0) yield { first, count }
      }
    },
  }
}

function scribble(memory, edits) {
  for (const [first, count, value] of edits)
    memory.write(first, Buffer.alloc(Math.min(count, PAGES - first) * PAGE, value))
}

test('a base and its layers give back the memory of the last save, whichever layers each save kept', async () => {
  // Few values, so that pages often return to what a lower layer, the base or zero holds.
  const edits = fc.array(fc.tuple(fc.nat(PAGES - 1), fc.integer({ min: 1, max: 300 }), fc.nat(2)), { maxLength: 4 })
  await fc.assert(
    fc.asyncProperty(edits, fc.array(fc.tuple(edits, fc.nat(6)), { maxLength: 5 }), async (booted, saves) => {
      const [basePack, baseFile, original] = [newFile(), newFile(), mapping()]
      scribble(original, booted)
      await captureLayer(original, [], basePack)
      await unpack(basePack, baseFile, PAGES * PAGE)
      const base = fs.readFileSync(baseFile)
      expect(base.equals(original.bytes)).toBe(true)

      let [memory, layers] = [mapping(base), []]
      for (const [changes, keep] of saves) {
        scribble(memory, changes)
        layers = [...layers.slice(0, keep), newFile()]
        await captureLayer(memory, [basePack, ...layers.slice(0, -1)], layers.at(-1))
        const restored = mapping(base)
        await restoreLayers(restored, layers, PAGES)
        expect(restored.bytes.equals(memory.bytes)).toBe(true)
        memory = restored
      }
      for (const name of fs.readdirSync(folder)) fs.rmSync(path.join(folder, name))
    }),
    { numRuns: 40 },
  )
})

test('a pack that is cut short, or is of a later format, is refused', async () => {
  const [file, memory] = [newFile(), mapping()]
  scribble(memory, [[3, 2, 1]])
  await captureLayer(memory, [], file)
  const whole = fs.readFileSync(file)
  await fc.assert(
    fc.asyncProperty(fc.nat(whole.length - 1), fc.boolean(), async (length, fromStart) => {
      fs.writeFileSync(file, fromStart ? whole.subarray(0, length) : whole.subarray(whole.length - length))
      await expect(Pack.open(file)).rejects.toThrow(/damaged/)
    }),
  )
  whole.writeUInt32LE(2, whole.length - 8)
  fs.writeFileSync(file, whole)
  await expect(Pack.open(file)).rejects.toThrow(/format 2/)
})

test('a capture stops when it is told to', async () => {
  const memory = mapping()
  scribble(memory, [[0, PAGES, 1]])
  await expect(captureLayer(memory, [], newFile(), AbortSignal.abort())).rejects.toThrow(/abort/)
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
    await captureLayer(memory, layers.slice(0, -1), layers.at(-1))
  }
  expect(await countVisiblePages(layers, PAGES)).toEqual([90, 20, 10])
})

test('layers stay few, and large old ones are not copied again for small new ones', async () => {
  const old = fc.array(fc.integer({ min: 1e8, max: 1e9 }), { minLength: 1, maxLength: MAX_LAYERS / 2 })
  const small = fc.array(fc.integer({ min: 1, max: 1000 }), { minLength: 50, maxLength: 200 })
  await fc.assert(
    fc.asyncProperty(old, small, async (large, saves) => {
      let sizes = large
      for (const size of saves) {
        const kept = await memoryLayersToKeep(sizes, 1e10, async () => sizes)
        sizes = [...sizes.slice(0, kept), sizes.slice(kept).reduce((sum, each) => sum + each, size)]
        expect(sizes.length).toBeLessThanOrEqual(MAX_LAYERS)
        expect(kept).toBeGreaterThanOrEqual(large.length)
      }
    }),
  )
  expect(layersToKeep(Array.from({ length: 17 }, (_, index) => 3 ** (20 - index)))).toBe(MAX_LAYERS / 2)
  expect(await memoryLayersToKeep([100, 100, 100], 120, async () => [0, 0, 100])).toBe(0)
})

test('a layer is not copied again for the sake of pages that were written over and over', async () => {
  const sizes = [1000, ...Array(MAX_LAYERS - 1).fill(100)]
  const visible = [900, ...Array(MAX_LAYERS - 2).fill(0), 100]
  expect(await memoryLayersToKeep(sizes, 1e10, async () => visible)).toBe(1)
})
