import { expect, test } from 'vitest'
import { destroyHost, ROOMY, startExtraHost } from '../e2e/extra-host.ts'
import { useConnectedPlatform, webServer } from '../e2e/internet.ts'
import { isAlive, sh, untilDurable } from '../e2e/platform.ts'
import { ended, expectBlocked, runToEnd, settingsOf, untilPrinted } from '../e2e/runs.ts'

const platform = useConnectedPlatform(() => '--lease-seconds 6 --upload-seconds 5 --host-memory 2g'.split(' '))
const start = (cmd, more) => platform.catnap.runs.start(settingsOf(cmd, more))
const sandboxOf = async (id) => platform.catnap.sandboxes.get((await platform.catnap.runs.get(id)).sandboxId)
const WAIT = 'until [ -e /tmp/go ]; do read -t 0.2 <> <(:); done'

test('invariant 5: killing the Worker or hostd, or draining the host, in the middle of a run changes nothing in its result', async () => {
  const server = await webServer(undefined, { secure: false })
  const script = `curl -s ${server.url('a.test', '/before')}; echo waiting; ${WAIT}; curl -s ${server.url('a.test', '/after')}
    echo kept >file; echo 42 | tee $CATNAP_ARTIFACTS/a >$CATNAP_OUTPUT`
  const resultAfter = async (disturb) => {
    const { id } = await start(script, { guardrails: { maxRequests: 2, validator: { cmd: 'echo 0.5' } } })
    await untilPrinted(platform, id, 'waiting')
    await disturb()
    await sh(await sandboxOf(id), 'touch /tmp/go')
    const { state, exitCode, output, findings, artifacts, score, steps, log, trace } = await ended(platform, id)
    const types = trace.map(({ type, step }) => `${step} ${type}`).toSorted()
    return {
      state,
      exitCode,
      output,
      findings,
      artifacts,
      score,
      steps,
      log,
      types,
      diff: await platform.catnap.runs.diff(id),
    }
  }
  const calm = await resultAfter(() => {})
  expect(calm).toMatchObject({ state: 'succeeded', output: 42, score: 0.5, log: 'hellowaiting\nhello' })
  expect(await resultAfter(() => platform.killWorker())).toEqual(calm)
  expect(await resultAfter(() => platform.killHostd())).toEqual(calm)
  await startExtraHost(platform, 'drained', ROOMY)
  const { hosts } = platform.catnap
  const drain = async () => {
    expect((await hosts.drain('drained')).sandboxes).toBe(1)
    await expect.poll(async () => (await hosts.get('drained')).sandboxes).toBe(0)
  }
  expect(await resultAfter(drain)).toEqual(calm)
  expect(server.requests).toHaveLength(8)
})

test('a Worker that is killed at any moment starts each command once, keeps its guardrails and leaves no sandbox', async () => {
  const server = await webServer(undefined, { secure: false })
  for (let round = 0; round < 8; round++) {
    const url = server.url('a.test', `/${round}`)
    const { id } = await start(`curl -s ${url} ${url} ${url}`, { guardrails: { maxRepeats: 2 }, files: { a: '' } })
    await new Promise((resolve) => setTimeout(resolve, round * 250))
    await platform.killWorker()
    expectBlocked(await ended(platform, id), 'maxRepeats', /repeats/, { url })
  }
  expect(server.requests).toHaveLength(16)
  await expect.poll(() => Array.fromAsync(platform.catnap.sandboxes.list())).toEqual([])
  expect(await platform.catnap.runs.queue()).toMatchObject({ running: 0, queued: 0 })
})

test('a run whose guest has stopped answering can be cancelled', async () => {
  const { id } = await start('echo waiting; sleep 999')
  await untilPrinted(platform, id, 'waiting')
  const [pid] = platform.qemusOf(await sandboxOf(id))
  process.kill(pid, 'SIGSTOP')
  await platform.catnap.runs.cancel(id)
  expect(await ended(platform, id)).toMatchObject({ state: 'cancelled', log: 'waiting\n' })
  await expect.poll(() => isAlive(pid)).toBe(false)
})

test('a run that sleeps for a minute finishes, though its sandbox would be idle after a second', async () => {
  expect(await runToEnd(platform, 'sleep 61; echo awake', { sandbox: { idleSeconds: 1 } })).toMatchObject({
    state: 'succeeded',
    log: 'awake\n',
  })
})

test('invariant 5: a run whose host is lost just after it has posted fails, and does not post again', async () => {
  const server = await webServer(undefined, { secure: false })
  await startExtraHost(platform, 'burnt', ROOMY)
  // A second post would come by itself, were the snapshot's process to go on.
  const script = (path) =>
    `echo waiting; until curl -sf ${server.url('a.test', '/gate')}; do sleep 1; done; curl -sd x ${server.url('a.test', path)}; sleep 999`
  let isOpen = false
  server.removeAllListeners('request').on('request', ({ url }, response) => {
    if (url !== '/gate') server.requests.push(url)
    response.writeHead(isOpen ? 200 : 503).end()
  })
  const named = await platform.sandboxOn('burnt', { name: 'kept' })
  const started = [await start(script('/named'), { sandbox: { name: 'kept' } }), await start(script('/fresh'))]
  for (const { id } of started) await untilPrinted(platform, id, 'waiting')
  expect((await sandboxOf(started[1].id)).info.host).toBe('burnt')
  await named.refresh()
  await untilDurable(named)
  isOpen = true
  await expect.poll(() => server.requests.length).toBe(2)
  await destroyHost(platform, 'burnt')

  for (const { id } of started)
    expect(await ended(platform, id)).toMatchObject({
      state: 'failed',
      exitCode: null,
      stateReason: expect.stringMatching(/interrupted/),
    })
  expect([await sh(named, 'sleep 5; pgrep -cf "curl|slee[p] 1$"; true'), (await named.refresh()).host]).toEqual([
    '1',
    'local-1',
  ])
  expect(await runToEnd(platform, 'echo next', { sandbox: { name: 'kept' } })).toMatchObject({
    log: 'next\n',
    sandboxId: named.id,
  })
  expect(server.requests.toSorted()).toEqual(['/fresh', '/named'])
})
