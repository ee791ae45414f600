import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { convertV4MiniflareOptions, Miniflare } from 'miniflare'
import { describe, expect, onTestFinished, test } from 'vitest'
import { Sandbox } from '../../protocol/sandboxes.ts'
import { failure, LONG, sh, SMALL, usePlatform } from './platform.ts'

const platform = usePlatform()
const create = (body, options, query = '') => platform.api('POST', `/v1/sandboxes${query}`, body, options)

test('a create with no body gives the defaults of the contract', async () => {
  const { status, body } = await create()
  expect(status).toBe(201)
  expect(Sandbox.parse(body)).toEqual({
    id: expect.stringMatching(/^sb[a-z0-9]{20}$/),
    name: null,
    template: 'base',
    templateVersion: null,
    source: null,
    region: 'default',
    vcpus: 1,
    memoryMiB: 1024,
    diskMiB: 10_240,
    env: [],
    labels: {},
    services: [],
    sudo: true,
    ephemeral: false,
    network: { default: 'allow', rules: [] },
    secrets: {},
    idleSeconds: 15,
    maxRunSeconds: 86_400,
    monthlySpendCapUsd: null,
    deleteAt: null,
    deleteAfterIdleSeconds: null,
    timeout: null,
    timeoutAt: null,
    mounts: [],
    copiedVolumes: [],
    checkpoint: null,
    forkedFrom: null,
    onHostLoss: 'rollback',
    onIncompatible: 'fail',
    state: 'running',
    stateReason: null,
    tier: null,
    host: 'local-1',
    accelerator: 'tcg',
    generation: 1,
    awakeBecause: [],
    lastWake: null,
    durableAt: null,
    recovery: null,
    createdAt: expect.stringMatching(/^\d{4}-.*\.\d{3}Z$/),
  })
  expect((await platform.api('DELETE', `/v1/sandboxes/${body.id}`)).status).toBe(204)
  expect(await platform.api('DELETE', `/v1/sandboxes/${body.id}`)).toMatchObject(failure(404, 'not_found'))
})

test('a guest has the vCPUs, memory and disk that were asked for, also after a sleep', LONG, async () => {
  const sandbox = await platform.sandbox({ vcpus: 2, memoryMiB: 640, diskMiB: 131_072 })
  await sandbox.standby({ tier: 'disk' })
  const facts = await sh(
    sandbox,
    "nproc; free -m | awk '/Mem/ {print $2}'; df -BG --output=size / | tail -1 | tr -dc 0-9",
  )
  const [vcpus, memoryMiB, diskGiB] = facts.split('\n').map(Number)
  expect(vcpus).toBe(2)
  expect(memoryMiB).toBeGreaterThan(560)
  expect(memoryMiB).toBeLessThanOrEqual(640)
  expect(diskGiB).toBeGreaterThanOrEqual(125)
})

test.each([
  [{ netwrok: {} }, /unknown field "netwrok"/],
  [{ network: { defualt: 'deny' } }, /unknown field "network.defualt"/],
  [{ network: { rules: [{ host: 'a.test', action: 'refuse' }] } }, /network.rules.0.action/],
  [{ vcpus: 65 }, /vcpus.*1 to 64/],
  [{ vcpus: 1.5 }, /vcpus.*whole/],
  [{ memoryMiB: 128 }, /memoryMiB.*256 to 131072/],
  [{ memoryMiB: 300 }, /memoryMiB.*multiple of 128/],
  [{ memoryMiB: '512' }, /memoryMiB/],
  [{ diskMiB: 131_073 }, /diskMiB/],
  [{ name: 'Upper' }, /name/],
  [{ name: `sb${'a'.repeat(20)}` }, /look like an id/],
  [{ env: { 'A=B': 'x' } }, /env.A=B: the name/],
  [{ labels: { a: 1 } }, /labels.a/],
  ['{"env": {"__proto__": "x"}}', /__proto__/],
  ['{"name": ', /not valid UTF-8 JSON/],
  ['[]', /the body/],
])('a bad create is a 400 that names the cause (%#)', async (body, message) => {
  expect(await create(body)).toMatchObject(failure(400, 'invalid_request', message))
})

test('other refusals have their own status and code', async () => {
  expect(await create({ template: 'other' })).toMatchObject(failure(404, 'template_not_found', /template "other"/))
  expect(await create({ region: 'moon' })).toMatchObject(failure(503, 'no_capacity', /"moon"/))
  expect(await create(' '.repeat((8 << 20) + 1))).toMatchObject(failure(413, 'too_large'))
  expect(await create({}, {}, '?existng=reuse')).toMatchObject(
    failure(400, 'invalid_request', /query parameter "existng"/),
  )
  expect(await platform.api('GET', '/v1/nothing')).toMatchObject(failure(404, 'not_found'))
  expect(await platform.api('DELETE', '/v1/sandboxes')).toMatchObject(failure(400, 'invalid_request', /label/))
})

describe('a name', () => {
  test('is taken once, stands for the id, and is free again after a delete', async () => {
    const first = await platform.sandbox({ name: 'reviewer' })
    expect(await create({ ...SMALL, name: 'reviewer' })).toMatchObject(failure(409, 'name_taken'))
    expect((await platform.catnap.sandboxes.get('reviewer')).id).toBe(first.id)
    await platform.catnap.sandboxes.delete('reviewer')
    const second = await platform.sandbox({ name: 'reviewer' })
    expect((await platform.api('POST', '/v1/sandboxes/reviewer/exec', { cmd: 'uname -n' })).body.stdout).toBe(
      `${second.id}\n`,
    )
  })

  test('can be changed, which frees the old one', async () => {
    const [sandbox, other] = [await platform.sandbox({ name: 'before' }), await platform.sandbox({ name: 'other' })]
    await platform.catnap.sandboxes.get('before')
    await expect(sandbox.update({ name: 'other' })).rejects.toMatchObject({ code: 'name_taken' })
    await sandbox.update({ name: 'after' })
    await other.update({ name: 'before' })
    expect((await platform.catnap.sandboxes.get('after')).id).toBe(sandbox.id)
    expect((await platform.catnap.sandboxes.get('before')).id).toBe(other.id)
  })

  test('gives racing creates with existing=reuse one sandbox, which is not woken', async () => {
    const reuse = () => create({ ...SMALL, name: 'shared' }, {}, '?existing=reuse')
    const replies = await Promise.all(Array.from({ length: 6 }, reuse))
    expect(replies.map(({ status }) => status).toSorted((a, b) => a - b)).toEqual([200, 200, 200, 200, 200, 201])
    expect(new Set(replies.map(({ body }) => `${body.id} ${body.state}`))).toEqual(
      new Set([`${replies[0].body.id} running`]),
    )
    await using sandbox = await platform.catnap.sandboxes.get('shared')
    await sandbox.standby()
    expect((await reuse()).body.state).toBe('standby')
  })
})

test('creates with one idempotency key make one sandbox, and the key is scoped to its project', async () => {
  const [mine, theirs] = [await platform.project(), await platform.project()]
  const keyed = ({ apiKey }, body = SMALL) => create(body, { key: apiKey, headers: { 'Idempotency-Key': 'first' } })
  const replies = [...(await Promise.all([keyed(mine), keyed(mine), keyed(mine)])), await keyed(mine)]
  for (const reply of replies) expect(reply).toMatchObject({ status: 201, body: replies[0].body })
  expect(await keyed(mine, { ...SMALL, vcpus: 2 })).toMatchObject(failure(409, 'idempotency_conflict'))
  expect((await keyed(theirs)).body.id).not.toBe(replies[0].body.id)
  for (const { catnap } of [mine, theirs]) {
    const all = await Array.fromAsync(catnap.sandboxes.list())
    expect(all).toHaveLength(1)
    await all[0].delete()
  }
})

test("a repeat gives the same sign-in link, but not to the project's other keys", async () => {
  const { apiKey, catnap } = await platform.project()
  const viewer = await catnap.keys.create({ role: 'viewer' })
  const link = (key) => platform.api('POST', '/v1/dashboard-links', {}, { key, headers: { 'Idempotency-Key': 'link' } })
  const { body } = await link(apiKey)
  expect(await link(apiKey)).toMatchObject({ status: 201, body })
  expect(await link(viewer.apiKey)).toMatchObject(failure(409, 'idempotency_conflict'))
})

test('a late repeat of a drain does not undo the undrain that followed it', async () => {
  const { hosts } = platform.catnap
  onTestFinished(() => hosts.undrain('local-1'))
  const first = await hosts.drain('local-1', { idempotencyKey: 'drain' })
  const undrained = await hosts.undrain('local-1')
  expect(undrained.state).not.toBe(first.state)
  expect(await hosts.drain('local-1', { idempotencyKey: 'drain' })).toEqual(first)
  expect((await hosts.get('local-1')).state).toBe(undrained.state)
})

test('a patch merges, resets with null, and refuses what is fixed', async () => {
  const sandbox = await platform.sandbox({ env: { KEPT: '1', GONE: '2' }, labels: { a: '1', b: '2' } })
  const patched = await sandbox.update({
    env: { GONE: null, NEW: '3' },
    labels: { a: null, c: '3' },
    idleSeconds: null,
    maxRunSeconds: null,
  })
  expect(patched).toMatchObject({ env: ['KEPT', 'NEW'], idleSeconds: 15, maxRunSeconds: null })
  expect(patched.labels).toEqual({ b: '2', c: '3' })
  expect(await sh(sandbox, 'echo $KEPT-$GONE-$NEW')).toBe('1--3')
  await expect(sandbox.update({ vcpus: 2, labels: null })).rejects.toThrow(/only while it is stopped/)
  await expect(sandbox.update({ region: 'other', labels: null })).rejects.toThrow(/region: is fixed/)
  await Promise.all(['x', 'y', 'z'].map((key) => sandbox.update({ labels: { [key]: key } })))
  expect(Object.keys((await sandbox.refresh()).labels).toSorted()).toEqual(['b', 'c', 'x', 'y', 'z'])
})

test('lists filter and page, and a delete by label takes just what matches', async () => {
  const { catnap, apiKey } = await platform.project()
  const odd = `a:b %_' OR 1=1 --"`
  const made = []
  for (const labels of [{ team: odd, size: 's' }, { team: odd }, { team: 'a' }])
    made.unshift(await catnap.sandboxes.create({ ...SMALL, labels }))
  const ids = (options) => Array.fromAsync(catnap.sandboxes.list(options), ({ id }) => id)
  expect(await ids({ labels: { team: odd } })).toEqual([made[1].id, made[2].id])
  expect(await ids({ labels: { team: odd, size: 's' } })).toEqual([made[2].id])

  const first = (await platform.api('GET', '/v1/sandboxes?limit=2', undefined, { key: apiKey })).body
  const second = (
    await platform.api('GET', `/v1/sandboxes?limit=2&state=&cursor=${first.nextCursor}`, undefined, { key: apiKey })
  ).body
  expect([...first.items, ...second.items].map(({ id }) => id)).toEqual(made.map(({ id }) => id))
  expect(second.nextCursor).toBeNull()

  expect(await catnap.sandboxes.deleteByLabels({ team: odd })).toBe(2)
  expect(await ids()).toEqual([made[0].id])
  await made[0].delete()
})

test('the quota refuses one too many, and failed creates use none of it', async () => {
  expect((await platform.catnap.projects.create({ name: 'by default' })).maxSandboxes).toBe(100_000)
  const { id, apiKey: key, catnap } = await platform.project({ maxSandboxes: 2 })
  for (let count = 0; count < 4; count++)
    expect((await create({ name: 'same', region: 'moon' }, { key })).status).toBe(503)
  const settings = { ...SMALL, labels: { of: 'quota' } }
  const replies = await Promise.all([1, 2, 3].map(() => create(settings, { key })))
  const refused = replies.filter(({ status }) => status !== 201)
  expect(refused).toMatchObject([failure(429, 'quota_exceeded', /quota is 2/)])
  expect(refused[0].headers.get('retry-after')).toBe('60')
  await platform.catnap.projects.update(id, { maxSandboxes: 3 })
  await catnap.sandboxes.create(settings)
  expect(await catnap.sandboxes.deleteByLabels({ of: 'quota' })).toBe(3)
  await (await catnap.sandboxes.create(SMALL)).delete()
})

test("invariant 7: a variable's value is in no reply, log or store of the platform", async () => {
  const secret = randomUUID()
  const sandbox = await platform.sandbox({ env: { TOKEN: secret } })
  await sandbox.update({ env: { SECOND: secret } })
  expect(await sh(sandbox, 'echo $TOKEN', { env: { THIRD: secret } })).toBe(secret)
  const replies = await Promise.all([
    platform.api('GET', `/v1/sandboxes/${sandbox.id}`),
    platform.api('GET', '/v1/sandboxes'),
    create({ env: { A: `${secret}\0` } }),
    create(`{"env": {"A": ${secret}}}`),
  ])
  for (const { bytes } of replies) expect(String(bytes)).not.toContain(secret.slice(0, 8))
  expect(platform.filesWith(sandbox.id, 'worker')).not.toEqual([])
  expect(platform.filesWith(secret)).toEqual([])
})

test('/openapi.json describes the routes with the schemas that check them', async () => {
  const { status, body } = await platform.api('GET', '/openapi.json', undefined, { key: null })
  expect(status).toBe(200)
  expect(body.components.schemas.CreateSandbox).toMatchObject({
    additionalProperties: false,
    properties: { vcpus: { minimum: 1, maximum: 64, default: 1 } },
  })
  expect(Object.keys(body.paths['/v1/sandboxes/{sandbox}/files'])).toEqual(['get', 'put', 'delete'])
  expect(Object.keys(body.paths).filter((route) => !route.startsWith('/v1/'))).toEqual([])
})

test('a browser on another origin may call the API', async () => {
  const headers = {
    Origin: 'https://app.test',
    'Access-Control-Request-Method': 'PATCH',
    'Access-Control-Request-Headers': 'authorization',
  }
  const reply = await platform.api('OPTIONS', '/v1/sandboxes/any', undefined, { key: null, headers })
  expect(Object.fromEntries(reply.headers)).toMatchObject({
    'access-control-allow-origin': '*',
    'access-control-allow-headers': 'authorization',
  })
})

test('the SDK works inside a Worker that has no Node APIs', async () => {
  const dist = path.resolve(import.meta.dirname, '../../dist')
  const contents = `
    import { Catnap } from './sdk/index.js'
    export default { async fetch(request) {
      const sandbox = await new Catnap(await request.json()).sandboxes.create(${JSON.stringify(SMALL)})
      await sandbox.files.write('greeting', 'from a Worker')
      const { stdout } = await sandbox.exec('cat greeting')
      await sandbox.delete()
      return new Response(stdout)
    } }`
  const compiled = fs.globSync(
    ['sdk/**/*.js', 'protocol/{bytes,errors,ids,limits,lines,money,output,serial,session-codes}.js'],
    { cwd: dist },
  )
  const modules = [
    { path: path.join(dist, 'main.js'), contents },
    ...compiled.map((name) => ({ path: path.join(dist, name) })),
  ]
  const options = {
    cf: false,
    compatibilityDate: '2025-01-01',
    modulesRoot: dist,
    modules: modules.map((module) => ({ type: 'ESModule', ...module })),
  }
  const worker = new Miniflare(convertV4MiniflareOptions(options))
  onTestFinished(() => worker.dispose())
  const reply = await worker.dispatchFetch('http://localhost/', {
    method: 'POST',
    body: JSON.stringify({ url: platform.url, apiKey: platform.apiKey }),
  })
  expect(await reply.text()).toBe('from a Worker')
})
