import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { describe, expect, test } from 'vitest'
import {
  expectRightClock,
  isAlive,
  LONG,
  kernelCpuMs,
  sh,
  startKeeper,
  stateOf,
  untilFile,
  usePlatform,
} from './platform.ts'

const platform = usePlatform()

test(
  'invariant 2: memory, processes, ports, files and the clock survive ten rounds through every tier',
  LONG,
  async () => {
    const sandbox = await platform.sandbox()
    const expectSameKeeper = await startKeeper(sandbox)
    const onItsHost = { id: sandbox.id, info: { ...sandbox.info } }
    const folder = platform.folderOf(onItsHost)
    let edits = ''
    for (let round = 0; round < 10; round++) {
      for (const tier of ['frozen', 'disk', 'archive']) {
        edits += `${round} ${tier}\n`
        await sh(sandbox, `echo ${round} ${tier} | tee -a edits >>/dev/shm/edits`)
        const qemus = platform.qemusOf(onItsHost)
        expect(await sandbox.standby({ tier })).toMatchObject({ state: 'standby', tier, stateReason: 'requested' })
        expect(qemus.map(isAlive)).toEqual([tier === 'frozen'])
        await expect.poll(() => fs.existsSync(folder)).toBe(tier !== 'archive')
        expect(platform.qemusOf(onItsHost)).toHaveLength(tier === 'frozen' ? 1 : 0)
        // Long enough for a clock that stood still to be caught, and for a save to begin behind a frozen VM.
        await sleep(1200)
        await expectRightClock(sandbox)
        expect(await sandbox.refresh()).toMatchObject({
          state: 'running',
          tier: null,
          generation: 1,
          recovery: null,
          lastWake: { from: tier },
        })
        await expectSameKeeper()
        // Without its cache, the guest has to read the file from the disk's layers.
        await sh(sandbox, 'echo 1 >/proc/sys/vm/drop_caches', { user: 'root' })
        expect(await sandbox.files.readText('edits')).toBe(edits)
        expect(await sandbox.files.readText('/dev/shm/edits')).toBe(edits)
      }
    }
    // Thirty saves were made, so layers of both kinds have been merged along the way.
    const { disk, memory } = platform.manifestOf(sandbox)
    expect(disk.length).toBeLessThanOrEqual(17)
    expect(memory.layers.length).toBeLessThanOrEqual(16)
  },
)

test('a background process never sees the clock from before its sleep', LONG, async () => {
  const sandbox = await platform.sandbox()
  const watcher = `
import time
while True:
    open('ticks', 'a').write(f'{time.time()}\\n')`
  await sh(sandbox, 'python3 -c "$WATCHER" & until [ -s ticks ]; do sleep 0.1; done', { env: { WATCHER: watcher } })
  await sandbox.standby()
  const asleepAtMs = Date.now()
  await sleep(2000)
  const wokenAtMs = Date.now()
  await sh(sandbox, 'sleep 0.5; pkill python3')
  const timesMs = (await sandbox.files.readText('ticks'))
    .trim()
    .split('\n')
    .map((line) => Number(line) * 1000)
  expect(timesMs.some((ms) => ms >= wokenAtMs)).toBe(true)
  expect(timesMs.filter((ms) => ms > asleepAtMs && ms < wokenAtMs - 100)).toEqual([])
})

test('a save holds only what changed since the last one', LONG, async () => {
  const sandbox = await platform.sandbox()
  await sh(sandbox, 'head -c 60M /dev/urandom >/dev/shm/held')
  await sandbox.standby({ tier: 'disk' })
  await sh(sandbox, 'echo small >note')
  await sandbox.standby({ tier: 'disk' })
  const sizesMiB = platform.manifestOf(sandbox).memory.layers.map(({ bytes }) => bytes / 2 ** 20)
  expect(sizesMiB[0]).toBeGreaterThan(60)
  expect(sizesMiB.at(-1)).toBeLessThan(10)
})

test('a wake that cuts into the save behind a frozen VM loses nothing', LONG, async () => {
  const sandbox = await platform.sandbox()
  const expectSameKeeper = await startKeeper(sandbox, 40)
  for (let delayMs = 990; delayMs < 1200; delayMs += 30) {
    await sh(sandbox, `echo ${delayMs} >>delays`)
    await sandbox.standby()
    await sleep(delayMs)
  }
  await sandbox.standby({ tier: 'disk' })
  await expectSameKeeper()
  expect(await sh(sandbox, 'sync; echo 1 | sudo tee /proc/sys/vm/drop_caches >/dev/null; xargs <delays')).toBe(
    '990 1020 1050 1080 1110 1140 1170',
  )
})

test('sandboxes from one base differ in randomness, machine id and hostname', async () => {
  const sandboxes = [await platform.sandbox(), await platform.sandbox()]
  const ask = (sandbox) =>
    sh(sandbox, 'head -c 16 /dev/urandom | base64; cat /etc/machine-id /proc/sys/kernel/random/boot_id; uname -n')
  const lines = (await Promise.all(sandboxes.map(ask))).flatMap((output) => output.split('\n'))
  expect(new Set(lines).size).toBe(8)
})

test('a restore takes a QEMU that was started ahead', async () => {
  const sandbox = await platform.sandbox()
  await sandbox.standby({ tier: 'disk' })
  await expect.poll(() => platform.qemus().length).toBeGreaterThan(0)
  const parked = platform.qemus()
  await sandbox.wake()
  expect(parked).toContain(platform.qemusOf(sandbox)[0])
})

describe.each(['frozen', 'disk'])('the %s tier', (tier) => {
  test('twenty execs at once cause one restore, and all succeed', async () => {
    const sandbox = await platform.sandbox()
    await sandbox.standby({ tier })
    const numbers = Array.from({ length: 20 }, (_, index) => String(index))
    expect(await Promise.all(numbers.map((number) => sh(sandbox, `echo ${number} | tee -a ran`)))).toEqual(numbers)
    expect((await sh(sandbox, 'sort -n ran')).split('\n')).toEqual(numbers)
    const wakes = platform.logs().filter((line) => line.sandbox === sandbox.id && line.msg === 'woke')
    expect(wakes).toMatchObject([{ from: tier }])
    expect(platform.qemusOf(sandbox)).toHaveLength(1)
  })

  test('invariant 5: an exec that races standby is neither lost nor run twice', LONG, async () => {
    const sandbox = await platform.sandbox()
    const rounds = Array.from({ length: 16 }, (_, index) => String(index))
    for (const round of rounds) {
      const offsetMs = (Number(round) - 8) * 12
      const [output, asleep] = await Promise.all([
        sleep(Math.max(0, offsetMs)).then(() => sh(sandbox, `echo ${round} | tee -a ran`)),
        sleep(Math.max(0, -offsetMs)).then(() => sandbox.standby({ tier })),
      ])
      expect(output).toBe(round)
      expect(asleep).toMatchObject({ state: 'standby', tier })
    }
    expect((await sh(sandbox, 'cat ran')).split('\n')).toEqual(rounds)
  })

  test('transfers in both directions go through standby with no byte lost or doubled', async () => {
    const sandbox = await platform.sandbox()
    const content = randomBytes(24 << 20)
    await sandbox.files.write('first', content)
    const transfers = Promise.all([sandbox.files.read('first'), sandbox.files.write('second', content)])
    await expect.poll(async () => (await sandbox.refresh()).awakeBecause, { interval: 5 }).toContain('file')
    for (let round = 0; round < 3; round++) {
      await sandbox.standby({ tier })
      await sleep(150)
    }
    const [downloaded] = await transfers
    expect(content.equals(downloaded)).toBe(true)
    expect(await sh(sandbox, 'cmp first second && echo same')).toBe('same')
  })

  test('invariant 8: reading status and usage wakes nothing, and standby accrues no CPU or memory', async () => {
    const sandbox = await platform.sandbox()
    await sh(sandbox, 'while :; do :; done &')
    await sandbox.standby({ tier })
    const before = await sandbox.usage()
    await expect.poll(async () => (await sandbox.usage()).standbyMs).toBeGreaterThan(before.standbyMs + 2000)
    await sandbox.update({ labels: { touched: 'yes' } })
    const { runningMs, activeCpuMs, memoryMiBMs } = before
    expect(await sandbox.usage()).toMatchObject({ runningMs, activeCpuMs, memoryMiBMs })
    expect(memoryMiBMs).toBe(runningMs * 256)
    expect((await sandbox.usage()).storedBytes).toBeGreaterThan(0)
    expect(await stateOf(sandbox)()).toBe(tier)
  })
})

test('usage counts the CPU that the kernel counts, and every millisecond as awake or asleep', async () => {
  const sandbox = await platform.sandbox()
  const [pid] = platform.qemusOf(sandbox)
  const [startedMs, before, kernelBefore] = [Date.now(), await sandbox.usage(), kernelCpuMs(pid)]
  const firstReadMs = Date.now()
  await sandbox.exec('while :; do :; done', { timeoutSeconds: 4 })
  const [awake, kernelAfter] = [await sandbox.usage(), kernelCpuMs(pid)]
  expect((awake.activeCpuMs - before.activeCpuMs) / (kernelAfter - kernelBefore)).toBeCloseTo(1, 1)

  await sandbox.standby({ tier: 'disk' })
  await sandbox.wake()
  const lastReadMs = Date.now()
  const after = await sandbox.usage()
  const countedMs = after.runningMs + after.standbyMs - before.runningMs - before.standbyMs
  expect(countedMs).toBeGreaterThanOrEqual(lastReadMs - firstReadMs)
  expect(countedMs).toBeLessThanOrEqual(Date.now() - startedMs)
})

describe('the idle rule', () => {
  test('an idle sandbox freezes by itself, and the list hears of it', async () => {
    const sandbox = await platform.sandbox({ idleSeconds: 1 })
    await sh(sandbox, 'sleep 999 &')
    await expect
      .poll(() => sandbox.refresh())
      .toMatchObject({ state: 'standby', tier: 'frozen', stateReason: 'idle', awakeBecause: [] })
    await expect
      .poll(() => Array.fromAsync(platform.catnap.sandboxes.list({ state: 'standby' }), ({ id }) => id))
      .toContain(sandbox.id)
  })

  test('a change of idleSeconds takes effect at once', async () => {
    const sandbox = await platform.sandbox()
    await sandbox.update({ idleSeconds: 1 })
    await expect.poll(stateOf(sandbox)).toBe('frozen')
  })

  test('a busy background process keeps it awake until it is done', async () => {
    const sandbox = await platform.sandbox({ idleSeconds: 1 })
    await sh(sandbox, '(while ((SECONDS < 6)); do :; done; touch finished) &')
    await expect.poll(async () => (await sandbox.refresh()).awakeBecause).toEqual(['cpu'])
    await expect.poll(stateOf(sandbox)).toBe('frozen')
    expect(await sandbox.files.readText('finished')).toBe('')
  })

  test('an exec of sleep 70 is not frozen, and its result arrives by way of a 202', LONG, async () => {
    const [sandbox, viaSdk] = [await platform.sandbox({ idleSeconds: 2 }), await platform.sandbox({ idleSeconds: 2 })]
    const cmd = 'touch started; sleep 70; echo done | tee -a ran'
    const sdkResult = sh(viaSdk, cmd)
    const first = platform.api('POST', `/v1/sandboxes/${sandbox.id}/exec`, { cmd })
    await untilFile(sandbox, 'started')
    const { status, body } = await first
    expect(status).toBe(202)
    expect((await sandbox.refresh()).awakeBecause).toContain('exec')
    expect(
      (await platform.api('GET', body.pending, undefined, { key: (await platform.project()).apiKey })).status,
    ).toBe(404)

    const result = await platform.api('GET', body.pending)
    expect(result).toMatchObject({ status: 200, body: { exitCode: 0, stdout: 'done\n' } })
    expect((await platform.api('GET', body.pending)).body).toEqual(result.body)
    expect(await sdkResult).toBe('done')
    for (const each of [sandbox, viaSdk]) expect((await each.refresh()).lastWake).toBeNull()
    expect(await sh(sandbox, 'cat ran')).toBe('done')
  })
})
