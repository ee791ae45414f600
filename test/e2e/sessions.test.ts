import { createHash } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { WebSocket as HeaderSocket } from 'undici'
import { beforeAll, expect, onTestFinished, test } from 'vitest'
import { attachTerminal, Session } from '../../sdk/index.ts'
import { newScreen, outputOf, rawSession, unreliable } from './clients.ts'
import { failure, LONG, sh, SMALL, stateOf, usePlatform } from './platform.ts'

const platform = usePlatform()
let sandbox
beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600, name: 'shared' })
})

/** A client with a token and nothing else, as in a browser. It keeps every byte and event. */
async function join(own, access, name) {
  const client = { bytes: Buffer.of(), states: [], connections: [] }
  client.session = await Session.connect({
    ...(await own.createToken({ access, name })),
    onState: ({ state, tier }) => client.states.push(tier ?? state),
    onConnection: (isConnected) => client.connections.push(isConnected),
  })
  onTestFinished(() => client.session.close())
  client.onOutput = ({ data }) => data && (client.bytes = Buffer.concat([client.bytes, data]))
  client.sees = (text) => expect.poll(() => String(client.bytes)).toContain(text)
  return client
}

test('clients share a terminal through standby to disk and a restart of the Worker, and the read-only one cannot type', async () => {
  const own = await platform.sandbox()
  const all = [await join(own, 'write', 'Ada'), await join(own, 'write', 'Bo'), await join(own, 'read', 'Cy')]
  const [ada, bo, cy] = all
  await expect
    .poll(() => ada.session.clients.map(({ name, access }) => `${name} ${access}`))
    .toEqual(['Ada write', 'Bo write', 'Cy read'])
  ada.terminal = await ada.session.open({ onOutput: ada.onOutput })
  const { processId } = ada.terminal
  for (const client of [bo, cy]) client.terminal = await client.session.attach(processId, { onOutput: client.onOutput })
  const allSee = (text) => Promise.all(all.map((client) => client.sees(text)))
  const changes = []
  await cy.session.watch('/tmp', ({ change, path }) => void changes.push(`${change} ${path}`))
  await ada.terminal.write('secret=41; echo set $((secret))\r')
  await allSee('set 41')

  for (const refused of [
    cy.terminal.write('secret=0\r'),
    cy.terminal.resize({ rows: 1, cols: 1 }),
    cy.terminal.signal('KILL'),
    cy.session.open(),
  ].map((sent) => sent.catch((error) => error)))
    expect(await refused).toMatchObject({ code: 'forbidden' })

  await own.standby({ tier: 'disk' })
  await expect.poll(() => all.map(({ states }) => states.at(-1))).toEqual(['disk', 'disk', 'disk'])
  // workerd lets an object hibernate after ten quiet seconds, and the only way to look wakes it.
  const hasHibernated = async () => {
    await sleep(13_000)
    await own.refresh()
    return platform.logs().some(({ msg, sandbox: id }) => msg === 'sessions woke from hibernation' && id === own.id)
  }
  await expect.poll(hasHibernated).toBe(true)
  expect([await stateOf(own)(), platform.qemusOf(own)]).toEqual(['disk', []])
  await bo.terminal.write('echo woke $((++secret)); : >/tmp/first\r')
  await allSee('woke 42')
  expect(all.map(({ connections }) => connections)).toEqual([[true], [true], [true]])

  await ada.terminal.write('for n in $(seq 40); do echo line $n; sleep 0.1; done; : >/tmp/second\r')
  await allSee('line 2\r\n')
  const restarted = platform.killWorker()
  await Promise.all([restarted, bo.terminal.write('echo again $((++secret))\r')])
  await allSee('again 43')
  await expect
    .poll(() => changes.filter((change) => change.startsWith('created')))
    .toEqual(['created first', 'created second'])
  await ada.terminal.write('exit 9\r')
  const { bytes } = await outputOf(await own.processes.get(processId))
  expect(String(bytes).match(/again \d+/g)).toEqual(['again 43'])
  for (const client of all) {
    expect(await client.terminal.ended).toEqual({ exitCode: 9, signal: null, reason: 'exited' })
    expect([String(client.bytes), client.connections]).toEqual([String(bytes), [true, false, true]])
  }

  bo.session.close()
  await expect.poll(() => ada.session.clients.map(({ name }) => name).toSorted()).toEqual(['Ada', 'Cy'])
  await own.delete()
  await expect(ada.session.closed).rejects.toMatchObject({ code: 'not_found' })
})

test('a shell at its prompt lets the sandbox sleep, connecting again does not wake it, and a keystroke does', async () => {
  const own = await platform.sandbox({ idleSeconds: 1 })
  const network = await unreliable(platform)
  const [screen, connections] = [newScreen(), []]
  using _terminal = await (
    await network.catnap.sandboxes.get(own.id)
  ).attachTerminal(screen, { onConnection: (isUp) => connections.push(isUp) })
  screen.input('echo one\r')
  await screen.shows('one')
  await expect.poll(stateOf(own)).toBe('frozen')
  const { standbyMs } = await own.usage()
  await expect.poll(async () => (await own.usage()).standbyMs).toBeGreaterThan(standbyMs + 2500)
  const { lastWake } = own.info
  network.cut()
  await expect.poll(() => connections).toEqual([true, false, true])
  await expect.poll(async () => (await own.usage()).standbyMs).toBeGreaterThan(standbyMs + 4000)
  expect(await own.refresh()).toMatchObject({ state: 'standby', lastWake })
  screen.input('echo two\r')
  await screen.shows('two')
})

test('xterm.js is attached in one call, and attached again with its scrollback', async () => {
  const ticket = await sandbox.createToken({ access: 'write' })
  const first = newScreen()
  const terminal = await attachTerminal(first, ticket)
  first.input('stty size\r')
  await first.shows('40 120')
  first.resize(100, 30)
  first.input(String.raw`seq 200; printf '\e[6n'; read -sdR place; echo; echo 猫 $(stty size)` + '\r')
  await first.shows('猫 30 100')
  terminal.detach()
  expect(await terminal.ended).toBeNull()
  await sandbox.standby({ tier: 'disk' })

  const [second, viewer] = [newScreen({ rows: 20, cols: 90 }), newScreen()]
  const { processId } = terminal
  const again = await attachTerminal(second, { ...ticket, processId })
  using _watching = await attachTerminal(viewer, { ...(await sandbox.createToken()), processId })
  await second.shows('猫 30 100')
  expect(second.lines()).toEqual(expect.arrayContaining(['40 120', '1', '200']))
  // An answer to the old question about the cursor would now stand before this command.
  second.input('stty size\r')
  await viewer.shows('20 90')
  expect([viewer.rows, viewer.cols]).toEqual([20, 90])
  second.input('exit\r')
  expect(await again.ended).toMatchObject({ exitCode: 0 })
})

test('invariant 10: input and output arrive once each, however often the connection is cut', async () => {
  const network = await unreliable(platform)
  using session = await (await network.catnap.sandboxes.get(sandbox.id)).session()
  const [sent, received] = [createHash('md5'), createHash('md5')]
  const terminal = await session.open({ cmd: ['cat'], onOutput: ({ data }) => data && received.update(data) })
  for (let round = 0; round < 4; round++) {
    const text = `${round} `.repeat(400_000)
    sent.update(text)
    const writing = terminal.write(text)
    await sleep(40 * round)
    network.cut()
    await writing
  }
  await terminal.write('', { eof: true })
  expect(await terminal.ended).toMatchObject({ exitCode: 0 })
  expect(received.digest('hex')).toBe(sent.digest('hex'))
})

test('a client that does not acknowledge gets about 1 MiB, holds up nobody, and gets the rest when it does', async () => {
  const remote = await sandbox.processes.start('head -c 4M /dev/zero')
  const raw = await rawSession(platform, sandbox, (await sandbox.createToken()).token)
  const marks = () => raw.messages.filter(({ type }) => type === 'mark')
  const gotBytes = () => raw.messages.reduce((sum, { data = '' }) => sum + atob(data).length, 0)
  raw.send({ type: 'attach', id: 1, processId: remote.id })
  await expect.poll(() => marks().length).toBeGreaterThanOrEqual(16)
  expect((await outputOf(remote)).bytes).toHaveLength(4 << 20)
  expect(gotBytes()).toBeLessThan(1 << 20)
  await expect
    .poll(
      () => (raw.send({ type: 'ack', mark: marks().at(-1).mark }), raw.messages.some(({ type }) => type === 'exit')),
    )
    .toBe(true)
  expect(gotBytes()).toBe(4 << 20)
})

test('a bad message gets an error that names the cause, and the session goes on', async () => {
  const raw = await rawSession(platform, sandbox, (await sandbox.createToken({ access: 'write' })).token)
  const unknown = `pr${'a'.repeat(20)}`
  for (const [message, id, code, cause] of [
    ['{', null, 'invalid_request', /JSON/],
    ['x'.repeat(1_100_000), null, 'too_large', /1048576/],
    [{ type: 'dance', id: 1 }, 1, 'invalid_request', /attach/],
    [{ type: 'open', id: 2, user: 'root' }, 2, 'invalid_request', /"user"/],
    [{ type: 'attach', id: 3, processId: unknown }, 3, 'process_not_found', /no process/],
    [{ type: 'input', id: 5, processId: unknown, text: 'a', writer: unknown }, 5, 'invalid_request', /offset/],
    [
      { type: 'watch', id: 6, path: `猫${'a'.repeat(4000)}`, exclude: Array(4).fill(`猫${'a'.repeat(990)}`) },
      6,
      'too_large',
      /6000/,
    ],
    [{ type: 'watch', id: 4, path: '/nowhere' }, 4, 'file_not_found', /nowhere/],
  ]) {
    raw.send(message)
    await raw.gets({ type: 'error', id, code, message: expect.stringMatching(cause) })
  }
  raw.send('ping')
  await raw.gets({ type: 'pong' })
})

test('invariant 6: a token opens sessions of its own sandbox, until it expires, and nothing else', async () => {
  const other = await platform.sandbox({ name: 'other' })
  const { token } = await sandbox.createToken({ access: 'write' })
  const ask = (reference, given) =>
    platform.api('GET', `/v1/sandboxes/${reference}/session?token=${given}`, undefined, { key: null })
  expect(await ask('shared', token)).toMatchObject(failure(400, 'invalid_request', /WebSocket/))
  expect(await ask(other.id, token)).toMatchObject(failure(403, 'forbidden'))
  expect(await ask('other', token)).toMatchObject(failure(404, 'not_found'))
  expect(await ask(sandbox.id, platform.apiKey)).toMatchObject(failure(401, 'unauthenticated', /header/))
  expect(await ask(sandbox.id, token.slice(0, -5))).toMatchObject(failure(401, 'unauthenticated'))
  for (const action of ['exec', 'tokens'])
    expect(await platform.api('POST', `/v1/sandboxes/shared/${action}`, {}, { key: token })).toMatchObject(
      failure(401, 'unauthenticated'),
    )
  expect(platform.filesWith(token)).toEqual([])

  const brief = await sandbox.createToken({ ttlSeconds: 2 })
  const [raw, session] = [await rawSession(platform, sandbox, brief.token), await Session.connect(brief)]
  const connections = []
  using renewing = await sandbox.session({ ttlSeconds: 2, onConnection: (isUp) => connections.push(isUp) })
  raw.send({ type: 'list', id: 1 })
  await raw.gets({ type: 'closing', code: 4401 })
  expect(await raw.closed).toBe(4401)
  await expect(session.closed).rejects.toMatchObject({ status: 401, message: expect.stringMatching(/expired/) })
  await expect.poll(() => connections.slice(0, 3)).toEqual([true, false, true])
  expect(await renewing.processes()).not.toEqual([])

  const keyed = new HeaderSocket(`${platform.url}/v1/sandboxes/shared/session`, {
    headers: { Authorization: `Bearer ${platform.apiKey}` },
  })
  const hello = await new Promise((resolve) =>
    keyed.addEventListener('message', ({ data }) => resolve(JSON.parse(data))),
  )
  keyed.close()
  expect(hello).toMatchObject({ type: 'hello', access: 'write', state: 'running' })
})

test('a terminal goes on after hostd is killed, and ends as `interrupted` if its VM dies', LONG, async () => {
  const own = await platform.sandbox()
  const screen = newScreen()
  const terminal = await own.attachTerminal(screen)
  screen.input('kept=yes; echo before\r')
  await screen.shows('before')
  await platform.killHostd(() => screen.input('echo after $kept\r'))
  await screen.shows('after yes')
  process.kill(platform.qemusOf(own)[0], 'SIGKILL')
  expect(await terminal.ended).toMatchObject({ reason: 'interrupted' })
  expect(await sh(own, 'echo alive')).toBe('alive')
})
