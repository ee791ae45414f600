// CATNAP_TEST_SEED chooses the order of the faults, and what the sandbox is doing at each.
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import * as fc from 'fast-check'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { FAULT_POINTS } from '../../protocol/fault-points.ts'
import { Catnap } from '../../sdk/index.ts'
import { startExtraHost } from '../e2e/extra-host.ts'
import { Platform, readFromDisk, sh, SMALL, startKeeper, stateOf } from '../e2e/platform.ts'

const platform = new Platform(['--sweep-seconds', '2'])
let armed = null
const server = http.createServer((request, response) => {
  const [, who, point] = request.url.split('/')
  if (armed?.point !== point) return response.end()
  const { resolve } = armed
  armed = null
  resolve(who === 'worker' ? platform.killWorker() : platform.killHostd())
})

beforeAll(async () => {
  await once(server.listen(0, '127.0.0.1'), 'listening')
  platform.env.CATNAP_FAULT_URL = `http://127.0.0.1:${server.address().port}`
  await platform.start()
})
afterAll(async () => {
  await platform.destroy()
  server.closeAllConnections()
  server.close()
})

const anyOf = (...choices) => fc.constantFrom(...choices)
const ACTIONS_AT = {
  create: anyOf('create'),
  delete: anyOf('create'),
  fork: anyOf('fork'),
  sweep: anyOf('checkpoint'),
  save: anyOf('disk', 'checkpoint', 'pause', 'archive'),
  restore: anyOf('disk', 'pause', 'archive'),
  upload: anyOf('checkpoint', 'pause', 'archive', 'fork'),
  commit: anyOf('checkpoint', 'pause', 'archive'),
}
const points = Object.values(FAULT_POINTS).flat()
const [faults] = await fc.sample(
  fc
    .shuffledSubarray(points, { minLength: points.length })
    .chain((order) =>
      fc.tuple(
        ...order.map((point) => fc.tuple(fc.constant(point), ACTIONS_AT[point.split('.')[0]] ?? anyOf('archive'))),
      ),
    ),
  1,
)

test('invariant 4: a kill of hostd or the Worker at any named point loses nothing, and leaves nothing over', async () => {
  const { id: projectId, catnap } = await platform.project({ maxSandboxes: 3 })
  const sandbox = await catnap.sandboxes.create({ ...SMALL, idleSeconds: 600 })
  const expectSameKeeper = await startKeeper(sandbox, 5)
  const ids = [sandbox.id]
  const useAndDelete = async (others) => {
    for (const other of others) expect(await sh(other, 'uname -n')).toBe(ids[ids.push(other.id) - 1])
    for (const other of others) await other.delete()
  }
  const actions = {
    create: async () => useAndDelete([await catnap.sandboxes.create({ ...SMALL, name: 'only' })]),
    fork: async () => useAndDelete(await sandbox.fork({ copies: [{ name: 'only' }, {}] })),
    checkpoint: async () =>
      catnap.checkpoints
        .delete((await sandbox.checkpoint({ name: 'only' })).id)
        .then(() => sandbox.pause())
        .then(() => sandbox.resume()),
    pause: () => sandbox.pause().then(() => sandbox.resume()),
    disk: () => sandbox.standby({ tier: 'disk' }).then(() => sandbox.wake()),
    archive: () => sandbox.standby({ tier: 'archive' }).then(() => sandbox.wake()),
  }
  await actions.archive()
  for (const [index, [point, action]] of faults.entries()) {
    console.log(point, 'during', action)
    await sh(sandbox, `echo ${index} | tee -a log >>/dev/shm/log`)
    const { promise: restarted, resolve } = Promise.withResolvers()
    armed = { point, resolve }
    await actions[action]()
    await expect.poll(() => armed).toBeNull()
    await restarted
    await expectSameKeeper()
    expect(await readFromDisk(sandbox, 'cmp log /dev/shm/log && wc -l <log')).toBe(String(index + 1))
    expect(await sandbox.refresh()).toMatchObject({ generation: 1, recovery: null })
    expect(platform.qemusOf(sandbox)).toHaveLength(1)
  }
  await sandbox.delete()
  await expect
    .poll(() => [platform.stored(projectId), fs.readdirSync(platform.hostPath('sandboxes'))])
    .toEqual([[], []])
  await expect.poll(() => Array.fromAsync(catnap.sandboxes.list())).toEqual([])
  const leases = new Set()
  await expect.poll(async () => leases.add((await platform.catnap.hosts.get('local-1')).leaseExpiresAt).size).toBe(3)
  await platform.stop()
  expect(new Set(ids.flatMap((id) => platform.tablesWith(id)))).toEqual(
    new Set(['accounts_v1', 'lines_v1', 'forks_v1']),
  )
  await platform.start()
}, 2_400_000)

test('a drain that a kill of the Worker cuts off ends by itself, and its sandbox runs on', async () => {
  const region = 'drained'
  await startExtraHost(platform, 'old', { region, uploadSeconds: null })
  const sandbox = await platform.sandbox({ region })
  const expectSameKeeper = await startKeeper(sandbox)
  await startExtraHost(platform, 'new', { region, uploadSeconds: null })
  const { promise: restarted, resolve } = Promise.withResolvers()
  armed = { point: 'move.left', resolve }
  await platform.catnap.hosts.drain('old')
  await restarted
  await expect.poll(() => sandbox.refresh()).toMatchObject({ host: 'new', state: 'running', recovery: null })
  await expectSameKeeper()
})

test('a sandbox that is stopped in R2 keeps its disk when its memory is swept', async () => {
  const sandbox = await platform.sandbox()
  await sh(sandbox, 'echo kept >file')
  await sandbox.standby({ tier: 'archive' })
  const before = platform.stored().length
  await sandbox.stop()
  await expect.poll(() => platform.stored().length).toBeLessThan(before)
  await sleep(5000)
  await sandbox.resume()
  expect(await sh(sandbox, 'cat file')).toBe('kept')
})

test("invariant 3: a base's unpacked memory that has been changed is not run", async () => {
  const sandbox = await platform.sandbox()
  const expectSameKeeper = await startKeeper(sandbox)
  await sandbox.standby({ tier: 'disk' })
  await expect.poll(() => fs.globSync('*/top-*', { cwd: platform.hostPath('spares') })).not.toEqual([])
  const files = fs.globSync('memory-*', { cwd: platform.hostPath('bases') })
  for (const name of files)
    fs.writeFileSync(platform.hostPath('bases', name), Buffer.alloc(SMALL.memoryMiB << 20), { flag: 'r+' })
  await expectSameKeeper()
  expect([files.length > 0, (await sandbox.refresh()).recovery]).toEqual([true, null])

  const inPlaceOfSpare = await platform.sandbox()
  expect([await sh(inPlaceOfSpare, 'echo whole'), (await inPlaceOfSpare.refresh()).recovery]).toEqual(['whole', null])
})

function flip(file, seed) {
  const { size, mode } = fs.statSync(file)
  fs.chmodSync(file, 0o644)
  const [descriptor, byte] = [fs.openSync(file, 'r+'), Buffer.alloc(1)]
  fs.readSync(descriptor, byte, 0, 1, seed % size)
  fs.writeSync(descriptor, Buffer.of(byte[0] ^ 1), 0, 1, seed % size)
  fs.closeSync(descriptor)
  fs.chmodSync(file, mode)
}

const LAYERS = {
  memory: ({ memory }) => memory.layers.at(-1),
  devices: ({ memory }) => memory.devices,
  disk: ({ disk }) => disk.at(-1),
}
const spots = await fc.sample(fc.nat(), 3)

test.for(Object.keys(LAYERS))(
  'invariant 3: one flipped bit in a layer of %s is mended or reported, and never run',
  async (kind) => {
    const [sandbox, failing] = [await platform.sandbox(), await platform.sandbox({ onHostLoss: 'fail' })]
    const expectSameKeeper = await startKeeper(sandbox)
    const damage = (own) =>
      flip(path.join(platform.folderOf(own), LAYERS[kind](platform.manifestOf(own)).sha256), spots[0])
    const { durableAt } = await sandbox.pause()
    const expectKeeperOfThen = expectSameKeeper.in(sandbox)
    damage(sandbox)
    await sandbox.resume()
    await expectSameKeeper()
    expect(await sandbox.refresh()).toMatchObject({ generation: 1, recovery: null })

    // These layers are on the host alone.
    for (const own of [sandbox, failing]) {
      await sh(own, 'echo newer >file')
      await own.standby({ tier: 'disk' })
      damage(own)
    }
    await expectKeeperOfThen()
    expect((await sandbox.refresh()).recovery).toMatchObject({
      rolledBackTo: durableAt,
      reason: expect.stringContaining('damaged'),
    })
    for (const call of [() => failing.exec('true'), () => failing.checkpoint()])
      await expect(call()).rejects.toMatchObject({ status: 409, code: 'snapshot_damaged' })
    expect(platform.qemusOf(failing)).toEqual([])
    const booted = await failing.resume({ boot: true }).then(
      () => sh(failing, 'cat file'),
      ({ code }) => code,
    )
    expect(booted).toBe(kind === 'disk' ? 'snapshot_damaged' : 'newer')
  },
)

test('invariant 3: a layer that is damaged in R2 is reported, and a host that still has it sends it again', async () => {
  const parent = await platform.sandbox()
  await parent.checkpoint()
  const expectSameKeeper = await startKeeper(parent, 5)
  const before = new Set(platform.stored().map(({ key }) => key))
  const [copy] = platform.owning(await parent.fork({ standby: true }))
  const [largest] = platform
    .stored()
    .filter(({ key }) => !before.has(key))
    .toSorted((a, b) => b.bytes - a.bytes)
  const [file] = fs.globSync(`worker/state/r2/**/${largest.blobId}`, { cwd: platform.home })
  flip(path.join(platform.home, file), spots[1])

  // Or the copy would get the layer from its parent's folder.
  const hidden = path.join(platform.scratch, 'hidden')
  const layer = path.join(platform.folderOf(parent), LAYERS.memory(platform.manifestOf(parent)).sha256)
  fs.renameSync(layer, hidden)
  await expect(copy.exec('true')).rejects.toMatchObject({
    code: 'snapshot_damaged',
    message: expect.stringContaining('in R2'),
  })
  expect(await stateOf(copy)()).toBe('archive')
  fs.renameSync(hidden, layer)
  await parent.checkpoint()
  await parent.delete()
  await expectSameKeeper.in(copy)()
})

test("invariant 3: when a host's disk is full its sleepers leave for R2, and a save that failed has lost nothing", async () => {
  const ownDisk = ['unshare', '--mount', ...(process.getuid() === 0 ? [] : ['--map-root-user']), 'sh', '-ec']
  const wrapper = [...ownDisk, 'mount -t tmpfs -o size=1500m tmpfs "$FOLDER"; exec "$@"', 'sh']
  const { pid } = await startExtraHost(platform, 'small', {
    wrapper,
    region: 'small',
    minFreeDiskMiB: 20,
    uploadSeconds: null,
  })
  const folder = `/proc/${pid}/root${platform.home}/hosts/small`
  const filler = path.join(folder, 'filler')
  const fill = () =>
    expect(() => {
      for (;;) fs.appendFileSync(filler, Buffer.alloc(1 << 20))
    }).toThrow(/ENOSPC/)
  const [sleeper, worker] = [await platform.sandbox({ region: 'small' }), await platform.sandbox({ region: 'small' })]
  const checks = [await startKeeper(sleeper, 5), await startKeeper(worker, 100)]
  await sleeper.standby({ tier: 'disk' })
  // Unlike a disk, tmpfs needs room for each hole of a mapped file that is touched, and kills a VMM for want of it.
  const [memory] = fs.globSync('bases/memory-*', { cwd: folder })
  execFileSync('fallocate', [`--length=${SMALL.memoryMiB}MiB`, path.join(folder, memory)])
  fill()
  await expect.poll(() => sleeper.refresh()).toMatchObject({ tier: 'archive', stateReason: 'diskFull' })
  // The host drops its copy a moment later, which makes room again.
  await expect.poll(() => fs.readdirSync(path.join(folder, 'sandboxes'))).toEqual([worker.id])
  fill()
  const create = await platform.api('POST', '/v1/sandboxes', { ...SMALL, region: 'small' })
  expect(create.body.error?.message).toMatch(/disk has less/)
  const withoutRetries = new Catnap({ url: platform.url, apiKey: platform.apiKey, maxRetries: 0 })
  await expect((await withoutRetries.sandboxes.get(worker.id)).checkpoint()).rejects.toThrow(/disk .* is full/)
  fs.rmSync(filler)
  for (const check of checks) await check()
  await worker.standby({ tier: 'archive' })
  await checks[1]()
  expect([(await sleeper.refresh()).recovery, (await worker.refresh()).recovery]).toEqual([null, null])
})
