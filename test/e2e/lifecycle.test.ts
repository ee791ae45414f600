import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import { outputOf } from './clients.ts'
import { traceOf } from './internet.ts'
import {
  expectRightClock,
  failure,
  LONG,
  readFromDisk,
  sh,
  startKeeper,
  stateOf,
  untilDurable,
  untilFile,
  usePlatform,
} from './platform.ts'

const platform = usePlatform(['--upload-seconds', '3'])
const post = (sandbox, action, body) => platform.api('POST', `/v1/sandboxes/${sandbox.id}/${action}`, body)
const statusOf = async ({ id }) => (await platform.api('GET', `/v1/sandboxes/${id}`)).status

describe('the archive', () => {
  test('invariant 2: standby is uploaded behind the sandbox, and R2 alone gives all of it back', async () => {
    const sandbox = await platform.sandbox()
    const expectSameKeeper = await startKeeper(sandbox)
    const ticker = await sandbox.processes.start('echo before; until [ -e go ]; do sleep 0.1; done; echo after')
    await sh(sandbox, 'yes a telling phrase | head -c 1M >edits')
    await sandbox.standby()
    await untilDurable(sandbox)
    expect(sandbox.info).toMatchObject({ tier: 'frozen', durableAt: platform.manifestOf(sandbox).capturedAt })
    expect(platform.filesWith('a telling phrase', 'worker/state/r2')).toEqual([])

    const [folder, usage] = [platform.folderOf(sandbox), await sandbox.usage()]
    expect(await sandbox.standby({ tier: 'archive' })).toMatchObject({ state: 'standby', tier: 'archive', host: null })
    await sandbox.update({ labels: { changed: 'asleep' } })
    await sandbox.network.set({ default: 'deny' })
    expect((await traceOf(sandbox)).at(-1)).toMatchObject({ type: 'state', tier: 'archive', reason: 'requested' })
    expect([fs.existsSync(folder), await stateOf(sandbox)()]).toEqual([false, 'archive'])

    await expectRightClock(sandbox)
    expect(await sandbox.refresh()).toMatchObject({ generation: 1, recovery: null, lastWake: { from: 'archive' } })
    await expectSameKeeper()
    expect(await readFromDisk(sandbox, 'touch go; tail -c 16 edits; curl -s a.test')).toMatch(
      /^a telling phrase.*refused/s,
    )
    expect((await outputOf(ticker)).text).toBe('before\nafter\n')
    expect((await sandbox.usage()).activeCpuMs).toBeGreaterThan(usage.activeCpuMs)
  })

  test('a file call or a preview brings a sandbox back too', LONG, async () => {
    const sandbox = await platform.sandbox({
      services: [{ name: 'web', cmd: 'python3 -m http.server 8000', port: 8000 }],
    })
    await sandbox.services.wait('web')
    const preview = await sandbox.previews.create({ port: 8000, public: true })
    await sandbox.standby({ tier: 'archive' })
    await sandbox.files.write('page', 'text')
    await sandbox.standby({ tier: 'archive' })
    const { host, port } = new URL(preview.url)
    const [reply] = await once(
      http.get({ host: '127.0.0.1', port, path: '/page', headers: { Host: host } }),
      'response',
    )
    expect(await text(reply)).toBe('text')
  })

  test('background checkpoints make a running sandbox durable, and do not keep it awake', LONG, async () => {
    const sandbox = await platform.sandbox({ idleSeconds: 8 })
    await untilDurable(sandbox)
    await expect.poll(stateOf(sandbox)).toBe('frozen')
    expect(platform.logs()).toContainEqual(expect.objectContaining({ sandbox: sandbox.id, msg: 'checkpointed' }))
    expect(sandbox.info.lastWake).toBeNull()
  })

  test('invariant 3: a layer that is damaged on the host is replaced from R2, or the loss is reported', async () => {
    const sandbox = await platform.sandbox()
    const expectSameKeeper = await startKeeper(sandbox)
    const damage = () => {
      const { disk, memory } = platform.manifestOf(sandbox)
      for (const { sha256 } of [disk.at(-1), memory.layers.at(-1)]) {
        const file = path.join(platform.folderOf(sandbox), sha256)
        fs.chmodSync(file, 0o644)
        fs.writeFileSync(file, Buffer.alloc(fs.statSync(file).size))
      }
    }
    await sandbox.standby()
    await untilDurable(sandbox)
    damage()
    await expectSameKeeper()
    expect(await sandbox.refresh()).toMatchObject({ generation: 1, recovery: null })
    expect(await readFromDisk(sandbox, 'cat /etc/hostname')).toBe(sandbox.id)
  })
})

describe('pause and stop', () => {
  test('a paused sandbox is durable, refuses calls, and goes on as it was', async () => {
    const sandbox = await platform.sandbox()
    const expectSameKeeper = await startKeeper(sandbox)
    const cutOff = post(sandbox, 'exec', { cmd: 'touch begun; until [ -e go ]; do sleep 0.1; done; touch ended' })
    await untilFile(sandbox, 'begun')
    const pausedAt = new Date().toISOString()
    expect(await sandbox.pause()).toMatchObject({ state: 'paused', tier: null, stateReason: 'requested' })
    expect([sandbox.info.durableAt >= pausedAt, platform.qemusOf(sandbox)]).toEqual([true, []])
    expect(await cutOff).toMatchObject(failure(409, 'wrong_state', /paused. Resume it/))
    for (const call of [sandbox.exec('true'), sandbox.files.read('begun'), sandbox.wake(), sandbox.standby()].map(
      (each) => each.catch((error) => error),
    ))
      expect(await call).toMatchObject({ status: 409 })
    expect((await sandbox.pause()).state).toBe('paused')

    expect(await sandbox.resume()).toMatchObject({ state: 'running', generation: 1 })
    await expectSameKeeper()
    await sh(sandbox, 'touch go')
    await untilFile(sandbox, 'ended')
  })

  test('pause, resume and exec together each succeed or get a 409, with one VM', async () => {
    const sandbox = await platform.sandbox()
    const ran = []
    for (let round = 0; round < 6; round++) {
      const calls = [['pause'], ['resume'], ['exec', { cmd: `echo ${round} >>ran` }]]
      const replies = await Promise.all(
        calls.map((call, index) => sleep(((index + round) % 3) * 15).then(() => post(sandbox, ...call))),
      )
      expect(replies.map(({ status }) => status).filter((status) => status !== 200 && status !== 409)).toEqual([])
      expect(platform.qemusOf(sandbox).length).toBeLessThanOrEqual(1)
      if (replies[2].status === 200) ran.push(String(round))
    }
    await sandbox.resume()
    const lines = (await sh(sandbox, 'touch ran; cat ran')).split('\n')
    expect(lines).toEqual(expect.arrayContaining(ran))
    expect(new Set(lines).size).toBe(lines.length)
  })

  test('a stopped sandbox keeps writes that were never synced, can be resized, and boots its services', async () => {
    const sandbox = await platform.sandbox({ services: [{ name: 'mark', cmd: 'echo up >>starts; sleep 999' }] })
    await untilFile(sandbox, 'starts')
    const identity = await sh(sandbox, 'echo kept >file; echo gone >/dev/shm/file; cat /etc/machine-id')
    await expect(sandbox.update({ memoryMiB: 384 })).rejects.toMatchObject({
      status: 409,
      message: expect.stringContaining('only while it is stopped'),
    })
    expect(await sandbox.stop()).toMatchObject({ state: 'stopped', durableAt: expect.any(String), recovery: null })
    await expect(sandbox.pause()).rejects.toMatchObject({ status: 409 })
    await sandbox.update({ vcpus: 2, memoryMiB: 384, diskMiB: 4096 })
    await expect(sandbox.update({ diskMiB: 2048 })).rejects.toThrow(/cannot shrink/)

    expect(await sandbox.resume()).toMatchObject({ state: 'running', generation: 2, lastWake: { from: 'boot' } })
    await expect.poll(() => sh(sandbox, 'xargs <starts')).toBe('up up')
    const sizes = `nproc; free -m | awk '/Mem/ {print ($2 > 300)}'; df -m / | awk '/overlay/ {print ($2 > 3900)}'`
    expect(await sh(sandbox, `cat file /etc/machine-id; ls /dev/shm; ${sizes}`)).toBe(`kept\n${identity}\n2\n1\n1`)
    await sandbox.standby({ tier: 'archive' })
    expect(await readFromDisk(sandbox, 'cat file')).toBe('kept')
  })

  test('a paused sandbox can be checkpointed after its layers have been merged', LONG, async () => {
    const sandbox = await platform.sandbox()
    const layers = () => platform.manifestOf(sandbox).disk.length
    for (let before = 0; layers() >= before; await sleep(layers() > 16 ? 3000 : 0)) {
      before = layers()
      await sandbox.resume()
      await sh(sandbox, 'echo >>lines')
      await sandbox.pause()
    }
    const child = await platform.sandbox({ checkpoint: (await sandbox.checkpoint()).id })
    expect(Number(await readFromDisk(child, 'wc -l <lines'))).toBeGreaterThan(10)
  })

  test('one in R2 alone is paused and stopped there, with no host', LONG, async () => {
    const sandbox = await platform.sandbox()
    await sh(sandbox, 'echo kept | tee file >/dev/shm/file')
    await sandbox.standby({ tier: 'archive' })
    expect(await sandbox.pause()).toMatchObject({ state: 'paused', host: null })
    await sandbox.resume()
    expect(await sh(sandbox, 'cat /dev/shm/file')).toBe('kept')
    await sandbox.standby({ tier: 'archive' })
    expect(await sandbox.stop()).toMatchObject({ state: 'stopped', host: null })
    await sandbox.resume()
    expect(await sh(sandbox, 'ls /dev/shm; cat file; touch /dev/shm/again')).toBe('kept')
    expect(await sandbox.resume({ boot: true })).toMatchObject({ state: 'running', generation: 3 })
    expect(await sh(sandbox, 'ls /dev/shm')).toBe('')
  })
})

test('a sandbox can be deleted when it is paused, stopped or in the archive', async () => {
  for (const [action, body] of [['pause'], ['stop'], ['standby', { tier: 'archive' }]]) {
    const sandbox = await platform.sandbox()
    const folder = platform.folderOf(sandbox)
    expect((await post(sandbox, action, body)).status).toBe(200)
    expect((await platform.api('DELETE', `/v1/sandboxes/${sandbox.id}`)).status).toBe(204)
    expect([await statusOf(sandbox), fs.existsSync(folder)]).toEqual([404, false])
  }
})

test('an ephemeral sandbox sleeps and pauses on its host, and uploads nothing', async () => {
  const { id, catnap } = await platform.project()
  await using sandbox = await catnap.sandboxes.create({ memoryMiB: 256, diskMiB: 1024, ephemeral: true })
  await sh(sandbox, 'echo kept >/dev/shm/file')
  await sandbox.standby({ tier: 'disk' })
  for (const refused of [() => sandbox.standby({ tier: 'archive' }), () => sandbox.checkpoint(), () => sandbox.fork()])
    await expect(refused()).rejects.toMatchObject({ status: 409, message: expect.stringContaining('ephemeral') })
  expect(await sandbox.pause()).toMatchObject({ state: 'paused', durableAt: null })
  await sandbox.resume()
  expect([await sh(sandbox, 'cat /dev/shm/file'), platform.stored(id)]).toEqual(['kept', []])
})

describe('limits on a life', () => {
  test('maxRunSeconds pauses a sandbox that stays awake, and counts afresh after each break', async () => {
    const sandbox = await platform.sandbox()
    const cutOff = post(sandbox, 'exec', { cmd: 'sleep 999' })
    await sandbox.update({ maxRunSeconds: 2 })
    expect(await cutOff).toMatchObject(failure(409, 'wrong_state', /maxRunSeconds/))
    await expect
      .poll(() => sandbox.refresh())
      .toMatchObject({ state: 'paused', stateReason: 'maxRunSeconds', durableAt: expect.any(String) })
    await sandbox.update({ maxRunSeconds: 600 })
    await sandbox.resume()
    expect(await sh(sandbox, 'pgrep -c sleep')).toBe('1')
  })

  test('deleteAt and deleteAfterIdleSeconds delete it, unless they were changed in time', async () => {
    const soon = (seconds) => new Date(Date.now() + seconds * 1000).toISOString()
    const [timed, spared] = [await platform.sandbox(), await platform.sandbox({ deleteAt: soon(600) })]
    const [idle, busy] = [
      await platform.sandbox({ deleteAfterIdleSeconds: 1 }),
      await platform.sandbox({ deleteAfterIdleSeconds: 1 }),
    ]
    await spared.update({ deleteAt: soon(3) })
    expect((await spared.update({ deleteAt: null })).deleteAt).toBeNull()
    await timed.update({ deleteAt: soon(4) })
    await idle.standby()
    await expect.poll(() => Promise.all([timed, idle, spared, busy].map(statusOf))).toEqual([404, 404, 200, 200])
    await expect(busy.update({ deleteAt: soon(-1) })).rejects.toThrow(/must be in the future/)
  })
})
