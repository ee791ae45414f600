import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, onTestFinished, test } from 'vitest'
import {
  expectRightClock,
  failure,
  isAlive,
  LONG,
  sh,
  SMALL,
  startKeeper,
  stateOf,
  untilFile,
  usePlatform,
} from './platform.ts'

const platform = usePlatform()

const killHostd = (meanwhile) => platform.killHostd(meanwhile)
const killWorker = () => platform.killWorker()

/** One sandbox in each state, each with a process to recognise and a file that was never synced. */
async function oneInEachState() {
  const all = []
  for (const tier of [null, 'frozen', 'disk']) {
    const sandbox = await platform.sandbox({ env: { TIER: String(tier) } })
    const expectSameKeeper = await startKeeper(sandbox)
    await sh(sandbox, 'echo $TIER >file')
    if (tier) await sandbox.standby({ tier })
    const expectIntact = async () => {
      await expectRightClock(sandbox)
      await expectSameKeeper()
      expect(await sh(sandbox, 'cat file; echo $TIER')).toBe(`${tier}\n${tier}`)
      expect(await sandbox.refresh()).toMatchObject({ generation: 1, recovery: null })
    }
    all.push({ sandbox, expectIntact })
  }
  return all
}

describe('invariant 2: sandboxes in every state go on', () => {
  test('after a kill -9 of hostd, in the same VMs', async () => {
    const all = await oneInEachState()
    const vmms = () => all.map(({ sandbox }) => platform.qemusOf(sandbox))
    const [before, usageBefore] = [vmms(), await all[0].sandbox.usage()]
    await killHostd()
    await expect
      .poll(() => Promise.all(all.map(({ sandbox }) => stateOf(sandbox)())))
      .toEqual(['running', 'frozen', 'disk'])
    expect(vmms()).toEqual(before)
    expect((await all[0].sandbox.usage()).activeCpuMs).toBeGreaterThanOrEqual(usageBefore.activeCpuMs)
    for (const { sandbox, expectIntact } of all) {
      await expectIntact()
      await sandbox.standby({ tier: 'disk' })
      await expectIntact()
    }
  })

  test.each(['SIGINT', 'SIGTERM'])('after %s stops the platform, which leaves no process', LONG, async (signal) => {
    const all = await oneInEachState()
    const [processes, { apiKey, operatorKey }] = [platform.processes(), platform]
    expect(await platform.stop(signal)).toBe(0)
    expect([...processes.filter(isAlive), ...platform.processes()]).toEqual([])
    await platform.start()
    expect(platform).toMatchObject({ apiKey, operatorKey })
    for (const { expectIntact } of all) await expectIntact()
  })

  test('after a kill -9 of catnap up itself', LONG, async () => {
    const all = await oneInEachState()
    await platform.stop('SIGKILL')
    await expect.poll(() => platform.processes()).toEqual([])
    await platform.start()
    for (const { expectIntact } of all) await expectIntact()
  })

  test('after hostd is killed at any point of a save or a restore', LONG, async () => {
    const sandbox = await platform.sandbox()
    const expectSameKeeper = await startKeeper(sandbox, 20)
    const delays = [5, 20, 40, 60, 90, 130, 180, 250]
    for (const delayMs of delays) {
      await sh(sandbox, `echo ${delayMs} >>delays`)
      const cycle = sandbox.standby({ tier: 'disk' }).then(() => sandbox.wake())
      await sleep(delayMs)
      await killHostd()
      await cycle
    }
    await sandbox.standby({ tier: 'disk' })
    await expectSameKeeper()
    expect(await sh(sandbox, 'echo 1 >/proc/sys/vm/drop_caches; xargs </home/user/delays', { user: 'root' })).toBe(
      delays.join(' '),
    )
    expect(platform.qemusOf(sandbox)).toHaveLength(1)
  })
})

test.each([
  ['hostd', killHostd],
  ['the Worker', killWorker],
])('invariant 5: an exec that is under way when %s is killed runs once, and its result arrives', async (_, kill) => {
  const sandbox = await platform.sandbox()
  const result = sh(sandbox, 'echo ran >>count; until [ -e go ]; do sleep 0.1; done; cat count')
  await untilFile(sandbox, 'count')
  await kill()
  await sandbox.files.write('go', '')
  expect(await result).toBe('ran')
})

test('a hostd that comes back on another port is found again', async () => {
  const sandbox = await platform.sandbox()
  const port = Number(fs.readFileSync(platform.hostPath('port'), 'utf8'))
  const squatter = net
    .createServer((socket) => socket.destroy())
    .on('error', () => setTimeout(() => squatter.listen(port, '127.0.0.1'), 5))
  onTestFinished(() => void squatter.close())
  await killHostd(() => squatter.listen(port, '127.0.0.1'))
  expect(Number(fs.readFileSync(platform.hostPath('port'), 'utf8'))).not.toBe(port)
  expect((await platform.api('GET', `/v1/sandboxes/${sandbox.id}/files?path=/etc/hostname`)).status).toBe(200)
})

describe('invariant 3: a loss is reported', () => {
  test.each([
    ['its VMM is killed', (sandbox) => process.kill(platform.qemusOf(sandbox)[0], 'SIGKILL')],
    ['its kernel panics', (sandbox) => sandbox.exec('echo c >/proc/sysrq-trigger', { user: 'root' })],
  ])('when %s: the exec is interrupted and not repeated, and the disk boots', LONG, async (_, crash) => {
    const sandbox = await platform.sandbox()
    await sh(sandbox, 'echo first >kept')
    await sandbox.standby({ tier: 'disk' })
    const running = sandbox.exec('echo ran >>kept; sync; touch synced; sleep 999')
    await untilFile(sandbox, 'synced')
    await crash(sandbox)
    expect(await running).toMatchObject({ reason: 'interrupted', exitCode: null })
    expect(await sh(sandbox, 'xargs <kept; uname -n')).toBe(`first ran\n${sandbox.id}`)
    expect(await sandbox.refresh()).toMatchObject({
      generation: 2,
      lastWake: { from: 'boot' },
      recovery: { reason: expect.stringMatching(/lost/) },
    })
    await expectRightClock(sandbox)
    const expectSameKeeper = await startKeeper(sandbox)
    await sandbox.standby({ tier: 'disk' })
    await expectSameKeeper()
  })

  test('but there is none when a frozen VMM is killed after its save', async () => {
    const sandbox = await platform.sandbox()
    const expectSameKeeper = await startKeeper(sandbox)
    await sandbox.standby()
    await expect.poll(() => platform.manifestOf(sandbox).run).toBe(1)
    process.kill(platform.qemusOf(sandbox)[0], 'SIGKILL')
    await expect.poll(stateOf(sandbox)).toBe('disk')
    await expectSameKeeper()
    expect((await sandbox.refresh()).recovery).toBeNull()
  })

  test('when the host restarts under running sandboxes, as onHostLoss says', LONG, async () => {
    const [booted, failed] = [await platform.sandbox(), await platform.sandbox({ onHostLoss: 'fail' })]
    await sh(booted, 'echo kept >file; sync')
    const vmms = platform.qemus()
    await killHostd(() => vmms.forEach((pid) => process.kill(pid, 'SIGKILL')))
    expect(await sh(booted, 'cat file')).toBe('kept')
    expect((await booted.refresh()).recovery.reason).toMatch(/host restarted/)
    expect((await failed.refresh()).state).toBe('lost')
    await expect(failed.exec('true')).rejects.toMatchObject({ status: 409 })
  })

  test('when no QEMU here can restore the memory, as onIncompatible says', LONG, async () => {
    const sandbox = await platform.sandbox()
    await sh(sandbox, 'echo kept >file')
    await sandbox.standby({ tier: 'disk' })
    const manifest = platform.manifestOf(sandbox)
    fs.writeFileSync(
      path.join(platform.folderOf(sandbox), 'snapshot.json'),
      JSON.stringify({ ...manifest, hardware: { ...manifest.hardware, accelerator: 'kvm' } }),
    )
    await killHostd()
    await expect(sandbox.exec('true')).rejects.toMatchObject({ code: 'incompatible_snapshot' })
    // A resume that fails must not start the clock that would delete it.
    await sandbox.pause()
    await sandbox.update({ timeout: { seconds: 300 } })
    await expect(sandbox.resume()).rejects.toMatchObject({ code: 'incompatible_snapshot' })
    expect(await sandbox.refresh()).toMatchObject({ state: 'paused', timeoutAt: null })
    await sandbox.update({ onIncompatible: 'boot' })
    await sandbox.resume()
    expect(await sh(sandbox, 'cat file')).toBe('kept')
    expect(await sandbox.refresh()).toMatchObject({ generation: 2, recovery: { reason: expect.stringMatching(/kvm/) } })
  })
})

describe('invariant 4: deletes', () => {
  const LEDGER = ['accounts_v1', 'lines_v1', 'event_feed_v1']

  async function expectNothingLeft(ids, vmms = []) {
    expect(vmms.filter(isAlive)).toEqual([])
    expect(fs.readdirSync(platform.hostPath('sandboxes'))).toEqual([])
    for (const id of ids)
      expect(await platform.api('GET', `/v1/sandboxes/${id}`)).toMatchObject(failure(404, 'not_found'))
    await platform.stop()
    expect(fs.readdirSync(platform.hostPath('jails'))).toEqual([])
    for (const id of ids) expect(platform.tablesWith(id).filter((table) => !LEDGER.includes(table))).toEqual([])
    await platform.start()
  }

  test('in every state leave no process, file or record but the usage', async () => {
    const sandboxes = (await oneInEachState()).map(({ sandbox }) => sandbox)
    await sandboxes[0].update({ name: 'named' })
    const cutOff = platform.api('POST', '/v1/sandboxes/named/exec', { cmd: 'touch begun; sleep 999' })
    await untilFile(sandboxes[0], 'begun')
    const vmms = sandboxes.flatMap((sandbox) => platform.qemusOf(sandbox))
    const last = await Promise.all(sandboxes.map((sandbox) => sandbox.usage()))
    for (const sandbox of sandboxes) await sandbox.delete()
    expect(await cutOff).toMatchObject(failure(404, 'not_found', /deleted/))
    await expectNothingLeft(
      sandboxes.map(({ id }) => id),
      vmms,
    )

    const { items, total } = await platform.catnap.usage({ limit: 1000 })
    for (const [index, { id }] of sandboxes.entries()) {
      const row = items.find(({ sandboxId }) => sandboxId === id)
      expect(row).toMatchObject({ storedBytes: 0, deletedAt: expect.any(String) })
      expect(row.activeCpuMs).toBeGreaterThanOrEqual(last[index].activeCpuMs)
    }
    expect(total.runningMs).toBe(items.reduce((sum, row) => sum + row.runningMs, 0))
  })

  test('do not wait for a boot that is under way', async () => {
    const sandbox = await platform.sandbox()
    process.kill(platform.qemusOf(sandbox)[0], 'SIGKILL')
    await expect.poll(stateOf(sandbox)).toBe('disk')
    const waking = platform.api('POST', `/v1/sandboxes/${sandbox.id}/wake`)
    await expect.poll(() => platform.qemusOf(sandbox)).toHaveLength(1)
    const [booting] = platform.qemusOf(sandbox)
    await sandbox.delete()
    expect(await waking).toMatchObject(failure(404, 'not_found', /deleted/))
    expect([isAlive(booting), fs.existsSync(platform.folderOf(sandbox))]).toEqual([false, false])
  })

  test.each([
    ['hostd', killHostd],
    ['the Worker', killWorker],
  ])('and creates leave nothing over when %s is killed in the middle of them', LONG, async (_, kill) => {
    const { catnap } = await platform.project({ maxSandboxes: 1 })
    const ids = []
    for (const delayMs of [10, 30, 80, 200]) {
      const creating = catnap.sandboxes.create({ ...SMALL, name: 'only' })
      await sleep(delayMs)
      await kill()
      const sandbox = await creating
      ids.push(sandbox.id)
      expect(await sh(sandbox, 'uname -n')).toBe(sandbox.id)
      const deleting = sandbox.delete()
      await sleep(delayMs / 4)
      await kill()
      await deleting
    }
    const [host] = await Array.fromAsync(platform.catnap.hosts.list())
    const renewals = new Set([host.leaseExpiresAt])
    // A delete that the host missed is told with one lease and confirmed with the next.
    await expect
      .poll(async () => renewals.add((await platform.catnap.hosts.list().next()).value.leaseExpiresAt).size)
      .toBe(3)
    await expectNothingLeft(ids)
  })
})
