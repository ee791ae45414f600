import { createHash, randomBytes } from 'node:crypto'
import { beforeAll, describe, expect, test } from 'vitest'
import { outputOf, unreliable } from './clients.ts'
import { failure, LONG, sh, SMALL, stateOf, untilFile, usePlatform } from './platform.ts'

const platform = usePlatform()
let sandbox
let route
beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600 })
  route = `/v1/sandboxes/${sandbox.id}/processes`
})

const exited = (exitCode) => ({ type: 'exit', exitCode, signal: null, reason: 'exited' })
const linesOf = ({ bytes }) =>
  String(bytes)
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line))
const sleepers = async (seconds) => (await sandbox.exec(['pgrep', '-cfx', `sleep ${seconds}`])).stdout.trim()

test('the routes of the contract give its replies', async () => {
  const started = await platform.api('POST', route, { cmd: 'read line; echo $line; sleep 0.2; echo err >&2; exit 3' })
  expect(started).toMatchObject({
    status: 201,
    body: { id: expect.stringMatching(/^pr/), pid: expect.any(Number), state: 'running' },
  })
  const own = `${route}/${started.body.id}`
  expect((await platform.api('POST', `${own}/wait`, { timeoutSeconds: 0.1 })).body.state).toBe('running')
  expect(linesOf(await platform.api('GET', `${own}/output`))).toEqual([{ type: 'running', offset: 0 }])
  await platform.api('POST', `${own}/stdin`, { text: 'out\n' })
  const followed = await platform.api('GET', `${own}/output?offset=0&follow=true`)
  expect(followed.headers.get('content-type')).toBe('application/x-ndjson')
  expect(linesOf(followed)).toEqual([
    { type: 'stdout', offset: 0, data: btoa('out\n') },
    { type: 'stderr', offset: 4, data: btoa('err\n') },
    exited(3),
  ])
  expect(linesOf(await platform.api('GET', `${own}/output?offset=6`))[0]).toEqual({
    type: 'stderr',
    offset: 6,
    data: btoa('r\n'),
  })
  expect((await platform.api('POST', `${own}/wait`)).body).toMatchObject({ state: 'exited', exitCode: 3 })
  expect((await platform.api('GET', route)).body.items[0]).toMatchObject({ id: started.body.id, outputBytes: 8 })

  expect(await platform.api('GET', `${own}/output?offset=9`)).toMatchObject(
    failure(416, 'range_not_satisfiable', /8 bytes/),
  )
  expect(await platform.api('POST', `${own}/stdin`, { text: 'x' })).toMatchObject(failure(409, 'input_closed'))
  expect(await platform.api('POST', `${own}/stdin`, { data: 'hi there' })).toMatchObject(
    failure(400, 'invalid_request', /base64/),
  )
  expect(await platform.api('POST', `${own}/signal`, { signal: 'NOPE' })).toMatchObject(
    failure(400, 'invalid_request', /signal/),
  )
  expect(await platform.api('POST', `${own}/resize`, { rows: 1, cols: 1 })).toMatchObject(
    failure(400, 'invalid_request', /pty/),
  )
  expect(await platform.api('GET', `${route}/pr${'a'.repeat(20)}/output`)).toMatchObject(
    failure(404, 'process_not_found'),
  )
  expect((await platform.api('DELETE', own)).status).toBe(204)
  expect(await platform.api('GET', own)).toMatchObject(failure(410, 'result_expired'))
})

test('a command that ended long before anyone attached has all its output and its status', async () => {
  const { processId } = await sandbox.exec(['/bin/echo', 'quick'])
  await sandbox.standby({ tier: 'disk' })
  expect(await outputOf(await sandbox.processes.get(processId))).toMatchObject({ text: 'quick\n', last: exited(0) })
})

test('a four-byte character across two chunks is intact, and invalid UTF-8 comes as its exact bytes', async () => {
  const remote = await sandbox.processes.start(String.raw`printf '\xf0\x9f'; read; printf '\x90\x88 \xff\0'`)
  const texts = Array.fromAsync(remote.text())
  for await (const { data } of remote.output()) if (data?.length === 2) await remote.write('\n')
  expect((await texts).map(({ text = '' }) => text).join('')).toBe('🐈 \uFFFD\0')
  expect((await outputOf(remote)).bytes.toString('hex')).toBe('f09f908820ff00')
})

test('input of any bytes arrives whole and in order, and can be ended', async () => {
  const remote = await sandbox.processes.start('md5sum')
  const pieces = [randomBytes(2_500_000), Buffer.of(0), randomBytes(10)]
  await Promise.all([...pieces.map((piece) => remote.write(piece)), remote.closeInput()])
  expect((await outputOf(remote)).text).toContain(createHash('md5').update(Buffer.concat(pieces)).digest('hex'))
})

test('a kill takes the whole tree, a child under setsid too, and nothing else', async () => {
  const bystander = await sandbox.processes.start(['sleep', '555'])
  const remote = await sandbox.processes.start('setsid sleep 666 & (sleep 666 &); trap "" TERM; sleep 666')
  await expect.poll(() => sleepers(666)).toBe('3')
  expect(await remote.kill()).toMatchObject({ reason: 'signaled', signal: 'SIGKILL', exitCode: null })
  expect([await sleepers(666), await sleepers(555)]).toEqual(['0', '1'])
  await bystander.signal()
  expect(await bystander.wait()).toMatchObject({ signal: 'SIGTERM' })
})

test('`sleep 999 &` returns at once and lives on, until its exec is killed', async () => {
  const { processId } = await sandbox.exec('sleep 999 &')
  await expect.poll(() => sleepers(999)).toBe('1')
  await (await sandbox.processes.get(processId)).kill()
  expect(await sleepers(999)).toBe('0')
})

test('a timeout and a lack of memory are named as the cause', async () => {
  const slow = await sandbox.processes.start('setsid sleep 444 & sleep 444', { timeoutSeconds: 1 })
  expect((await outputOf(slow)).last).toMatchObject({ reason: 'timeout', exitCode: null })
  expect(await sleepers(444)).toBe('0')
  expect(await (await sandbox.processes.start(['tail', '/dev/zero'])).wait()).toMatchObject({ reason: 'oom' })
})

test('a terminal opened at 40×120 says so first thing, and can be resized', async () => {
  const remote = await sandbox.processes.start('stty size; read; stty size', { pty: { rows: 40, cols: 120 } })
  await expect.poll(async () => (await outputOf(remote, { follow: false })).text).toBe('40 120\r\n')
  await remote.resize({ rows: 10, cols: 30 })
  await remote.write('\r')
  expect((await outputOf(remote)).text).toBe('40 120\r\n\r\n10 30\r\n')
})

test('one reader that stops reading holds up neither the process nor another reader', async () => {
  const remote = await sandbox.processes.start('read; head -c 30M /dev/zero')
  const headers = { Authorization: `Bearer ${platform.apiKey}` }
  const stalled = await fetch(`${platform.url}${route}/${remote.id}/output?follow=true`, { headers })
  await remote.write('\n')
  const { bytes, last } = await outputOf(remote)
  expect([bytes.length, last]).toEqual([30 << 20, exited(0)])
  await stalled.body.cancel()
})

describe('invariant 10: a stream that is cut before the command ends', () => {
  const cmd = 'for n in 1 2 3 4; do echo $n; read; done; exit 5'

  test('goes on by itself after the network, the Worker and hostd fail', async () => {
    const network = await unreliable(platform)
    const remote = await sandbox.processes.start(cmd)
    const reader = await (await network.catnap.sandboxes.get(sandbox.id)).processes.get(remote.id)
    const faults = [
      async () => network.cut(),
      () => platform.killWorker(),
      () => platform.killHostd(),
      () => sandbox.standby({ tier: 'disk' }),
    ]
    const seen = []
    for await (const event of reader.text()) {
      seen.push(event.text ?? event)
      if (!event.text) break
      await faults.shift()()
      await remote.write('\n')
    }
    expect(seen).toEqual(['1\n', '2\n', '3\n', '4\n', exited(5)])
  })

  test('is `interrupted`, and never exit 0, if the VM dies; its old generation is then a 410', async () => {
    const own = await platform.sandbox()
    const remote = await own.processes.start(cmd)
    const waiting = remote.wait()
    let last
    for await (last of remote.output()) if (last.data) process.kill(platform.qemusOf(own)[0], 'SIGKILL')
    expect(last).toEqual({ type: 'exit', exitCode: null, signal: null, reason: 'interrupted' })
    expect(await waiting).toMatchObject({ reason: 'interrupted' })
    const output = `/v1/sandboxes/${own.id}/processes/${remote.id}/output?generation=1`
    expect(await platform.api('GET', output)).toMatchObject(failure(410, 'old_generation'))
  })
})

test('heavy output is whole after standby in its midst', async () => {
  const remote = await sandbox.processes.start(
    'until [ -e enough ]; do head -c 1M /dev/urandom; done | tee >(md5sum >sum; touch summed)',
  )
  const hash = createHash('md5')
  const tiers = ['frozen', 'disk', 'frozen', 'disk']
  let sinceStandby = 0
  for await (const { data } of remote.output()) {
    if (!data) continue
    hash.update(data)
    if ((sinceStandby += data.length) < 1 << 20 || tiers.length === 0) continue
    sinceStandby = 0
    await sandbox.standby({ tier: tiers.shift() })
    if (tiers.length === 0) await sandbox.files.write('enough', '')
  }
  await untilFile(sandbox, 'summed')
  expect(await sandbox.files.readText('sum')).toContain(hash.digest('hex'))
})

describe('services', () => {
  const SERVER = String.raw`echo "$GREETING from $CATNAP_SANDBOX_ID"; sleep 1; exec perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 8080, Listen => 5, ReuseAddr => 1); print { $s->accept } $ENV{GREETING} while 1'`
  const ask = (own) => sh(own, 'cat </dev/tcp/127.0.0.1/8080')

  test('start with the sandbox, see its variables, and come back after a crash and after a boot', LONG, async () => {
    const own = await platform.sandbox({
      env: { GREETING: 'hello' },
      services: [{ name: 'web', cmd: SERVER, port: 8080 }],
    })
    const first = await own.services.wait('web')
    expect([first.restarts, await ask(own)]).toEqual([0, 'hello'])
    const run = await own.processes.get(first.processId)
    expect((await outputOf(run, { follow: false })).text).toBe(`hello from ${own.id}\n`)

    await own.update({ env: { GREETING: 'changed' } })
    await run.kill()
    await expect
      .poll(() => own.services.get('web'))
      .toMatchObject({ ready: true, restarts: 1, lastExit: { signal: 'SIGKILL' } })
    expect(await ask(own)).toBe('changed')

    process.kill(platform.qemusOf(own)[0], 'SIGKILL')
    await expect.poll(async () => (await own.exec('cat </dev/tcp/127.0.0.1/8080')).stdout).toBe('changed')
    expect((await own.refresh()).generation).toBe(2)

    await own.standby()
    await own.update({ services: null })
    expect(await stateOf(own)()).toBe('frozen')
    await expect.poll(async () => (await own.exec(['pgrep', 'perl'])).exitCode).toBe(1)
  })

  test('one that cannot become ready says why', async () => {
    await sandbox.services.set('once', { cmd: 'exit 4', port: 1234, restart: 'never' })
    await expect(sandbox.services.wait('once')).rejects.toMatchObject({
      code: 'service_not_ready',
      message: expect.stringMatching(/4/),
    })
    expect(await sandbox.services.set('missing', { cmd: ['no-such-program'] })).toMatchObject({
      error: expect.stringMatching(/no-such-program/),
    })
    const deaf = await sandbox.services.set('deaf', { cmd: ['sleep', '333'], port: 1234 })
    await expect(sandbox.services.wait('deaf', { timeoutSeconds: 0.3 })).rejects.toThrow(/1234/)
    expect((await sandbox.services.restart('deaf')).processId).not.toBe(deaf.processId)
    expect(await sleepers(333)).toBe('1')
    for (const { name } of await sandbox.services.list()) await sandbox.services.remove(name)
    expect([await sleepers(333), (await sandbox.refresh()).services]).toEqual(['0', []])
    await expect(sandbox.services.remove('deaf')).rejects.toMatchObject({ code: 'service_not_found' })
  })
})

describe('the idle rule', () => {
  let own
  beforeAll(async () => {
    own = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 1 })
  })

  /** It stays awake for this reason well past its idle time, and sleeps once `release` has ended it. */
  async function expectAwakeUntil(reason, release) {
    await expect.poll(async () => (await own.refresh()).awakeBecause).toEqual([reason])
    const [{ lastWake }, { runningMs }] = [own.info, await own.usage()]
    await expect
      .poll(async () => ((await stateOf(own)()) === 'running' ? (await own.usage()).runningMs : Infinity))
      .toBeGreaterThan(runningMs + 3000)
    expect(await own.refresh()).toMatchObject({ state: 'running', lastWake })
    await release()
    await expect.poll(stateOf(own)).toBe('frozen')
  }

  test('a process alone keeps nothing awake, nor does a passive reader or a watch, and all go on after the wake', async () => {
    const remote = await own.processes.start('read; echo woke | tee /tmp/woke')
    const read = outputOf(remote, { passive: true })
    await using watch = await own.files.watch('/tmp')
    await expect.poll(stateOf(own)).toBe('frozen')
    await own.standby({ tier: 'disk' })
    expect((await own.processes.list())[0].info).toMatchObject({
      id: remote.id,
      pid: remote.info.pid,
      state: 'running',
    })
    await remote.write('\n')
    expect((await read).text).toBe('woke\n')
    expect((await watch[Symbol.asyncIterator]().next()).value).toMatchObject({ change: 'created', path: 'woke' })
  })

  test('keepAwake', async () => {
    const remote = await own.processes.start(['sleep', '999'], { keepAwake: true })
    await expectAwakeUntil('keepAwake', () => remote.kill())
  })

  test('a wait', async () => {
    const remote = await own.processes.start(['cat'])
    const waiting = remote.wait()
    await expectAwakeUntil('wait', () => Promise.all([remote.closeInput(), waiting]))
  })

  test('followed output, until its reader leaves', LONG, async () => {
    const abort = new AbortController()
    const remote = await own.processes.start(['cat'])
    const reading = Promise.allSettled([outputOf(remote, { signal: abort.signal })])
    await expectAwakeUntil('output', () => (abort.abort(), reading))
  })

  test('a foreground job in an attached terminal, and not in a detached one', async () => {
    using session = await own.session()
    const terminal = await session.open()
    await terminal.write('sleep 999\r')
    await expectAwakeUntil('foregroundJob', () => terminal.detach())
  })

  test('output in an attached terminal, and not in a silent one', async () => {
    using session = await own.session()
    const terminal = await session.open()
    await terminal.write('until read -t 0.3; do echo tick; done\r')
    await expectAwakeUntil('terminal', () => terminal.write('\r'))
  })

  test('a lease, which wakes it, until it is released or runs out', async () => {
    const { id } = await own.leases.take({ seconds: 600, reason: 'a build' })
    expect(await own.leases.list()).toMatchObject([{ id, reason: 'a build' }])
    await expectAwakeUntil('lease', () => own.leases.renew(id, { seconds: 1 }))
    await expect(own.leases.release(id)).rejects.toMatchObject({ code: 'lease_not_found' })
    await own.leases.release((await own.leases.take({ seconds: 600 })).id)
    await expect.poll(stateOf(own)).toBe('frozen')
  })
})
