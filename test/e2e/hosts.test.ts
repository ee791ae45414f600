import fs from 'node:fs'
import { describe, expect, test } from 'vitest'
import { failure, isAlive, LONG, Platform, readProc, sh, SMALL, startKeeper, stateOf, usePlatform } from './platform.ts'

describe('a host with 512 MiB, overcommitted by half, and room for one frozen VM', () => {
  const platform = usePlatform([
    '--host-memory',
    '512mb',
    '--memory-overcommit',
    '1.5',
    '--frozen-budget',
    // A spare VM and two parked VMMs take 109 MiB of it.
    '360mb',
    '--queue-seconds',
    '0',
  ])

  test('invariant 9: reserves memory only for sandboxes that are awake, and refuses clearly when full', async () => {
    const [first] = [await platform.sandbox(), await platform.sandbox(), await platform.sandbox()]
    const refused = await platform.api('POST', '/v1/sandboxes', SMALL)
    expect(refused).toMatchObject(failure(503, 'no_capacity', /256 MiB of memory are needed and 0 of 768 are free/))
    expect(refused.headers.get('retry-after')).toBe('15')

    await first.standby()
    const fourth = await platform.sandbox()
    await expect.poll(stateOf(first)).toBe('disk')
    await expect(first.exec('true')).rejects.toMatchObject({
      code: 'no_capacity',
      message: expect.stringMatching(/host is full/),
    })
    await fourth.delete()
    expect(await sh(first, 'echo awake')).toBe('awake')
  })

  test('refuses a size that it can never hold', async () => {
    expect(await platform.api('POST', '/v1/sandboxes', { memoryMiB: 131_072 })).toMatchObject(
      failure(503, 'no_capacity', /131072 MiB of memory/),
    )
  })

  test('sends the VM that has been frozen longest to disk when the budget is spent', LONG, async () => {
    const [older, newer] = [await platform.sandbox(), await platform.sandbox()]
    const checks = [await startKeeper(older, 110), await startKeeper(newer, 110)]
    await older.standby()
    await expect.poll(() => platform.manifestOf(older).run).toBe(1)
    expect(await stateOf(older)()).toBe('frozen')
    await newer.standby()
    await expect.poll(stateOf(older)).toBe('disk')
    expect(platform.qemusOf(older)).toEqual([])
    expect(await stateOf(newer)()).toBe('frozen')
    for (const expectSameKeeper of checks) await expectSameKeeper()
  })
})

describe('a host that reserves vCPUs, and 2 GiB of disk', () => {
  const { blocks, bsize } = fs.statfsSync(process.env.CATNAP_CACHE)
  const platform = usePlatform(['--cpu-overcommit', '0.01', '--disk-overcommit', String(2 ** 31 / (blocks * bsize))])

  test.each([
    [{ vcpus: 64, diskMiB: 1024 }, /64 vCPUs are needed/],
    [{ diskMiB: 131_072 }, /131072 MiB of disk are needed/],
  ])('refuses %o', async (size, message) => {
    expect(await platform.api('POST', '/v1/sandboxes', size)).toMatchObject(failure(503, 'no_capacity', message))
  })
})

describe('two hosts with short leases', () => {
  const platform = usePlatform(['--hosts', '2', '--no-restart', '--lease-seconds', '4'])
  const states = async () =>
    Object.fromEntries(await Array.fromAsync(platform.catnap.hosts.list(), ({ name, state }) => [name, state]))

  test('both join, and share the sandboxes', async () => {
    expect(await states()).toEqual({ 'local-1': 'ready', 'local-2': 'ready' })
    const sandboxes = await Promise.all([platform.sandbox(), platform.sandbox()])
    expect(sandboxes.map(({ info }) => info.host).toSorted()).toEqual(['local-1', 'local-2'])
  })

  test('invariant 4: without a lease a host freezes its guests, and with one they go on', async () => {
    const sandbox = await platform.sandbox({ idleSeconds: 2 })
    const expectSameKeeper = await startKeeper(sandbox)
    await sh(sandbox, 'while :; do :; done &')
    await expect.poll(async () => (await sandbox.refresh()).awakeBecause).toEqual(['cpu'])
    const [pid] = platform.qemusOf(sandbox)
    process.kill(-platform.workerPid, 'SIGSTOP')
    try {
      await expect
        .poll(() => platform.logs().filter((line) => line.sandbox === sandbox.id))
        .toContainEqual(expect.objectContaining({ reason: 'fenced' }))
      const threadStates = () =>
        fs.readdirSync(`/proc/${pid}/task`).map((thread) => readProc(`${pid}/task/${thread}`, 'stat').split(') ')[1][0])
      await expect.poll(threadStates).not.toContain('R')
    } finally {
      process.kill(-platform.workerPid, 'SIGCONT')
    }
    await expect.poll(stateOf(sandbox)).toBe('running')
    await expectSameKeeper()
  })

  test('invariant 4: a sandbox that is deleted while its host is down never runs again', LONG, async () => {
    const doomed = await platform.sandboxOn('local-1')
    const [pid] = platform.qemusOf(doomed)
    process.kill(platform.hostdPid, 'SIGKILL')
    expect((await platform.api('DELETE', `/v1/sandboxes/${doomed.id}`)).status).toBe(204)
    expect((await platform.api('GET', `/v1/sandboxes/${doomed.id}`)).status).toBe(404)
    await expect.poll(states).toEqual({ 'local-1': 'lost', 'local-2': 'ready' })
    expect((await platform.sandbox()).info.host).toBe('local-2')

    // Even the VMs of a hostd that died are saved by a stop.
    expect(await platform.stop()).toBe(0)
    expect([pid, ...platform.processes()].filter(isAlive)).toEqual([])
    await platform.start()
    expect(fs.existsSync(platform.folderOf(doomed))).toBe(false)
  })

  test('invariant 3: a sandbox whose host has lost its folder says so', LONG, async () => {
    const sandbox = await platform.sandboxOn('local-1')
    await platform.stop()
    fs.rmSync(platform.hostPath(), { recursive: true })
    await platform.start()
    expect(await sandbox.refresh()).toMatchObject({ state: 'lost', recovery: { reason: expect.any(String) } })
    await expect(sandbox.files.read('/etc/hostname')).rejects.toMatchObject({ status: 409 })
    await sandbox.delete()
  })
})

describe('a single host with a short lease', () => {
  const platform = usePlatform(['--no-restart', '--lease-seconds', '2'])

  test('keeps its sandboxes however long it is down, and any of them can be deleted meanwhile', LONG, async () => {
    const [kept, ...doomed] = await Promise.all(Array.from({ length: 5 }, () => platform.sandbox({ ephemeral: true })))
    const expectSameKeeper = await startKeeper(kept)
    await Promise.all([doomed[0].standby(), doomed[1].pause(), doomed[2].stop()])
    process.kill(platform.hostdPid, 'SIGKILL')
    for (const { id } of doomed) expect((await platform.api('DELETE', `/v1/sandboxes/${id}`)).status).toBe(204)
    expect(await platform.api('POST', `/v1/sandboxes/${kept.id}/wake`)).toMatchObject(
      failure(503, 'unavailable', /local-1/),
    )
    expect((await kept.update({ idleSeconds: 1 })).idleSeconds).toBe(1)
    await platform.stop()
    await platform.start()
    expect(fs.readdirSync(platform.hostPath('sandboxes'))).toEqual([kept.id])
    await expectSameKeeper()
    await expect.poll(stateOf(kept)).toBe('frozen')
  })
})

test('a start that cannot work says why', LONG, async () => {
  const [first, second] = [new Platform(), new Platform()]
  try {
    await first.start()
    await expect(second.start(['--home', first.home])).rejects.toThrow(/Another `catnap up` is using/)
    await expect(second.start(['--port', new URL(first.url).port])).rejects.toThrow(/port \d+ is in use/)
    await expect(second.start(['--memory-overcommit', '0'])).rejects.toThrow(/memoryOvercommit/)
    expect(second.processes()).toEqual([])
    expect((await first.api('GET', '/v1/sandboxes')).status).toBe(200)
  } finally {
    await Promise.all([first.destroy(), second.destroy()])
  }
})
