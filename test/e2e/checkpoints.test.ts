import fs from 'node:fs'
import { describe, expect, test } from 'vitest'
import { cliEnvironment, runProgram } from './clients.ts'
import {
  CATNAP,
  expectRightClock,
  failure,
  LONG,
  readFromDisk,
  sh,
  SMALL,
  startKeeper,
  stateOf,
  untilFile,
  usePlatform,
} from './platform.ts'

const platform = usePlatform(['--sweep-seconds', '2'])
const cli = (...args) => runProgram(CATNAP, args, { env: cliEnvironment(platform) })
const inSeconds = (seconds) => new Date(Date.now() + seconds * 1000).toISOString()
const forked = async (source, options) => platform.owning(await source.fork(options))

describe('a checkpoint', () => {
  test('outlives its sandbox, and makes new ones with its processes', async () => {
    const parent = await platform.sandbox()
    const expectSameKeeper = await startKeeper(parent)
    await sh(parent, 'echo then >file')
    const checkpoint = await parent.checkpoint({ name: 'ready' })
    expect(checkpoint).toMatchObject({ name: 'ready', sandboxId: parent.id, diskOnly: false, ...SMALL })
    expect((Date.parse(checkpoint.expiresAt) - Date.now()) / 86_400_000).toBeCloseTo(30)
    expect(await parent.refresh()).toMatchObject({ state: 'running', durableAt: checkpoint.capturedAt })
    await expect(parent.checkpoint({ name: 'ready' })).rejects.toMatchObject({ code: 'name_taken' })
    await sh(parent, 'echo later >file')
    await parent.delete()

    const { stdout } = await cli('sandbox', 'create', '--snapshot', 'ready', '-e', 'OWN=yes')
    const [child] = platform.owning([await platform.catnap.sandboxes.get(stdout.trim())])
    expect(child.info).toMatchObject({ state: 'running', checkpoint: checkpoint.id, generation: 1, ...SMALL })
    await expectSameKeeper.in(child)()
    expect(await sh(child, 'cat file; uname -n; echo $OWN')).toBe(`then\n${child.id}\nyes`)
    const create = (settings, key) =>
      platform.api('POST', '/v1/sandboxes', { checkpoint: checkpoint.id, ...settings }, { key })
    expect(await create({ memoryMiB: 512 })).toMatchObject(failure(400, 'invalid_request', /memoryMiB 256/))
    expect(await create({}, (await platform.project()).apiKey)).toMatchObject(failure(404, 'checkpoint_not_found'))
  })

  test('of the disk alone boots, at any size', LONG, async () => {
    const parent = await platform.sandbox()
    await sh(parent, 'echo unsynced | tee file >/dev/shm/file')
    const { id } = await parent.checkpoint({ diskOnly: true, expiresAt: null })
    const child = await platform.sandbox({ checkpoint: id, memoryMiB: 384 })
    expect(await sh(child, 'ls /dev/shm; cat file; uname -n')).toBe(`unsynced\n${child.id}`)
    expect(await platform.catnap.checkpoints.get(id)).toMatchObject({ diskOnly: true, expiresAt: null })
  })

  test('that has expired is a 410, is not listed, and frees its name', async () => {
    const sandbox = await platform.sandbox()
    const [brief, kept] = [await sandbox.checkpoint({ name: 'brief' }), await sandbox.checkpoint()]
    await platform.catnap.checkpoints.update('brief', { expiresAt: inSeconds(1) })
    await expect
      .poll(() => platform.api('GET', `/v1/checkpoints/${brief.id}`))
      .toMatchObject(failure(410, 'checkpoint_expired'))
    const uses = [
      () => platform.catnap.sandboxes.create({ checkpoint: 'brief' }),
      () => platform.catnap.checkpoints.fork(brief.id),
      () => sandbox.rollback(brief.id),
      () => sandbox.diff({ from: brief.id }),
    ]
    for (const use of uses) await expect(use()).rejects.toMatchObject({ status: 410 })
    expect(await Array.fromAsync(platform.catnap.checkpoints.list({ sandbox: sandbox.id }))).toEqual([kept])
    expect((await platform.catnap.checkpoints.update(kept.id, { name: 'brief' })).name).toBe('brief')
  })

  test('taken while the guest writes hard to memory and disk holds its checksums', LONG, async () => {
    const sandbox = await platform.sandbox({ vcpus: 2 })
    const writer = (folder) =>
      `(cd ${folder}; until [ -e /tmp/stop ]; do head -c 2M /dev/urandom | tee data | md5sum >sum; sync; md5sum <data | cmp - sum || touch /tmp/torn; done; touch stopped) &`
    await sh(sandbox, `${writer('/home/user')} ${writer('/dev/shm')}`)
    const finish = 'touch /tmp/stop; until [ -e stopped -a -e /dev/shm/stopped ]; do sleep 0.1; done'
    const checkpoints = []
    while (checkpoints.length < 5) checkpoints.push(await sandbox.checkpoint())
    for (const { id } of [{}, ...checkpoints]) {
      if (id) await sandbox.rollback(id)
      await sh(sandbox, finish)
      expect(await readFromDisk(sandbox, 'md5sum <data | cmp - sum; ls /tmp')).toBe('stop')
    }
  })
})

test('invariant 5: a rollback gives back memory and files, and ends the execs of both times', async () => {
  const sandbox = await platform.sandbox()
  const expectSameKeeper = await startKeeper(sandbox)
  const earlier = sandbox.exec('echo then >file; until [ -e go ]; do sleep 0.1; done; touch went-on')
  await untilFile(sandbox, 'file')
  const { id } = await sandbox.checkpoint()
  const expectKeeperOfThen = expectSameKeeper.in(sandbox)
  await expectSameKeeper()
  await sh(sandbox, 'echo later >file')

  expect(await sandbox.rollback(id)).toMatchObject({ state: 'running', generation: 2, recovery: null })
  expect(await earlier).toMatchObject({ reason: 'interrupted', exitCode: null })
  await expectRightClock(sandbox)
  await expectKeeperOfThen()
  expect(await readFromDisk(sandbox, 'touch go; sleep 1; cat file; ls')).toBe('then\nfile\ngo')
  expect(platform.qemusOf(sandbox)).toHaveLength(1)
  await sandbox.stop()
  await sandbox.update({ diskMiB: 2048 })
  await expect(sandbox.rollback(id)).rejects.toMatchObject({
    status: 409,
    message: expect.stringContaining('diskMiB 1024'),
  })
})

describe('forks', () => {
  test("have their parent's processes and settings, differ in identity, and diverge freely", async () => {
    const parent = await platform.sandbox({
      name: 'parent',
      env: { A: 'parent', B: 'parent' },
      labels: { kind: 'test' },
    })
    const expectSameKeeper = await startKeeper(parent)
    const underWay = sh(
      parent,
      'echo 127.0.0.9 db | sudo tee -a /etc/hosts >begun; until [ -e go ]; do sleep 0.2; done',
    )
    await sh(parent, 'until [ -s begun ]; do sleep 0.1; done')
    const copies = await forked(parent, {
      copies: [
        { name: 'one', env: { B: 'own' } },
        { labels: { n: '2' }, ephemeral: true },
      ],
    })
    expect(copies.map(({ info }) => info)).toMatchObject([
      { name: 'one', state: 'running', forkedFrom: parent.id, idleSeconds: 600, durableAt: expect.any(String) },
      { name: null, labels: { kind: 'test', n: '2' }, ephemeral: true, durableAt: null },
    ])
    const all = [...copies, parent]
    for (const check of all.map((each) => expectSameKeeper.in(each))) await check()
    const identities = await Promise.all(
      all.map((each) =>
        sh(each, 'echo $CATNAP_SANDBOX_ID >own; head -c 16 /dev/urandom | base64; cat /etc/machine-id; uname -n'),
      ),
    )
    expect(new Set(identities.flatMap((text) => text.split('\n'))).size).toBe(9)
    await Promise.all([sh(parent, 'touch go'), underWay])
    expect(await sh(copies[1], "pgrep -cf '[u]ntil'; getent hosts db $(uname -n) | xargs")).toBe(
      `0\n127.0.0.9 db 127.0.1.1 ${copies[1].id}`,
    )
    await parent.delete()
    await copies[0].standby({ tier: 'archive' })
    expect(await sh(copies[0], 'cat own; echo $A $B')).toBe(`${copies[0].id}\nparent own`)
  })

  test('may begin in standby, and run their hook before anything inherited goes on', LONG, async () => {
    const parent = await platform.sandbox()
    await sh(parent, '(while :; do cat role >>seen; sleep 0.05; done) 2>/dev/null &')
    const hook = { cmd: 'sleep 0.5; wc -c <seen >before; echo $ROLE >role; sleep 0.5; wc -c <seen >after' }
    const [sleeper] = await forked(parent, { copies: [{ env: { ROLE: 'sleeper' } }], standby: true, hook })
    expect(sleeper.info).toMatchObject({ state: 'standby', tier: 'archive', host: null })
    const [runner] = await forked(parent, { copies: [{ env: { ROLE: 'runner' } }], hook })
    for (const [copy, role] of [
      [sleeper, 'sleeper'],
      [runner, 'runner'],
    ]) {
      expect(await copy.files.readText('role')).toBe(`${role}\n`)
      await copy.standby({ tier: 'archive' })
      expect(await sh(copy, 'until [ -s seen ]; do sleep 0.1; done; cat before after; sort -u seen')).toBe(
        `0\n0\n${role}`,
      )
    }
  })

  test('are made all or none', async () => {
    const { catnap } = platform
    const parent = await platform.sandbox({ name: 'taken' })
    const refusals = [
      [{ copies: [{ name: 'free' }, { name: 'taken' }] }, /"taken" exists/],
      [{ copies: [{ name: 'free' }, { name: 'free' }] }, /two copies/],
      [{ count: 1001 }, /1 to 1000/],
      [
        { copies: [{ name: 'free' }, { env: { FAIL: '1' } }], hook: { cmd: 'echo because >&2; exit ${FAIL:-0}' } },
        /exited with 1. because/,
      ],
    ]
    for (const [options, message] of refusals) await expect(parent.fork(options)).rejects.toThrow(message)
    expect(await Array.fromAsync(catnap.sandboxes.list(), ({ id }) => id)).toEqual([parent.id])
    expect(fs.readdirSync(platform.hostPath('sandboxes'))).toEqual([parent.id])

    const [late] = await forked(parent, { copies: [{ name: 'free' }], standby: true, hook: { cmd: 'exit 3' } })
    await expect(late.exec('true')).rejects.toMatchObject({ code: 'hook_failed' })
    expect(await late.refresh()).toMatchObject({ state: 'paused', stateReason: 'hookFailed' })
    await late.resume()
    expect(await sh(late, 'echo on')).toBe('on')
  })

  test('may be a thousand, which share what is stored', LONG, async () => {
    const parent = await platform.sandbox({ labels: { many: 'yes' } })
    const expectSameKeeper = await startKeeper(parent)
    await parent.standby({ tier: 'archive' })
    const before = new Set(platform.stored().map(({ key }) => key))
    const copies = await parent.fork({ count: 1000, standby: true })
    expect([new Set(copies.map(({ id }) => id)).size, platform.stored().filter(({ key }) => !before.has(key))]).toEqual(
      [1000, []],
    )
    await parent.delete()
    await Promise.all([0, 500, 999].map((index) => expectSameKeeper.in(copies[index])()))
    expect(await platform.catnap.sandboxes.deleteByLabels({ many: 'yes' })).toBe(1000)
  })
})

test('a diff has the files that changed, their patches, and the processes with their memory', async () => {
  const sandbox = await platform.sandbox()
  await sh(
    sandbox,
    `mkdir -p old/deep; printf 'one\\ntwo\\n' >edited; touch old/deep/file same mode; sleep 998 & sleep 999 &`,
  )
  // One that is still starting has less memory than it will have later.
  await sh(sandbox, `until [ "$(pgrep --count --runstates S -xf 'sleep 99[89]')" = 2 ]; do sleep 0.1; done`)
  const from = (await sandbox.checkpoint()).id
  const edits = `sed -i s/two/2/ edited; rm -r old; touch same; chmod 700 mode; printf '\\0' >'a binary'; pkill -xf 'sleep 998'`
  await sh(sandbox, `${edits}; sudo rm /usr/bin/less; sudo mv /usr/share/base-files /usr/share/moved`)
  await startKeeper(sandbox, 30)
  const to = (await sandbox.checkpoint()).id
  await sh(sandbox, 'touch newest')

  const { items, processes, truncated } = await sandbox.diff({ from, to, patches: true })
  const inHome = items
    .filter(({ path }) => path.startsWith('/home/user/'))
    .map(({ path, change }) => `${change} ${path.slice(11)}`)
  expect(inHome).toEqual([
    'added a binary',
    'changed edited',
    'changed mode',
    'removed old',
    'removed old/deep',
    'removed old/deep/file',
  ])
  const byPath = Object.fromEntries(items.map((item) => [item.path, item]))
  expect(byPath).toMatchObject({
    '/home/user/edited': { patch: '--- a/home/user/edited\n+++ b/home/user/edited\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n' },
    '/home/user/a binary': { patch: null },
    '/usr/bin/less': { change: 'removed' },
    '/usr/share/base-files/motd': { change: 'removed' },
    '/usr/share/moved/motd': { change: 'added' },
  })
  const named = (text) => processes.find(({ cmd }) => cmd.startsWith(text))
  expect([truncated, named('sleep 998').change, named('sleep 999').change, named('python3').change]).toEqual([
    false,
    'removed',
    'unchanged',
    'added',
  ])
  expect(named('python3').memoryBytesAfter).toBeGreaterThan(30 << 20)

  const { stdout } = await cli('sandbox', 'diff', sandbox.id, to, '--path', '/home', '--no-processes')
  expect([stdout, await stateOf(sandbox)()]).toEqual(['A /home/user/newest\n', 'running'])
})

test('invariant 4: deleting a parent or a checkpoint harms no child, and in the end R2 holds nothing', async () => {
  const { catnap } = platform
  const parent = await platform.sandbox()
  const expectSameKeeper = await startKeeper(parent)
  const { id } = await parent.checkpoint()
  const [child] = await catnap.checkpoints.fork(id, { standby: true })
  await sh(parent, 'head -c 1M /dev/urandom >own')
  const before = platform.stored().length
  await parent.pause()
  const ownKeys = platform.stored().length - before
  await parent.delete()
  for await (const checkpoint of catnap.checkpoints.list()) await catnap.checkpoints.delete(checkpoint.id)
  await expect.poll(() => platform.stored().length).toBeLessThan(before - ownKeys)
  await expectSameKeeper.in(child)()
  await child.delete()
  await expect.poll(() => platform.stored()).toEqual([])
})
