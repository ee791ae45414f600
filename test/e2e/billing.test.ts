import { once } from 'node:events'
import http from 'node:http'
import { text } from 'node:stream/consumers'
import { Webhook } from 'standardwebhooks'
import { describe, expect, onTestFinished, test } from 'vitest'
import { Catnap } from '../../sdk/index.ts'
import { failure, LONG, kernelCpuMs, sh, SMALL, stateOf, untilFile, usePlatform } from './platform.ts'
import { runToEnd } from './runs.ts'

const platform = usePlatform(['--allow-egress', '127.0.0.1/32'])
const HOUR_MS = 3_600_000

const all = (items) => Array.fromAsync(items)

async function sandboxOf(catnap, settings) {
  return platform.owning([await catnap.sandboxes.create({ ...SMALL, ...settings })])[0]
}

async function withPrices(patch) {
  await platform.catnap.prices.update(patch)
  onTestFinished(() =>
    platform.catnap.prices.update(Object.fromEntries(Object.keys(patch).map((name) => [name, null]))),
  )
}

/** A server that refuses its first call, and checks the signature of the others. */
async function receiveEvents(catnap) {
  const received = []
  let calls = 0
  const server = http.createServer((request, response) => {
    void text(request).then((body) => {
      if (calls++ > 0) received.push(new Webhook(secret).verify(body, request.headers))
      response.writeHead(calls > 1 ? 204 : 503).end()
    })
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const { id, secret } = await catnap.webhooks.create({ url: `http://127.0.0.1:${server.address().port}/hook` })
  onTestFinished(() => catnap.webhooks.delete(id).finally(() => server.close()))
  return received
}

test('invariant 8: a burn, a sleep and the loss of hostd are billed as the kernel counts, and standby costs no CPU or memory', async () => {
  const sandbox = await platform.sandbox()
  const [pid] = platform.qemusOf(sandbox)
  // The guest's own kernel ends it after three seconds of CPU.
  const burn = (name) => `touch ${name}.begun; (ulimit -t 3; while :; do :; done); touch ${name}.done`
  const [before, kernelBefore] = [await sandbox.usage(), kernelCpuMs(pid)]
  await sandbox.exec(burn('first'))
  await sandbox.standby()

  const asleep = await sandbox.usage()
  await platform.killHostd()
  await expect.poll(async () => (await sandbox.usage()).standbyMs).toBeGreaterThan(asleep.standbyMs + 1500)
  const {
    runningMs,
    activeCpuMs,
    memoryMiBMs,
    usedMemoryMiBMs,
    costMicroUsd: { cpu, memory },
  } = asleep
  expect(await sandbox.usage()).toMatchObject({
    runningMs,
    activeCpuMs,
    memoryMiBMs,
    usedMemoryMiBMs,
    costMicroUsd: { cpu, memory },
  })

  await sandbox.processes.start(burn('second'))
  await untilFile(sandbox, 'second.begun')
  await platform.killHostd()
  await untilFile(sandbox, 'second.done')
  const [after, kernelMs] = [await sandbox.usage(), kernelCpuMs(pid) - kernelBefore]
  const billedMs = ((after.costMicroUsd.cpu - before.costMicroUsd.cpu) * HOUR_MS) / 40_000
  console.log(
    `billed for ${billedMs} ms of CPU, counted ${after.activeCpuMs - before.activeCpuMs}; the kernel has ${kernelMs}`,
  )
  expect(platform.qemusOf(sandbox)).toEqual([pid])
  expect(Math.abs(billedMs / kernelMs - 1)).toBeLessThan(0.05)
  expect(after.costMicroUsd.cpu).toBe(Math.floor((after.activeCpuMs * 40_000) / HOUR_MS))
  expect(after.costMicroUsd.memory).toBe(Math.floor((after.runningMs * 256 * 12_500) / 1024 / HOUR_MS))
})

test('billed as used, a burst of memory is paid for only while it lasts', async () => {
  await withPrices({ memoryBasis: 'used', memoryGiBHourUsd: 1000, cpuBasis: 'allocated' })
  const sandbox = await platform.sandbox()
  let last = await sandbox.usage()
  const billedMiB = async () => {
    const [earlier, now] = [last, (last = await sandbox.usage())]
    return (
      ((now.costMicroUsd.memory - earlier.costMicroUsd.memory) * 1024 * HOUR_MS) /
      1e9 /
      (now.runningMs - earlier.runningMs)
    )
  }
  await expect.poll(billedMiB).toBeLessThan(80)
  await sh(sandbox, 'dd if=/dev/zero of=/dev/shm/burst bs=1M count=90')
  await expect.poll(billedMiB).toBeGreaterThan(100)
  await sh(sandbox, 'rm /dev/shm/burst')
  await expect.poll(billedMiB).toBeLessThan(80)
  expect(last.costMicroUsd.cpu).toBe(Math.floor((last.runningMs * 40_000) / HOUR_MS))
})

test('usage is reported by sandbox, label, run and day, as CSV too, and beside always-on', async () => {
  const { id: project, apiKey, catnap } = await platform.project()
  const sandbox = await sandboxOf(catnap, { name: 'kept', labels: { team: '=cmd|"x",y' } })
  const run = await runToEnd({ catnap }, 'true', { sandbox: { name: 'kept' } })
  await sandbox.delete()
  const { total, items } = await catnap.usage()
  expect(items).toMatchObject([{ sandboxId: sandbox.id, name: 'kept', ...total, storedBytes: 0 }])
  expect((await catnap.usage({ groupBy: 'label:team' })).items).toMatchObject([{ key: '=cmd|"x",y', ...total }])
  const { runningMs, costMicroUsd } = run.usage
  expect((await catnap.usage({ groupBy: 'run' })).items).toMatchObject([
    { key: null },
    { key: run.id, runningMs, costMicroUsd },
  ])
  expect((await catnap.usage({ groupBy: 'day' })).items[0].key).toBe(sandbox.info.createdAt.slice(0, 10))
  expect(await catnap.usage({ labels: { team: 'other' } })).toMatchObject({ items: [], total: { runningMs: 0 } })
  expect(await catnap.usage({ to: '2020-01-01' })).toMatchObject({ items: [], total: { runningMs: 0 } })
  const [headings, row] = (await catnap.usageCsv({ groupBy: 'label:team' })).split('\r\n')
  expect([headings, row]).toEqual([
    expect.stringMatching(/^"key",.*"totalMicroUsd"/),
    expect.stringContaining(`"'=cmd|""x"",y",,,,,${total.runningMs},`),
  ])

  const savings = await platform.catnap.savings({ project })
  expect(savings).toMatchObject({ costMicroUsd: total.costMicroUsd.total, runningMs: total.runningMs })
  expect(savings.withMinimumMicroUsd).toBeGreaterThanOrEqual(total.costMicroUsd.cpu + Math.floor(12_500 / 4 / 60))
  for (const [query, message] of [
    ['from=2026-02-30', /from: must be a day/],
    ['from=2026-02-02&to=2026-02-01', /to: must not be before/],
    ['groupBy=colour', /label:KEY/],
    ['groupBy=day&cursor=x&format=csv', /cursor/],
  ])
    expect(await platform.api('GET', `/v1/usage?${query}`, undefined, { key: apiKey })).toMatchObject(
      failure(400, 'invalid_request', message),
    )
})

test(
  'invariant 8: what forks, a checkpoint and a move share is stored once, and is paid for until the last lets go',
  LONG,
  async () => {
    const { catnap } = await platform.project()
    const stored = async () => (await catnap.usage()).total.storedBytes / 2 ** 20
    const parent = await sandboxOf(catnap)
    await sh(parent, 'head -c 30M /dev/urandom >data')
    await parent.standby({ tier: 'archive' })
    const [alone, { activeCpuMs }] = [await stored(), await parent.usage()]
    expect(alone).toBeGreaterThan(30)
    const checkpoint = await parent.checkpoint()
    const forks = platform.owning(await parent.fork({ count: 3, standby: true }))
    await expect.poll(async () => (await catnap.usage()).items.map(({ kind }) => kind)).toContain('checkpoint')
    expect([await stored(), (await forks[0].usage()).storedBytes, (await parent.usage()).activeCpuMs]).toEqual([
      alone,
      0,
      activeCpuMs,
    ])
    for (const sandbox of [parent, ...forks]) await sandbox.delete()
    expect(await stored()).toBe(alone)
    await catnap.checkpoints.delete(checkpoint.id)
    await expect.poll(stored).toBe(0)

    await catnap.drives.create({ name: 'shared' })
    await catnap.drives.files('shared').write('/file', new Uint8Array(1 << 20))
    await catnap.volumes.create({ name: 'disk', sizeMiB: 128 })
    const user = await sandboxOf(catnap, { mounts: [{ volume: 'disk', path: '/data' }] })
    await user.delete()
    const { storedBytes } = await catnap.volumes.get('disk')
    await expect.poll(stored).toBe(1 + storedBytes / 2 ** 20)
    await Promise.all([catnap.drives.delete('shared'), catnap.volumes.delete('disk')])
    await expect.poll(stored).toBe(0)
  },
)

describe('spend caps', () => {
  test("a sandbox's cap pauses it with its processes, and a signed webhook says so", async () => {
    await withPrices({ vcpuHourUsd: 1000 })
    const received = await receiveEvents(platform.catnap)
    const sandbox = await platform.sandbox({ ephemeral: true, monthlySpendCapUsd: 0.5 })
    const busy = await sandbox.processes.start('while :; do :; done')
    await expect.poll(stateOf(sandbox)).toBe('paused')
    expect(sandbox.info.stateReason).toBe('spendCap')
    await expect(sandbox.exec('true')).rejects.toThrow(/paused \(spendCap\)/)
    await expect(sandbox.resume({ boot: true })).rejects.toMatchObject({
      code: 'spend_cap_reached',
      message: expect.stringContaining('$0.50'),
    })
    const { value: event } = await platform.catnap.events.follow({ type: 'sandbox.paused' }).next()
    await expect.poll(() => received).toEqual([{ type: 'sandbox.paused', timestamp: expect.any(String), data: event }])
    expect(event).toMatchObject({ sandboxId: sandbox.id, details: { reason: 'spendCap', cap: { of: 'sandbox' } } })
    await sandbox.update({ monthlySpendCapUsd: null })
    await sandbox.resume()
    await sh(sandbox, `kill -0 ${busy.info.pid}`)
  })

  test("a project's cap pauses what runs, refuses creates, and its keys cannot lift the operator's", async () => {
    const { id, catnap } = await platform.project()
    const create = () => sandboxOf(catnap, { ephemeral: true, idleSeconds: 600 })
    const sleeper = await create()
    await sleeper.standby()
    // Reading it puts its last time awake on the bill.
    await sleeper.usage()
    const awake = await create()
    await platform.catnap.projects.update(id, { monthlySpendCapUsd: 0 })
    expect(await catnap.spend.update({ monthlySpendCapUsd: 100 })).toMatchObject({ isCapped: true, operatorCapUsd: 0 })
    await expect(create()).rejects.toMatchObject({ code: 'spend_cap_reached', status: 429 })
    expect(await runToEnd({ catnap }, 'true')).toMatchObject({
      state: 'failed',
      stateReason: expect.stringContaining('cap'),
    })
    await expect.poll(stateOf(awake)).toBe('paused')
    expect(await stateOf(sleeper)()).toBe('frozen')
    await sleeper.wake()
    await expect.poll(stateOf(sleeper)).toBe('paused')
    const types = async () => (await all(catnap.events.list())).map(({ type }) => type)
    await expect.poll(types).toEqual(['project.capped', 'sandbox.paused', 'sandbox.paused'])
    await platform.catnap.projects.update(id, { monthlySpendCapUsd: null })
    await awake.resume()
    expect(await sh(awake, 'echo again')).toBe('again')
  })
})

test('a crash is told as a recovery to one who follows the feed', async () => {
  const sandbox = await platform.sandbox()
  const next = platform.catnap.events.follow({ type: 'sandbox.recovered' }).next()
  process.kill(platform.qemusOf(sandbox)[0], 'SIGKILL')
  expect((await next).value).toMatchObject({ sandboxId: sandbox.id, details: { reason: expect.any(String) } })
})

test('the audit log says which key changed a key, a secret or a policy, and holds no value', async () => {
  const { catnap } = await platform.project()
  const [first] = await all(catnap.keys.list())
  const key = await catnap.keys.create({ name: 'ci' })
  const developer = new Catnap({ url: platform.url, apiKey: key.apiKey })
  const sandbox = await sandboxOf(catnap)
  await developer.secrets.set('token', { value: 'hunter2-value', hosts: ['api.test'] })
  const rules = [{ host: 'api.test', action: 'allow', headers: { 'X-Key': 'hunter2-literal' } }]
  await (await developer.sandboxes.get(sandbox.id)).network.set({ default: 'deny', rules })
  await developer.secrets.delete('token')
  await expect(all(developer.audit.list())).rejects.toMatchObject({ status: 403 })
  await expect(developer.spend.update({ monthlySpendCapUsd: 1 })).rejects.toMatchObject({ status: 403 })
  await catnap.keys.revoke(key.id)
  const entries = await all(catnap.audit.list())
  expect(entries.map(({ type, actor, target }) => [type, actor, target])).toEqual([
    ['key.created', 'operator', first.id],
    ['key.created', first.id, key.id],
    ['secret.put', key.id, 'token'],
    ['policy.replaced', key.id, sandbox.id],
    ['secret.deleted', key.id, 'token'],
    ['key.revoked', first.id, key.id],
  ])
  expect(entries[3].details).toMatchObject({ default: 'deny', rules: [{ host: 'api.test' }] })
  expect(JSON.stringify(entries)).not.toMatch(new RegExp(`hunter2|${key.apiKey}`))
  expect((await all(platform.catnap.audit.list({ operator: true }))).at(-1)).toMatchObject({ type: 'project.changed' })
})

test("the operator's audit log has each join token and each removed host, and no token's value", async () => {
  const { hosts, audit } = platform.catnap
  const { id, joinToken } = await hosts.add({ name: 'audited' })
  expect((await platform.api('POST', `/v1/hosts/${id}/token`, {}, { key: platform.operatorKey })).status).toBe(200)
  await hosts.remove(id)
  const entries = (await all(audit.list({ operator: true }))).filter(({ target }) => target === id)
  expect(entries.map(({ type }) => type)).toEqual(['host.token_issued', 'host.token_issued', 'host.removed'])
  expect(entries[2].details).toEqual({ name: 'audited', region: 'default' })
  expect(JSON.stringify(entries)).not.toContain(joinToken)
})

test("a project past its rates gets a 429 that says when to come back, and another project's calls go on", async () => {
  const { id, apiKey: key, catnap } = await platform.project({ createsPerMinute: 1 })
  await sandboxOf(catnap)
  expect(await platform.api('POST', '/v1/sandboxes', SMALL, { key })).toMatchObject(
    failure(429, 'rate_limited', /1 creates/),
  )
  await platform.catnap.projects.update(id, { requestsPerMinute: 1 })
  const [taken, refused] = [
    await platform.api('GET', '/v1/spend', undefined, { key }),
    await platform.api('GET', '/v1/spend', undefined, { key }),
  ]
  expect([taken, refused]).toMatchObject([{ status: 200 }, failure(429, 'rate_limited', /1 requests a minute/)])
  expect(Number(refused.headers.get('Retry-After'))).toBeGreaterThan(1)
  expect((await platform.api('GET', '/v1/spend')).status).toBe(200)
  expect(await platform.catnap.projects.update(id, { requestsPerMinute: null })).toMatchObject({
    requestsPerMinute: 120_000,
    createsPerMinute: 1,
  })
})

test('only the operator sets prices, and a wrong price, cap or webhook is refused with its cause', async () => {
  const asOperator = { key: platform.operatorKey }
  expect(await platform.api('PATCH', '/v1/prices', { vcpuHourUsd: 0 })).toMatchObject(failure(403, 'forbidden'))
  for (const [method, route, body, message, options] of [
    ['PATCH', '/v1/prices', { vcpuHourUsd: -1 }, /vcpuHourUsd: must not be negative/, asOperator],
    ['PATCH', '/v1/prices', { vcpuHourUsd: 0.000_000_1 }, /six decimal places/, asOperator],
    ['PATCH', '/v1/spend', { monthlySpendCapUsd: '5' }, /must be a number of US dollars/],
    ['POST', '/v1/webhooks', { url: 'http://10.0.0.1/' }, /private address/],
  ])
    expect(await platform.api(method, route, body, options)).toMatchObject(failure(400, 'invalid_request', message))
  expect(await platform.catnap.prices.get()).toMatchObject({
    vcpuHourUsd: 0.04,
    memoryGiBHourUsd: 0.0125,
    storageGiBMonthUsd: 0.05,
  })
})
