import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { beforeAll, expect, test } from 'vitest'
import { destroyHost, GUEST_FILES, ROOMY, startExtraHost } from '../e2e/extra-host.ts'
import { traceOf, useConnectedPlatform, webServer } from '../e2e/internet.ts'
import { readFromDisk, sh, startKeeper, stateOf, untilDurable, untilFile } from '../e2e/platform.ts'

const LEASE_MS = 6000
const platform = useConnectedPlatform(() =>
  `--lease-seconds ${LEASE_MS / 1000} --upload-seconds 5 --host-memory 2g`.split(' '),
)
let otherGuestFiles

// The same files in an image that was made afresh, which has other bytes in other places.
beforeAll(() => {
  const files = JSON.parse(fs.readFileSync(GUEST_FILES, 'utf8'))
  const [root, image] = ['root', 'image.erofs'].map((name) => path.join(platform.scratch, name))
  const rebuild =
    'fsck.erofs --extract="$1" --preserve "$3"; seq 99999 >"$1/etc/built-elsewhere"; mkfs.erofs --quiet "$2" "$1"; rm -rf "$1"'
  const [program, ...args] = [
    ...(process.getuid() === 0 ? [] : ['fakeroot']),
    'sh',
    '-ec',
    rebuild,
    'sh',
    root,
    image,
    files.image.path,
  ]
  execFileSync(program, args)
  fs.chmodSync(image, 0o444)
  const sha256 = createHash('sha256').update(fs.readFileSync(image)).digest('hex')
  otherGuestFiles = path.join(platform.scratch, 'guest.json')
  fs.writeFileSync(otherGuestFiles, JSON.stringify({ ...files, image: { path: image, sha256 } }))
})

test('invariant 3: sandboxes of a host that is destroyed go on, unaided, on one that built another image', async () => {
  await startExtraHost(platform, 'burnt', { ...ROOMY, guestFiles: otherGuestFiles })
  const all = [await platform.sandboxOn('burnt'), await platform.sandboxOn('burnt'), await platform.sandboxOn('burnt')]
  const [asleep, paused, running] = all
  const checks = []
  for (const sandbox of all) checks.push(await startKeeper(sandbox, 10))
  const inFlight = running.exec('echo ran >>count; until [ -e go ]; do sleep 0.1; done; touch went-on')
  const background = await running.processes.start('until [ -e go ]; do sleep 0.1; done; exit 7')
  const awaited = background.wait()
  await untilFile(running, 'count')
  await Promise.all([paused.pause(), asleep.standby().then(() => untilDurable(asleep)), untilDurable(running)])
  await destroyHost(platform, 'burnt')

  // Made while the host is not yet known to be lost.
  await checks[0]()
  expect(await inFlight).toMatchObject({ reason: 'interrupted', exitCode: null })
  await expect.poll(stateOf(running)).toBe('running')
  expect(await paused.refresh()).toMatchObject({ state: 'paused', host: null })
  await paused.resume()
  for (const check of checks) await check()
  for (const sandbox of all) {
    expect(await readFromDisk(sandbox, 'tail -1 /etc/built-elsewhere; git --version')).toMatch(/^99999\ngit version/)
    expect(await sandbox.refresh()).toMatchObject({
      host: 'local-1',
      generation: 2,
      recovery: { rolledBackTo: expect.any(String) },
    })
  }
  expect(await sh(running, 'touch go; sleep 1; cat count; ls')).toBe('ran\ncount\ngo')
  expect(await awaited).toMatchObject({ reason: 'exited', exitCode: 7 })

  const [theirs, ours] = [await asleep.checkpoint(), await (await platform.sandboxOn('local-1')).checkpoint()]
  const { items } = await asleep.diff({ from: ours.id, to: theirs.id, path: '/etc', processes: false })
  expect(items.filter(({ change }) => change !== 'changed')).toMatchObject([
    { path: '/etc/built-elsewhere', change: 'added' },
  ])
})

test.for(['network', 'process'])(
  'invariant 4: a host whose %s is cut off and that returns lets no second copy act, and overwrites nothing',
  async (what) => {
    const name = `cut-${what}`
    const host = await startExtraHost(platform, name, ROOMY)
    const server = await webServer(undefined, { secure: false })
    const sandbox = await platform.sandboxOn(name)
    await sandbox.processes.start(`while :; do curl -s ${server.url('a.test')}$(cat copy); sleep 0.2; done`, {
      keepAwake: true,
    })
    await sh(sandbox, 'echo first >copy')
    await untilDurable(sandbox)
    const { activeCpuMs } = await sandbox.usage()
    if (what === 'network') host.cut()
    else process.kill(host.pid, 'SIGSTOP')
    await expect.poll(() => sandbox.refresh()).toMatchObject({ host: 'local-1', state: 'running', generation: 2 })
    await sh(sandbox, 'echo second >copy')
    await expect.poll(() => server.requests.at(-1).url).toBe('/second')
    const { durableAt } = await sandbox.pause()
    const count = server.requests.length

    if (what === 'network') host.mend()
    else process.kill(host.pid, 'SIGCONT')
    await expect.poll(async () => (await platform.catnap.hosts.get(name)).state).toBe('ready')
    await expect.poll(() => fs.readdirSync(path.join(platform.home, 'hosts', name, 'sandboxes'))).toEqual([])
    await sleep(2000)
    const urls = server.requests.map(({ url }) => url)
    expect([urls.length, urls.lastIndexOf('/first') < urls.indexOf('/second')]).toEqual([count, true])
    expect(await sandbox.refresh()).toMatchObject({ state: 'paused', generation: 2, durableAt })
    expect((await sandbox.usage()).activeCpuMs).toBeGreaterThan(activeCpuMs)
    const reasons = (await traceOf(sandbox)).map(({ reason }) => reason)
    expect(reasons).toEqual(expect.arrayContaining(['hostLost', 'fenced']))
    await sandbox.resume()
    await sandbox.standby({ tier: 'archive' })
    expect(await readFromDisk(sandbox, 'cat copy')).toBe('second')
  },
)

test('invariant 3: an outage of the Worker for three leases rolls nothing back', async () => {
  await startExtraHost(platform, 'patient', { memoryMiB: 2048, uploadSeconds: 5 })
  const sandboxes = [await platform.sandboxOn('patient'), await platform.sandboxOn('local-1')]
  const checks = await Promise.all(sandboxes.map((sandbox) => startKeeper(sandbox)))
  await Promise.all(sandboxes.map(untilDurable))
  for (const check of checks) await check()
  process.kill(-platform.workerPid, 'SIGSTOP')
  await sleep(3 * LEASE_MS)
  await platform.killWorker()
  await sleep(3 * LEASE_MS)
  for (const check of checks) await check()
  expect(await Promise.all(sandboxes.map((sandbox) => sandbox.refresh()))).toMatchObject([
    { host: 'patient', generation: 1, recovery: null },
    { host: 'local-1', generation: 1, recovery: null },
  ])
})

test('a host that is removed by force gives up its sandboxes, and a region keeps its own', async () => {
  await startExtraHost(platform, 'west-1', { ...ROOMY, region: 'west' })
  const sandbox = await platform.sandbox({ region: 'west' })
  expect([sandbox.info.host, (await platform.sandbox()).info.host]).toEqual(['west-1', 'local-1'])
  const expectSameKeeper = await startKeeper(sandbox)
  await untilDurable(sandbox)
  expect((await platform.catnap.hosts.get('west-1')).warnings).toEqual([expect.stringContaining('1 sandbox')])
  await startExtraHost(platform, 'west-2', { ...ROOMY, region: 'west' })
  await platform.catnap.hosts.remove('west-1', { force: true })
  await expect.poll(() => sandbox.refresh()).toMatchObject({ host: 'west-2', state: 'running', generation: 2 })
  await expectSameKeeper()
})

test('a sandbox that is long unused leaves its host, and keeps its state', async () => {
  await startExtraHost(platform, 'tidy', { ...ROOMY, archiveSeconds: 3 })
  const [asleep, paused, ephemeral] = [
    await platform.sandbox(),
    await platform.sandbox(),
    await platform.sandbox({ ephemeral: true }),
  ]
  const expectSameKeeper = await startKeeper(asleep)
  await Promise.all([ephemeral.standby(), asleep.standby(), paused.pause()])
  await expect
    .poll(() => Promise.all([asleep.refresh(), paused.refresh(), ephemeral.refresh()]))
    .toMatchObject([
      { tier: 'archive', stateReason: 'unused', host: null },
      { state: 'paused', host: null },
      { tier: 'frozen', host: 'tidy' },
    ])
  await expectSameKeeper()
})
