// What E2B's clients do inside a sandbox.
import { randomBytes } from 'node:crypto'
import path from 'node:path'
import { gzipSync } from 'node:zlib'
import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import { Sandbox } from 'e2b'
import { beforeAll, expect, test } from 'vitest'
import { toE2bKey } from '../../protocol/e2b.ts'
import { idsOf, named, stateOf, useE2b } from './e2b.ts'
import { expectTraced } from './internet.ts'
import { LONG, usePlatform } from './platform.ts'

const platform = usePlatform()
const { create, ours, sleep, visit } = useE2b(platform)

let sandbox
beforeAll(async () => {
  sandbox = await Interpreter.create('base', {
    timeoutMs: 3_600_000,
    envs: { WHO: 'all' },
    metadata: { 'the owner': 'a&b=%' },
  })
})

test('a command has its variables, folder, user, output and status', async () => {
  const options = { envs: { OWN: 'é' }, cwd: '/tmp', user: 'root' }
  expect(await sandbox.commands.run('echo $WHO $OWN $PWD $USER; echo no >&2', options)).toMatchObject({
    exitCode: 0,
    stdout: 'all é /tmp root\n',
    stderr: 'no\n',
  })
  await expect(sandbox.commands.run('cat; exit 3')).rejects.toMatchObject({ exitCode: 3, error: 'exit status 3' })
  await expect(sandbox.commands.run('true', { cwd: '/none' })).rejects.toMatchObject(
    named('InvalidArgumentError', /\/none/),
  )
  await expect(sandbox.commands.run('sleep 600', { timeoutMs: 1500 })).rejects.toMatchObject(named('TimeoutError'))
  await expect.poll(() => sandbox.commands.list()).toEqual([])
  await expectTraced(await ours(sandbox), { type: 'process', cmd: expect.stringContaining('exit 3') })
})

test('a background command goes on after a standby that its client never sees', async () => {
  const started = await sandbox.commands.run('cat', { background: true, stdin: true, timeoutMs: 0, envs: { A: '1' } })
  await started.disconnect()
  await expect.poll(async () => (await ours(sandbox)).info.awakeBecause).not.toContain('output')
  await sleep(sandbox)
  expect([await sandbox.isRunning(), await stateOf(sandbox)()]).toEqual([true, 'running'])
  expect(await idsOf({ query: { state: ['running'], metadata: { 'the owner': 'a&b=%' } } })).toEqual([
    sandbox.sandboxId,
  ])
  expect((await ours(sandbox)).info.state).toBe('standby')

  const { commands } = await Sandbox.connect(sandbox.sandboxId)
  expect(await commands.list()).toEqual([
    { pid: started.pid, cmd: '/bin/bash', args: ['-l', '-c', 'cat'], envs: { A: '1' } },
  ])
  const again = await commands.connect(started.pid)
  await commands.sendStdin(started.pid, 'one ')
  const input = commands.streamInput(started.pid)
  await input.send('two ')
  await expect.poll(() => again.stdout).toBe('one two ')
  await input.send('three')
  await input.close()
  await commands.closeStdin(started.pid)
  expect(await again.wait()).toMatchObject({ exitCode: 0, stdout: 'one two three' })
  expect(await commands.kill(started.pid)).toBe(false)
})

test('a terminal and a watch stay attached through a standby and a restart of hostd', async () => {
  let screen = ''
  const events = []
  await sandbox.files.makeDir('watched')
  const watch = await sandbox.files.watchDir('watched', (event) => events.push(event), {
    timeoutMs: 0,
    includeEntry: true,
  })
  const terminal = await sandbox.pty.create({
    cols: 80,
    rows: 24,
    timeoutMs: 0,
    onData: (data) => (screen += Buffer.from(data)),
  })
  const type = (line) => sandbox.pty.sendInput(terminal.pid, Buffer.from(`${line}\n`))
  await type('kept=$((6 * 7)); echo "set $kept"')
  await expect.poll(() => screen).toContain('set 42')
  await sleep(sandbox)
  await platform.killHostd()
  await sandbox.pty.resize(terminal.pid, { cols: 101, rows: 24 })
  await type('echo "$kept $(tput cols)"; cd watched; echo >a; chmod 600 a; mv a b; rm b; echo >last')
  await expect.poll(() => events.at(-1)).toMatchObject({ name: 'last', entry: { path: '/home/user/watched/last' } })
  await expect.poll(() => screen).toContain('42 101')
  expect(screen.match(/set 42/g)).toHaveLength(1)
  const seen = [...new Set(events.map(({ type: change, name }) => `${change} ${name}`))]
  expect(seen).toEqual([
    'create a',
    'write a',
    'chmod a',
    'rename a',
    'create b',
    'write b',
    'remove b',
    'create last',
    'write last',
  ])
  await watch.stop()
  expect(await terminal.kill()).toBe(true)
  await expect(terminal.wait()).rejects.toMatchObject({ exitCode: -1, error: 'signal: killed' })
})

test("a polled watcher, as Python's synchronous client has it, has each write that has returned", async () => {
  const headers = {
    'E2b-Sandbox-Id': sandbox.sandboxId,
    'X-Access-Token': sandbox.envdAccessToken,
    'Content-Type': 'application/json',
  }
  const call = async (method, request) =>
    (await platform.api('POST', `/filesystem.Filesystem/${method}`, request, { key: null, headers })).body
  await sandbox.files.write('polled/file', '')
  const watcher = await call('CreateWatcher', { path: 'polled' })
  for (let round = 0; round < 10; round++) {
    await sandbox.files.write('polled/file', 'more')
    expect(await call('GetWatcherEvents', watcher)).toEqual({ events: [{ name: 'file', type: 'EVENT_TYPE_WRITE' }] })
  }
  await call('RemoveWatcher', watcher)
  expect(await call('GetWatcherEvents', watcher)).toMatchObject({ code: 'not_found' })
})

test('files are written in every way, described, listed, moved and removed', async () => {
  const { files } = sandbox
  const [bytes, odd] = [randomBytes(300_000), 'tree/in "quotes"; 猫 100%.txt']
  expect(
    await files.write(
      [
        { path: odd, data: 'one' },
        { path: 'tree/deep/empty', data: '' },
      ],
      { metadata: { by: 'me' } },
    ),
  ).toEqual([
    { name: path.basename(odd), type: 'file', path: `/home/user/${odd}`, metadata: { by: 'me' } },
    expect.objectContaining({ name: 'empty' }),
  ])
  await files.write('form', new Blob([bytes]))
  await files.write('zipped', new Blob([bytes]).stream(), { gzip: true })
  await sleep(sandbox, 'frozen')
  for (const name of ['form', 'zipped']) expect(bytes.equals(await files.read(name, { format: 'bytes' }))).toBe(true)
  expect([await files.read(odd), await files.read('tree/deep/empty')]).toEqual(['one', ''])

  await sandbox.commands.run('ln -s deep tree/link')
  expect(await files.list('tree', { depth: 2 })).toMatchObject([
    { name: 'deep', type: 'dir', permissions: 'drwxr-xr-x' },
    { path: '/home/user/tree/deep/empty', size: 0 },
    { size: 3, mode: 0o644, owner: 'user', group: 'user', metadata: { by: 'me' } },
    { name: 'link', type: 'dir', symlinkTarget: '/home/user/tree/deep' },
  ])
  expect([await files.makeDir('tree'), await files.makeDir('new/er')]).toEqual([false, true])
  expect(await files.rename('tree', 'new/tree')).toMatchObject({ path: '/home/user/new/tree', type: 'dir' })
  for (const _ of [1, 2]) await files.remove('new')
  expect(await files.exists('new')).toBe(false)
  await expect(files.read('new')).rejects.toMatchObject(named('FileNotFoundError'))
  await expect(files.write('/tmp', 'text')).rejects.toMatchObject(named('InvalidArgumentError', /directory/))
})

test('an upload that unpacks to much takes little memory on its way', LONG, async () => {
  const growthMiB = platform.watchMemory()
  await sandbox.files.write('zeros', new Blob([Buffer.alloc(300 << 20)]), { gzip: true, requestTimeoutMs: 0 })
  expect([(await sandbox.files.getInfo('zeros')).size, growthMiB() < 100]).toEqual([300 << 20, true])
  await sandbox.files.remove('zeros')
})

test('a signed URL is good for its own file, operation and time alone', async () => {
  const form = new FormData()
  form.append('file', new Blob(['<script>']))
  const upload = await sandbox.uploadUrl('signed é.html', { useSignatureExpiration: 600 })
  expect((await fetch(upload, { method: 'POST', body: form })).status).toBe(200)
  const [url, expired] = await Promise.all(
    [undefined, -5].map((useSignatureExpiration) => sandbox.downloadUrl('signed é.html', { useSignatureExpiration })),
  )
  await sleep(sandbox, 'frozen')
  const reply = await fetch(url)
  expect([await reply.text(), reply.headers.get('Content-Security-Policy')]).toEqual(['<script>', 'sandbox'])
  expect(await visit(sandbox.getHost(49_983), url.slice(platform.url.length))).toEqual({
    status: 200,
    body: '<script>',
  })
  const refused = [
    upload,
    expired,
    url.replace('signed', 'other'),
    `${url}&username=root`,
    url.replace(/&signature=.*/, ''),
  ]
  for (const each of refused) expect((await fetch(each)).status, each).toBe(401)

  const whole = new Response(form)
  const cut = {
    method: 'POST',
    headers: whole.headers,
    body: (await whole.text()).replace('<script>', 'half').slice(0, -20),
  }
  expect(await (await fetch(upload, cut)).json()).toEqual({
    code: 400,
    message: expect.stringMatching(/not a whole/),
  })
  const damaged = { method: 'POST', headers: { 'Content-Encoding': 'gzip' } }
  const body = gzipSync(randomBytes(500_000)).subarray(0, -100)
  expect((await (await fetch(upload, { ...damaged, body })).json()).message).toMatch(/gzip is damaged/)
  expect(await sandbox.files.read('signed é.html')).toBe('<script>')
})

test('the interpreter keeps its variables through a standby, in each context', async () => {
  const first = await sandbox.runCode('import os; word = "cat"; print(os.environ["X"]); display({"a": 1}); word', {
    envs: { X: 'x' },
  })
  expect(first).toMatchObject({
    text: 'cat',
    executionCount: 1,
    logs: { stdout: ['x\n'] },
    results: [{ isMainResult: false, json: { a: 1 } }, { isMainResult: true }],
  })
  const context = await sandbox.createCodeContext({ cwd: '/tmp' })
  await sleep(sandbox)
  expect(await sandbox.runCode('word + "nap"')).toMatchObject({ text: 'catnap', executionCount: 2 })
  expect((await sandbox.runCode('word', { context })).error).toMatchObject({
    name: 'NameError',
    value: expect.stringContaining('word'),
  })
  expect(await sandbox.listCodeContexts()).toContainEqual({ id: context.id, language: 'python', cwd: '/tmp' })
  await sandbox.restartCodeContext(context)
  await sandbox.removeCodeContext(context)
  await expect(sandbox.runCode('1', { context })).rejects.toMatchObject(named('NotFoundError'))
  await expect(sandbox.runCode('1', { language: 'r' })).rejects.toThrow(/catnap runs .*python.* and .*javascript/)

  await expect(sandbox.runCode('import time; time.sleep(3600)', { timeoutMs: 1000 })).rejects.toMatchObject(
    named('TimeoutError'),
  )
  expect((await sandbox.runCode('word')).text).toBe('cat')
})

test('it runs JavaScript too', LONG, async () => {
  expect((await sandbox.runCode('const n = await Promise.resolve(6); n * 7', { language: 'js' })).text).toBe('42')
})

test('code whose sandbox is killed fails, and does not seem to have ended', LONG, async () => {
  const doomed = await Interpreter.create('base')
  const running = doomed.runCode('import time; print(1); time.sleep(3600)', { onStdout: () => void doomed.kill() })
  await expect(running).rejects.toThrow(/killed/)
})

test('metrics tell of the guest, and polling them leaves it asleep', async () => {
  const [last] = (await sandbox.getMetrics()).slice(-1)
  expect(last).toMatchObject({ cpuCount: 1, cpuUsedPct: expect.any(Number) })
  expect(last.memTotal / 2 ** 30).toBeCloseTo(0.95, 0.5)
  expect(Math.min(last.memUsed, last.diskUsed, last.diskTotal - last.diskUsed)).toBeGreaterThan(0)
  await sleep(sandbox, 'frozen')
  expect(await sandbox.getMetrics()).toContainEqual(last)
  expect(await sandbox.getMetrics({ end: new Date(1000) })).toEqual([])
  expect((await ours(sandbox)).info.state).toBe('standby')
})

test('invariant 6: another project, a viewer, and a token of another kind or sandbox get nothing', async () => {
  const apiKey = toE2bKey((await platform.project()).apiKey)
  const viewer = (await platform.catnap.keys.create({ role: 'viewer' })).apiKey
  const { sandboxId } = sandbox
  const { snapshotId } = await sandbox.createSnapshot()
  const changes = [
    (options) => Sandbox.connect(sandboxId, options),
    (options) => Sandbox.pause(sandboxId, options),
    (options) => Sandbox.setTimeout(sandboxId, 1000, options),
    (options) => Sandbox.fork(sandboxId, options),
    (options) => Sandbox.createSnapshot(sandboxId, options),
    (options) => Sandbox.updateNetwork(sandboxId, {}, options),
    (options) => Sandbox.create(snapshotId, options),
  ]
  for (const call of [
    ...changes,
    (options) => Sandbox.getInfo(sandboxId, options),
    (options) => Sandbox.getMetrics(sandboxId, options),
  ])
    await expect(call({ apiKey })).rejects.toThrow(/not found|has no/)
  expect([await Sandbox.kill(sandboxId, { apiKey }), await Sandbox.deleteSnapshot(snapshotId, { apiKey })]).toEqual([
    false,
    false,
  ])
  expect([await idsOf({ apiKey }), await Sandbox.listSnapshots({ apiKey }).nextItems()]).toEqual([[], []])
  for (const call of [...changes, (options) => Sandbox.kill(sandboxId, options)])
    await expect(call({ apiKey: toE2bKey(viewer) })).rejects.toThrow(/role developer/)
  const look = (route) =>
    platform.api('GET', `/sandboxes/${route}`, undefined, { key: null, headers: { 'X-API-Key': viewer } })
  const [seen, logs] = [await look(sandboxId), await look(`${sandboxId}/logs`)]
  expect([seen.status, seen.body.envdAccessToken, logs.status]).toEqual([200, undefined, 403])
  await expect(Sandbox.getInfo(sandboxId, { apiKey: 'e2b_00' })).rejects.toMatchObject(
    named('AuthenticationError', /catnap env/),
  )

  const other = await create()
  await sleep(other, 'frozen')
  expect([(await look(`${other.sandboxId}/metrics`)).body, (await ours(other)).info.state]).toEqual([[], 'standby'])
  for (const token of ['', sandbox.trafficAccessToken, other.envdAccessToken]) {
    const headers = {
      'E2b-Sandbox-Id': sandboxId,
      'X-Access-Token': token,
      'E2B-Traffic-Access-Token': token,
      'Content-Type': 'application/json',
    }
    for (const route of ['/execute', '/files?path=a', '/process.Process/List', '/filesystem.Filesystem/Stat'])
      expect((await platform.api('POST', route, {}, { key: null, headers })).status, route).toBe(401)
  }
  expect(await sandbox.isRunning()).toBe(true)
})
