import { createHash } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { newScreen, outputOf, rawSession, unreliable } from '../e2e/clients.ts'
import { sh, stateOf, untilFile, usePlatform } from '../e2e/platform.ts'

const platform = usePlatform()
const TOTAL_BYTES = 200_000_000

const READERS = {
  HTTP: async (sandbox, id, take) => {
    for await (const event of (await sandbox.processes.get(id)).output()) await take(event)
  },
  WebSocket: async (sandbox, id, take) => {
    using session = await sandbox.session({ access: 'read' })
    await (
      await session.attach(id, { onOutput: take })
    ).ended
  },
}

test.each(Object.keys(READERS))(
  'invariant 9: 200 MB of output arrives whole over %s at a slow reader that is cut three times',
  async (way) => {
    const sandbox = await platform.sandbox()
    const network = await unreliable(platform)
    const growthMiB = platform.watchMemory()
    const remote = await sandbox.processes.start(
      `head -c ${TOTAL_BYTES} /dev/urandom | tee >(md5sum >sum; touch summed)`,
    )
    const hash = createHash('md5')
    const cutsAt = [20e6, 80e6, 150e6]
    const notices = []
    let [gotBytes, restedAt] = [0, 0]
    await READERS[way](await network.catnap.sandboxes.get(sandbox.id), remote.id, async (event) => {
      if (!event.data) return void notices.push(event)
      hash.update(event.data)
      gotBytes += event.data.length
      if (gotBytes - restedAt > 1e6) await sleep(150, (restedAt = gotBytes))
      if (!(gotBytes > cutsAt[0])) return
      // The reader takes nothing meanwhile: the process ends far ahead of it, and an exec gets past it.
      expect(await remote.wait()).toMatchObject({ exitCode: 0 })
      expect(await sh(sandbox, 'echo beside')).toBe('beside')
      cutsAt.shift()
      network.cut()
    })
    await untilFile(sandbox, 'summed')
    expect([gotBytes, cutsAt, notices]).toMatchObject([TOTAL_BYTES, [], [{ type: 'exit', exitCode: 0 }]])
    expect(await sandbox.files.readText('sum')).toContain(hash.digest('hex'))
    expect(growthMiB()).toBeLessThan(80)
  },
)

test('invariant 10: past the cap the oldest output is reported as a gap, and at least 256 MiB is kept', async () => {
  const sandbox = await platform.sandbox()
  const remote = await sandbox.processes.start('head -c 300M /dev/zero; echo end')
  await remote.wait()
  const { value: first } = await remote.output().next()
  expect(first).toMatchObject({ type: 'gap', offset: 0 })
  expect((300 << 20) - first.bytes).toBeGreaterThanOrEqual(256 << 20)
  expect((await remote.output({ offset: first.bytes }).next()).value).toMatchObject({
    type: 'stdout',
    offset: first.bytes,
  })
  expect((await outputOf(remote, { tailBytes: 4 })).text).toBe('end\n')
})

test('output that a full disk cannot take is a gap, and the process is not held up', async () => {
  const sandbox = await platform.sandbox()
  await sandbox.exec('fallocate -l 2G big; cat /dev/zero >rest', { user: 'root' })
  const { events, bytes, last } = await outputOf(
    await sandbox.processes
      .start('head -c 40M /dev/zero; echo end')
      .then(async (remote) => (await remote.wait(), remote)),
  )
  const lostBytes = events.reduce((sum, event) => sum + (event.bytes ?? 0), 0)
  expect([bytes.length + lostBytes, String(bytes.subarray(-4)), last.exitCode]).toEqual([(40 << 20) + 4, 'end\n', 0])
})

test('readers that stall let the sandbox sleep, and wake it when they read on', async () => {
  const sandbox = await platform.sandbox({ idleSeconds: 1 })
  const remote = await sandbox.processes.start('head -c 60M /dev/zero')
  const raw = await rawSession(platform, sandbox, (await sandbox.createToken()).token)
  raw.send({ type: 'attach', id: 1, processId: remote.id, offset: 0 })
  const events = remote.output()
  let gotBytes = (await events.next()).value.data.length
  await expect.poll(stateOf(sandbox)).toBe('frozen')
  await sandbox.standby({ tier: 'disk' })
  const before = raw.messages.length
  raw.send({ type: 'ack', mark: raw.messages.findLast(({ mark }) => mark).mark })
  await expect.poll(() => raw.messages.slice(before).some(({ data }) => data)).toBe(true)
  for await (const { data } of events) gotBytes += data?.length ?? 0
  expect(gotBytes).toBe(60 << 20)
})

test('a quiet stream has heartbeats, and a wait and a blocked write outlast a request', async () => {
  const sandbox = await platform.sandbox({ idleSeconds: 1 })
  const remote = await sandbox.processes.start('sleep 70; wc -c')
  const followed = platform.api('GET', `/v1/sandboxes/${sandbox.id}/processes/${remote.id}/output?follow=true`)
  const [status] = await Promise.all([remote.wait(), remote.write(Buffer.alloc(500_000), { eof: true })])
  expect(status.exitCode).toBe(0)
  expect(String((await followed).bytes)).toMatch(new RegExp(`^(\\{"type":"heartbeat"\\}\n){5,}.*${btoa('500000\n')}`))
})

test('a terminal goes on after the whole platform was stopped and started', async () => {
  const sandbox = await platform.sandbox()
  const screen = newScreen()
  using _terminal = await sandbox.attachTerminal(screen)
  screen.input('kept=yes; echo before\r')
  await screen.shows('before')
  await platform.stop()
  screen.input('echo after $kept\r')
  await platform.start()
  await screen.shows('after yes')
})

test('a read-only follower of a process that writes in bursts does not keep the sandbox awake', async () => {
  const sandbox = await platform.sandbox({ idleSeconds: 6 })
  const remote = await sandbox.processes.start(['perl', '-e', '$| = 1; print "x" x 100000 while sleep 3'])
  using session = await sandbox.session({ access: 'read' })
  let gotBytes = 0
  await session.attach(remote.id, { onOutput: ({ data }) => (gotBytes += data?.length ?? 0) })
  await expect.poll(stateOf(sandbox)).toBe('frozen')
  expect(gotBytes).toBeGreaterThanOrEqual(100_000)
})
