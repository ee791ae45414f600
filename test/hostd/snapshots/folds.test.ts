import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { pino } from 'pino'
import { expect, onTestFinished, test } from 'vitest'
import { sealFile } from '../../../hostd/snapshots/blobs.ts'
import { Folds } from '../../../hostd/snapshots/folds.ts'
import { PackWriter } from '../../../hostd/snapshots/page-pack.ts'
import { SnapshotStore } from '../../../hostd/snapshots/store.ts'

const { signal } = new AbortController()

function setUp(hasRoomFor = () => true) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'catnap-folds-'))
  onTestFinished(() => fs.rmSync(folder, { recursive: true }))
  const log = pino({ enabled: false })
  const folds = new Folds({ folder: path.join(folder, 'folds'), log, hasRoomFor, onDrop: async () => {} })
  const layer = async (firstMiB, sizeMiB) => {
    const [file, page] = [path.join(folder, randomBytes(8).toString('hex')), randomBytes(4096)]
    await using writer = await PackWriter.create(file)
    for (let number = firstMiB * 256; number < (firstMiB + sizeMiB) * 256; number++) {
      writer.add(number, page)
      await writer.spill()
    }
    await writer.finish()
    return await sealFile(file, folder)
  }
  const storeOf = (...layers) =>
    Object.defineProperty(new SnapshotStore(folder), 'manifest', {
      value: { size: { memoryMiB: 128 }, memory: { base: null, layers } },
    })
  return { folds, layer, storeOf, files: () => fs.globSync('folds/fold-*', { cwd: folder }) }
}

test('a fold serves until its successor is built, and lasts as long as any copy that was restored from it', async () => {
  const { folds, layer, storeOf, files } = setUp()
  const parent = storeOf(await layer(0, 40))
  await folds.update('project', parent, signal)
  parent.manifest.memory.layers.push(await layer(40, 30))
  const updating = folds.update('project', parent, signal)
  expect(folds.find('project', parent.manifest).layerCount).toBe(1)
  await updating
  expect(folds.find('project', parent.manifest).layerCount).toBe(2)
  expect(folds.find('another', parent.manifest)).toBeNull()
  await expect.poll(files).toHaveLength(1)

  const copy = storeOf(...parent.manifest.memory.layers)
  await folds.prepare('project', copy, signal, { isCopy: true })
  await folds.release(parent)
  expect(files()).toHaveLength(1)
  await folds.release(copy)
  expect(files()).toEqual([])
})

test('builds that are under way together do not count on the same room', async () => {
  const { folds, layer, storeOf, files } = setUp((bytes) => bytes <= (50 - 30 * files().length) << 20)
  const stores = [storeOf(await layer(0, 30)), storeOf(await layer(0, 30))]
  await Promise.all(stores.map((store) => folds.prepare('project', store, signal, { isCopy: false })))
  expect(files()).toHaveLength(1)
})

test('a restore that is given up does not wait for its fold', async () => {
  const abort = new AbortController()
  // Room is asked for just before a build.
  const { folds, layer, storeOf, files } = setUp(() => setImmediate(() => abort.abort()))
  const store = storeOf(await layer(0, 30))
  await folds.prepare('project', store, abort.signal, { isCopy: false })
  expect(folds.find('project', store.manifest)).toBeNull()
  await folds.release(store)
  expect(files()).toEqual([])
})
