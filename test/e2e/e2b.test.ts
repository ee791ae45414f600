// What E2B's clients do with whole sandboxes.
import path from 'node:path'
import { Sandbox, Secret, Template, Volume } from 'e2b'
import { describe, expect, test } from 'vitest'
import { toE2bKey } from '../../protocol/e2b.ts'
import { runProgram } from './clients.ts'
import { idsOf, named, outputOf, stateOf, useE2b } from './e2b.ts'
import { expectTraced, useConnectedPlatform, webServer } from './internet.ts'
import { LONG } from './platform.ts'

const platform = useConnectedPlatform()
const { create, owning, ours, sleep, visit } = useE2b(platform)

async function serve(sandbox) {
  await sandbox.files.write('index.html', 'served')
  await sandbox.commands
    .run('python3 -m http.server 8000', { background: true, timeoutMs: 0 })
    .then((job) => job.disconnect())
  await sandbox.commands.run('until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.2; done')
}

describe('timeouts', () => {
  test('one deletes a sandbox in standby, and a connect never shortens it', async () => {
    const sandbox = await create({ timeoutMs: 900_000 })
    const { endAt } = await sandbox.getInfo()
    await sandbox.connect({ timeoutMs: 10_000 })
    expect((await sandbox.getInfo()).endAt).toEqual(endAt)
    await sandbox.connect({ timeoutMs: 2_000_000 })
    expect((await sandbox.getInfo()).endAt - endAt).toBeGreaterThan(1_000_000)
    const terminal = await sandbox.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData() {} })
    await sleep(sandbox, 'frozen')
    await sandbox.setTimeout(1000)
    await expect(terminal.wait()).rejects.toMatchObject(named('SandboxNotRunningError'))
    await expect.poll(() => idsOf()).toEqual([])
    expect(await sandbox.isRunning()).toBe(false)
    await expect(sandbox.files.read('a')).rejects.toMatchObject(named('SandboxNotRunningError'))
    await expect(sandbox.connect()).rejects.toMatchObject(named('SandboxNotFoundError'))
  })

  test('a paused sandbox outlasts its own, and our API resumes it with a new one', async () => {
    const sandbox = await create()
    const { pid } = await sandbox.commands.run('sleep 3600', { background: true, timeoutMs: 0 })
    expect([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()]).toEqual([true, false, false])
    expect(await idsOf({ query: { state: ['paused'] } })).toEqual([sandbox.sandboxId])
    await expect(sandbox.commands.run('true')).rejects.toMatchObject(named('SandboxNotRunningError', /paused/))
    const native = await ours(sandbox)
    expect(await native.update({ timeout: { seconds: 0 } })).toMatchObject({ state: 'paused', timeoutAt: null })
    await platform.killWorker()
    await native.update({ timeout: { action: 'pause' } })
    await native.resume()
    await expect.poll(() => native.refresh()).toMatchObject({ state: 'paused', stateReason: 'timeout' })
    await sandbox.connect()
    expect(await sandbox.commands.list()).toMatchObject([{ pid }])
    expect(await native.update({ timeout: null })).toMatchObject({ timeout: null, timeoutAt: null })
    await sandbox.connect({ timeoutMs: 1000 })
    expect((await native.refresh()).timeout).toBeNull()
  })

  test('one pauses a sandbox, which a visitor or a call resumes', async () => {
    const sandbox = await create({
      lifecycle: { onTimeout: 'pause', autoResume: true },
      network: { allowPublicTraffic: false },
    })
    await serve(sandbox)
    const asOwner = () => visit(sandbox.getHost(8000), '/', { 'e2b-traffic-access-token': sandbox.trafficAccessToken })
    for (const call of [async () => (await asOwner()).body, () => outputOf(sandbox, 'cat index.html')]) {
      await sandbox.setTimeout(1)
      await expect.poll(stateOf(sandbox)).toBe('paused')
      expect([(await visit(sandbox.getHost(8000))).status, await stateOf(sandbox)()]).toEqual([401, 'paused'])
      expect(await call()).toBe('served')
      expect((await sandbox.getInfo()).endAt - Date.now()).toBeGreaterThan(100_000)
    }
  })

  test('one that keeps no memory boots the sandbox at the next connect', LONG, async () => {
    const sandbox = await create({ lifecycle: { onTimeout: { action: 'pause', mode: 'filesystem' } } })
    await sandbox.commands.run('echo kept >file; echo lost >/dev/shm/file')
    await sandbox.setTimeout(1)
    await expect.poll(stateOf(sandbox)).toBe('paused')
    await sandbox.connect()
    expect(await outputOf(sandbox, 'cat file; ls /dev/shm')).toBe('kept\n')
  })
})

test('forks and snapshots have the processes, variables and ports of their sandbox', async () => {
  const sandbox = await create({ envs: { WHO: 'parent' }, metadata: { family: 'one' } })
  await serve(sandbox)
  const [fork] = (await sandbox.fork({ timeoutMs: 900_000 })).map(owning)
  const [old, snapshot] = [
    await sandbox.createSnapshot({ name: 'all-set' }),
    await sandbox.createSnapshot({ name: 'all-set' }),
  ]
  await expect(sandbox.createSnapshot({ name: old.snapshotId })).rejects.toThrow(/form of an id/)
  await expect(sandbox.createSnapshot({ name: 'base' })).rejects.toThrow(/for the template/)
  const restored = owning(await Sandbox.create('all_set'))
  for (const copy of [fork, restored]) {
    expect(await visit(copy.getHost(8000))).toEqual({ status: 200, body: 'served' })
    expect(await outputOf(copy, 'echo $WHO')).toBe('parent\n')
  }
  expect((await fork.getInfo()).endAt - Date.now()).toBeGreaterThan(600_000)
  const pages = Sandbox.list({ query: { metadata: { family: 'one' } }, order: 'asc', limit: 1 })
  expect([await pages.nextItems(), await pages.nextItems(), pages.hasNext]).toMatchObject([
    [{ sandboxId: sandbox.sandboxId }],
    [{ sandboxId: fork.sandboxId }],
    false,
  ])
  expect(await idsOf({ query: { template: snapshot.snapshotId } })).toEqual([restored.sandboxId])
  expect(await sandbox.listSnapshots().nextItems()).toEqual([snapshot, { ...old, names: [] }])
  expect([
    await Template.exists('all-set'),
    await Sandbox.deleteSnapshot('all-set'),
    await Template.exists('all-set'),
  ]).toEqual([true, true, false])
})

test('network settings are a policy that hostd enforces and traces, with secrets', async () => {
  const server = await webServer()
  await platform.catnap.secrets.set('model', { value: 'the-real-key', hosts: ['api.test'] })
  const rules = { 'api.test': [{ transform: { headers: { 'X-Key': '{{secret.model}}' } } }] }
  const sandbox = await create({ network: { denyOut: ['0.0.0.0/0'], allowOut: ['api.test'], rules } })
  const statusAt = (host) => outputOf(sandbox, `curl -s -o /dev/null -w '%{http_code}' ${server.url(host)}`)
  expect([await statusAt('api.test'), await statusAt('other.test')]).toEqual(['200', '403'])
  expect(server.requests.map(({ headers }) => headers['x-key'])).toEqual(['the-real-key'])
  expect((await sandbox.getInfo()).network).toMatchObject({ allowOut: ['api.test'], denyOut: ['0.0.0.0/0'], rules })
  await sandbox.updateNetwork({ allowInternetAccess: false })
  expect([await statusAt('api.test'), (await sandbox.getInfo()).allowInternetAccess]).toEqual(['403', false])
  await expectTraced(await ours(sandbox), { type: 'egress.denied', host: 'other.test' })
})

test('a quota holds, a repeated create makes one sandbox, and connecting opens no port of one of ours', async () => {
  const project = await platform.project({ maxSandboxes: 1 })
  const apiKey = toE2bKey(project.apiKey)
  const [first, repeat] = [await create({ apiKey, idempotencyKey: 'k' }), await create({ apiKey, idempotencyKey: 'k' })]
  expect(repeat.sandboxId).toBe(first.sandboxId)
  for (const call of [() => create({ apiKey }), () => first.fork()])
    await expect(call()).rejects.toMatchObject(named('RateLimitError', /limit/))

  const native = await platform.sandbox({ sudo: false })
  const connected = await Sandbox.connect(native.id)
  expect((await visit(connected.getHost(8000))).status).toBe(404)
  await expect(connected.files.write('/etc/passwd', '')).rejects.toThrow(/permission denied/)
})

test('what is not supported says so, and makes nothing', async () => {
  const refusals = [
    [() => Sandbox.create('unknown'), /no template "unknown"/],
    [
      () => create({ network: { egressProxy: { address: 'proxy.test:1080' } } }),
      /egressProxy: catnap does not support/,
    ],
    [() => create({ network: { maskRequestHost: 'a.test' } }), /maskRequestHost/],
    [() => create({ network: { allowOut: ['a.test'] } }), /denyOut/],
    [
      () => create({ iam: { tokens: { a: { audience: 'a', tokenType: 'JWT-SVID' } } } }),
      /iam: catnap does not support/,
    ],
    [() => create({ volumeMounts: { '/mnt': 'none' } }), /no drive/],
    [() => Volume.create('a'), /catnap drive create/],
    [() => Secret.create('a', 'b'), /catnap secret set/],
    [() => Template.build(Template().fromBaseImage(), 'a'), /catnap template build/],
  ]
  for (const [call, message] of refusals) await expect(call()).rejects.toThrow(message)
  const headers = { 'X-API-Key': process.env.E2B_API_KEY }
  const misspelt = await platform.api('POST', '/sandboxes', { templateID: 'base', netwrok: {} }, { key: null, headers })
  expect(misspelt.body).toEqual({ code: 400, message: 'unknown field "netwrok"' })
  expect(await idsOf()).toEqual([])
})

test("E2B's CLI creates, lists, runs, pauses, resumes, shows logs and kills", async () => {
  const program = path.resolve(import.meta.dirname, '../../node_modules/.bin/e2b')
  async function e2b(words, input) {
    const env = { ...process.env, HOME: platform.scratch, NO_COLOR: '1' }
    const { status, stdout, stderr } = await runProgram(program, ['sandbox', ...words], { env, input })
    expect(status, stderr).toBe(0)
    return stdout
  }
  const sandboxId = (await e2b(['create', '--detach', 'base'])).trim()
  expect(JSON.parse(await e2b(['list', '--format', 'json']))).toMatchObject([{ sandboxId, state: 'running' }])
  await sleep({ sandboxId })
  expect(await e2b(['exec', sandboxId, 'tee file | tr a-z A-Z'], 'piped')).toBe('PIPED')
  await e2b(['pause', sandboxId])
  await e2b(['resume', sandboxId])
  expect(await e2b(['logs', sandboxId])).toContain('tee file')
  await e2b(['kill', sandboxId])
  expect(await idsOf()).toEqual([])
})
