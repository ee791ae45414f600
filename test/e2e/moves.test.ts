import fs from 'node:fs'
import { expect, onTestFinished, test } from 'vitest'
import { cliEnvironment, outputOf, runProgram } from './clients.ts'
import { destroyHost } from './extra-host.ts'
import { tcpServer, useConnectedPlatform } from './internet.ts'
import { CATNAP, failure, LONG, sh, startKeeper, stateOf, untilFile } from './platform.ts'

const platform = useConnectedPlatform(() =>
  '--hosts 2 --no-restart --lease-seconds 6 --host-memory 1g --queue-seconds 5'.split(' '),
)
const cli = (...args) => runProgram(CATNAP, ['host', ...args], { env: cliEnvironment(platform) })

test('invariant 5: a drain under a stream of execs fails none, and resets open connections', async () => {
  const [sandbox, paused] = [await platform.sandboxOn('local-1'), await platform.sandboxOn('local-1')]
  const expectSameKeeper = await startKeeper(sandbox)
  await paused.pause()
  const server = await tcpServer()
  const holder = await sandbox.processes.start(`exec 3<>/dev/tcp/a.test/${server.port}; cat <&3`)
  await expect.poll(() => server.sockets).toHaveLength(1)
  const slow = sh(sandbox, 'until [ -e go ]; do sleep 0.1; done; echo slow')
  const followed = outputOf(
    await sandbox.processes.start('echo before; until [ -e go ]; do sleep 0.1; done; echo after'),
  )
  onTestFinished(() => platform.catnap.hosts.undrain('local-1'))

  const drain = { isOver: false }
  const draining = cli('drain', 'local-1').finally(() => (drain.isOver = true))
  const replies = []
  while (!drain.isOver)
    replies.push(
      await platform.api('POST', `/v1/sandboxes/${sandbox.id}/exec`, { cmd: `echo ${replies.length} >>ran` }),
    )
  expect(await draining).toMatchObject({ status: 0, stdout: 'local-1 is drained.\n' })
  expect(replies.filter(({ body }) => body.exitCode !== 0)).toEqual([])
  expect(await sh(sandbox, 'touch go; xargs <ran')).toBe(replies.map((_, index) => index).join(' '))
  expect([await slow, (await followed).text]).toEqual(['slow', 'before\nafter\n'])
  expect((await outputOf(holder)).text).toMatch(/reset by peer/)
  await expectSameKeeper()
  expect(await sandbox.refresh()).toMatchObject({ host: 'local-2', generation: 1, recovery: null })
  expect(await paused.refresh()).toMatchObject({ state: 'paused', host: null })
  expect([fs.readdirSync(platform.hostPath('sandboxes')), (await platform.sandbox()).info.host]).toEqual([
    [],
    'local-2',
  ])
  expect((await cli('list')).stdout).toMatch(/local-1 +default +draining/)
})

test(
  'a wake that finds its host full moves the sandbox, and with no room anywhere waits for a bounded time',
  LONG,
  async () => {
    const sandbox = await platform.sandbox()
    const expectSameKeeper = await startKeeper(sandbox)
    await sandbox.standby({ tier: 'disk' })
    const fillers = await Promise.all(Array.from({ length: 8 }, () => platform.sandbox()))
    const refused = await platform.api('POST', `/v1/sandboxes/${sandbox.id}/wake`)
    expect(refused).toMatchObject(failure(503, 'no_capacity', /host is full/))
    const { host } = await sandbox.refresh()
    const waiting = expectSameKeeper()
    const making = fillers.find(({ info }) => info.host !== host)
    await making.delete()
    await waiting
    expect(await sandbox.refresh()).toMatchObject({ host: making.info.host, generation: 1, recovery: null })
  },
)

test('invariant 3: when a host is destroyed its sandboxes go on from R2, or say that they are lost', async () => {
  const onFirst = (settings) => platform.sandboxOn('local-1', settings)
  const paused = await onFirst()
  const checks = [await startKeeper(paused)]
  await paused.pause()
  const [running, failing, unsaved] = [await onFirst(), await onFirst({ onHostLoss: 'fail' }), await onFirst()]
  checks.push(await startKeeper(running))
  const inFlight = running.exec('echo ran >>count; until [ -e go ]; do sleep 0.1; done; touch went-on')
  const script = 'touch begun; until [ -e go ]; do sleep 0.1; done; touch went-on'
  const fromCli = runProgram(CATNAP, ['sandbox', 'exec', running.id, script], { env: cliEnvironment(platform) })
  await Promise.all([untilFile(running, 'count'), untilFile(running, 'begun')])
  const [{ capturedAt }, { id: way }] = [await running.checkpoint(), await failing.checkpoint()]
  await sh(running, 'touch too-late')
  await destroyHost(platform, 'local-1')

  await paused.resume()
  expect(await inFlight).toMatchObject({ reason: 'interrupted', exitCode: null })
  expect((await fromCli).stderr).toMatch(/interrupted/)
  await expect
    .poll(() => running.refresh())
    .toMatchObject({
      state: 'running',
      host: 'local-2',
      generation: 2,
      recovery: { rolledBackTo: capturedAt, reason: expect.stringContaining('local-1') },
    })
  for (const expectSameKeeper of checks) await expectSameKeeper()
  expect(await sh(running, 'touch go; sleep 1; cat count; ls')).toBe('ran\nbegun\ncount\ngo')
  await expect.poll(() => Promise.all([stateOf(failing)(), stateOf(unsaved)()])).toEqual(['lost', 'lost'])
  await expect(unsaved.exec('true')).rejects.toThrow(/no durable snapshot yet/)
  expect((await platform.api('DELETE', `/v1/sandboxes/${unsaved.id}`)).status).toBe(204)
  expect(await failing.rollback(way)).toMatchObject({ state: 'running', host: 'local-2' })

  expect((await cli('remove', 'local-1')).status).toBe(0)
  expect((await cli('remove', 'local-2')).stderr).toMatch(
    /has 3 sandboxes.*No other host .* 3 sandboxes and 2 checkpoints/,
  )
  expect(await Array.fromAsync(platform.catnap.hosts.list(), ({ name }) => name)).toEqual(['local-2'])
})
