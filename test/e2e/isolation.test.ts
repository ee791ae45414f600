import fs from 'node:fs'
import path from 'node:path'
import { beforeAll, describe, expect, test } from 'vitest'
import { importSigningKey, sign } from '../../protocol/signing.ts'
import { Catnap } from '../../sdk/index.ts'
import { failure, LONG, readProc, sh, SMALL, startKeeper, usePlatform } from './platform.ts'

const platform = usePlatform()
let sandbox
/** Every route of /openapi.json, so that a new one is tested without anyone remembering to. */
let routes

beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({
    ...SMALL,
    idleSeconds: 600,
    name: 'mine',
    labels: { owner: 'me' },
  })
  const { paths, components } = (await platform.api('GET', '/openapi.json')).body
  const schemaOf = (body) => components.schemas[body?.content['application/json']?.schema.$ref?.split('/').at(-1)]
  routes = Object.entries(paths).flatMap(([template, methods]) =>
    Object.entries(methods).map(([method, { description, parameters = [], requestBody }]) => ({
      method: method.toUpperCase(),
      template,
      queried: parameters.filter((each) => each.in === 'query' && each.required).map(({ name }) => name),
      fields: schemaOf(requestBody)?.required ?? [],
      role: /: ([\w ]+)/.exec(description)[1],
    })),
  )
})

/** The least that each route takes, so that a refusal is never for the input. */
const VALID = {
  path: '/etc/hostname',
  from: 'a',
  to: 'b',
  mode: '644',
  pattern: 'a',
  cmd: 'true',
  offset: 0,
  size: 0,
  rows: 1,
  cols: 1,
  seconds: 1,
  name: 'a',
  label: 'a:b',
  port: 80,
  checkpoint: 'a',
  sizeMiB: 128,
  code: '1',
}
const PREFIXES = { process: 'pr', upload: 'up', lease: 'ls', preview: 'pv', approval: 'ap', execution: 'ex' }

function call({ method, template, queried, fields }, key, reference = sandbox.id) {
  const valid = (names) => Object.fromEntries(names.map((name) => [name, VALID[name]]))
  const route = template
    .replace('{sandbox}', reference)
    .replace(/\{(\w+)\}/, (_, name) => (PREFIXES[name] ? PREFIXES[name] + 'a'.repeat(20) : 'unknown'))
  const body =
    method === 'GET' || method === 'DELETE' ? undefined : valid(template.endsWith('processes') ? ['cmd'] : fields)
  return platform.api(method, `${route}?${new URLSearchParams(valid(queried))}`, body, { key })
}

describe('invariant 6: keys', () => {
  test("another project's key gets, on every route, the 404 of a sandbox that does not exist", async () => {
    const stranger = await platform.project()
    await sandbox.standby()
    const ofSandbox = routes.filter(({ template }) => template.includes('{sandbox}'))
    expect(ofSandbox.length).toBeGreaterThanOrEqual(45)
    for (const route of ofSandbox) {
      const { message } = (await call(route, stranger.apiKey, `sb${'a'.repeat(20)}`)).body.error
      for (const reference of [sandbox.id, 'mine']) {
        expect(await call(route, stranger.apiKey, reference), route.template).toMatchObject({
          status: 404,
          body: { error: { message } },
        })
      }
    }
    const [key] = await Array.fromAsync(platform.catnap.keys.list())
    await expect(stranger.catnap.keys.revoke(key.id)).rejects.toMatchObject({ status: 404 })
    expect(await stranger.catnap.sandboxes.deleteByLabels({ owner: 'me' })).toBe(0)
    expect(await Array.fromAsync(stranger.catnap.sandboxes.list())).toEqual([])
    expect((await stranger.catnap.usage()).items).toEqual([])
    expect((await sandbox.refresh()).state).toBe('standby')
  })

  test("every route needs a key, or is a trigger's URL, which cannot be made up", async () => {
    for (const route of routes) {
      const refusal =
        route.template === '/v1/hooks/{hook}' ? failure(404, 'trigger_not_found') : failure(401, 'unauthenticated')
      for (const key of [null, 'catnap_wrong']) expect(await call(route, key), route.template).toMatchObject(refusal)
    }
  })

  test('a role, and the operator, may do only their own part', async () => {
    const keyOf = async (role) => (await platform.catnap.keys.create({ role })).apiKey
    const refusals = [
      [await keyOf('viewer'), ['developer', 'admin', 'admin or operator', 'operator']],
      [await keyOf('developer'), ['admin', 'admin or operator', 'operator']],
      [platform.apiKey, ['operator']],
      [platform.operatorKey, ['viewer', 'developer', 'admin']],
    ]
    for (const [key, roles] of refusals) {
      for (const route of routes.filter(({ role }) => roles.includes(role))) {
        expect(await call(route, key), route.template).toMatchObject(failure(403, 'forbidden'))
      }
    }
    expect(routes.filter(({ role, method }) => role === 'viewer' && method !== 'GET')).toEqual([])
    expect((await platform.api('GET', '/v1/sandboxes/mine', undefined, { key: refusals[0][0] })).status).toBe(200)
  })

  test('a key is stored only as a hash, and stops working when revoked', async () => {
    const { id, apiKey } = await platform.catnap.keys.create({ name: 'for CI' })
    const client = new Catnap({ url: platform.url, apiKey })
    await client.sandboxes.get('mine')
    expect(platform.filesWith(apiKey)).toEqual([])
    await platform.catnap.keys.revoke(id)
    await expect(client.sandboxes.get('mine')).rejects.toMatchObject({ status: 401 })
    const listed = await Array.fromAsync(platform.catnap.keys.list())
    expect(listed[0]).toMatchObject({ id, name: 'for CI', revokedAt: expect.any(String) })
    expect(JSON.stringify(listed)).not.toContain(apiKey)
    expect(fs.statSync(path.join(platform.home, 'client.json')).mode & 0o777).toBe(0o600)
  })
})

describe('invariant 4: signed requests', () => {
  async function signed(to, method, target, json, { epoch = 1, atMs } = {}) {
    const { hostId, key } = JSON.parse(fs.readFileSync(platform.hostPath('identity.json'), 'utf8')).joined
    const body = new TextEncoder().encode(JSON.stringify(json) ?? '')
    return { Authorization: await sign(await importSigningKey(key), { hostId, to, method, target, body }, epoch, atMs) }
  }
  const toHost = (method, target, headers, json) =>
    platform.api(
      method,
      `http://127.0.0.1:${fs.readFileSync(platform.hostPath('port'), 'utf8').trim()}${target}`,
      json,
      { key: null, headers },
    )

  test('hostd takes a signed request once, and refuses unsigned, altered, old and stale-epoch ones', async () => {
    const [target, json] = [`/sandboxes/${sandbox.id}/standby`, { tier: 'frozen' }]
    const headers = await signed('host', 'POST', target, json)
    expect(await toHost('POST', target, headers, { tier: 'disk' })).toMatchObject(
      failure(401, 'unauthenticated', /another request/),
    )
    expect((await toHost('POST', target, headers, json)).status).toBe(200)
    await sandbox.wake()

    const refusals = [
      [headers, failure(401, 'unauthenticated', /replay/)],
      [{}, failure(401, 'unauthenticated')],
      [{ Authorization: `Bearer ${platform.operatorKey}` }, failure(401, 'unauthenticated')],
      [await signed('worker', 'POST', target, json), failure(401, 'unauthenticated')],
      [
        await signed('host', 'POST', target, json, { atMs: Date.now() - 120_000 }),
        failure(401, 'unauthenticated', /too old/),
      ],
      [await signed('host', 'POST', target, json, { epoch: 0 }), failure(409, 'stale_epoch')],
    ]
    for (const [refused, expected] of refusals)
      expect(await toHost('POST', target, refused, json)).toMatchObject(expected)
    const own = `/sandboxes/${sandbox.id}`
    // It ends a stay that is over already.
    expect((await toHost('DELETE', own, await signed('host', 'DELETE', own, undefined, { epoch: 0 }))).body).toBeNull()
    expect((await sandbox.refresh()).state).toBe('running')
  })

  test('the Worker refuses unsigned calls, and ignores an event of another epoch', async () => {
    for (const name of ['lease', 'inventory', 'events']) {
      expect(await platform.api('POST', `/internal/hosts/${name}`, {})).toMatchObject(failure(401, 'unauthenticated'))
    }
    const usage = { ...(await sandbox.usage()), activeCpuMs: 1e12 }
    const stay = { epoch: 0, seq: 1e9, atMs: Date.now(), sinceMs: 0, run: 1, hardware: null, traceId: 0 }
    const status = { ...stay, condition: await sandbox.refresh(), usage }
    const events = { events: [{ sandboxId: sandbox.id, status, deleted: false }] }
    const headers = await signed('worker', 'POST', '/internal/hosts/events', events)
    expect((await platform.api('POST', '/internal/hosts/events', events, { key: null, headers })).status).toBe(200)
    expect((await sandbox.usage()).activeCpuMs).toBeLessThan(1e12)
  })

  test('a join token serves one host', async () => {
    const { id, joinToken: token, state } = await platform.catnap.hosts.add({ name: 'rack-7', region: 'elsewhere' })
    expect(state).toBe('joining')
    const join = (nonce) =>
      platform.api('POST', '/internal/hosts/join', { token, nonce: nonce.repeat(20) }, { key: null })
    expect((await join('a')).body.hostId).toBe(id)
    expect((await join('a')).body.hostId).toBe(id)
    expect(await join('b')).toMatchObject(failure(401, 'unauthenticated', /used/))
  })
})

describe('invariant 6: a VMM', () => {
  test('runs under seccomp with no privilege, no network and only its own files', async () => {
    await sandbox.wake()
    const [pid] = platform.qemusOf(sandbox)
    expect(readProc(pid, 'status')).toMatch(/CapEff:\s+0+\n[^]*NoNewPrivs:\s+1\nSeccomp:\s+2\n/)
    for (const kind of ['net', 'pid', 'mnt', 'ipc'])
      expect(fs.readlinkSync(`/proc/${pid}/ns/${kind}`)).not.toBe(fs.readlinkSync(`/proc/self/ns/${kind}`))
    expect(fs.readdirSync(`/proc/${pid}/root`)).toEqual([
      'bin',
      'dev',
      'lib64',
      'preload.so',
      'proc',
      'ro',
      'rw',
      'share',
    ])
    expect(fs.readdirSync(`/proc/${pid}/root/dev`)).toEqual(['null', 'urandom'])
    expect(readProc(pid, 'environ')).not.toContain('CATNAP')
  })

  test('has a uid and cgroups of its own, or hostd names what is off', async () => {
    const pids = [sandbox, await platform.sandbox()].map((each) => platform.qemusOf(each)[0])
    const uids = new Set([
      process.getuid(),
      ...pids.map((pid) => Number(/^Uid:\s+(\d+)/m.exec(readProc(pid, 'status'))[1])),
    ])
    const off = platform.logs().find((line) => line.off)?.off ?? []
    expect(uids.size).toBe(off.includes('a uid for each VMM') ? 1 : 3)
    expect(/^(\d+:memory|0:):.*\/catnap-\w+\/catnap-\w+$/m.test(readProc(pids[0], 'cgroup'))).toBe(
      !off.includes('the memory cgroup'),
    )
    expect(off.includes('a uid for each VMM')).toBe(process.getuid() !== 0)
  })

  test("maps a base that no other project's VMM maps", async () => {
    await using theirs = await (await platform.project()).catnap.sandboxes.create(SMALL)
    const inodeOfBase = (each) => /(\d+)\s+\S*\/memory-/.exec(readProc(platform.qemusOf(each)[0], 'maps'))[1]
    expect(inodeOfBase(await platform.sandbox())).toBe(inodeOfBase(sandbox))
    expect(inodeOfBase(theirs)).not.toBe(inodeOfBase(sandbox))
  })
})

describe('invariant 6: garbage on the channel', () => {
  /** Root in the guest borrows the agent's descriptor of the port, and writes to it. */
  const scribble = (rounds) => [
    'python3',
    '-c',
    `
import ctypes, os, random, time
number = next(int(name) for name in os.listdir('/proc/1/fd') if 'vport' in os.readlink(f'/proc/1/fd/{name}'))
port = ctypes.CDLL(None).syscall(438, os.pidfd_open(1), number, 0)
random.seed(1)
for _ in range(${rounds}):
    try:
        os.write(port, random.randbytes(30000))
    except BlockingIOError:
        pass
    time.sleep(0.01)
open('scribbled', 'a').write('once')`,
  ]

  test('once, costs that sandbox nothing but a fresh session', async () => {
    const hostile = await platform.sandbox()
    const expectSameKeeper = await startKeeper(hostile)
    await sh(hostile, scribble(1), { user: 'root', cwd: '/tmp' })
    expect(platform.logs().filter((line) => line.sandbox === hostile.id && line.violation)).toHaveLength(1)
    expect(await sh(hostile, 'cat /tmp/scribbled')).toBe('once')
    await expectSameKeeper()
  })

  test('without end, costs that sandbox its VM, and its neighbour and hostd nothing', LONG, async () => {
    const [hostile, { hostdPid }] = [await platform.sandbox(), platform]
    const expectSameKeeper = await startKeeper(sandbox)
    await sh(hostile, 'echo kept >file; sync')
    const flood = hostile.exec(scribble(100_000), { user: 'root' })
    for (let round = 0; round < 5; round++) await expectSameKeeper()
    expect(await flood).toMatchObject({ reason: 'interrupted', exitCode: null })
    expect((await hostile.refresh()).recovery.reason).toMatch(/protocol/)
    expect(await sh(hostile, 'cat file')).toBe('kept')
    await expectSameKeeper()
    expect(platform.hostdPid).toBe(hostdPid)
    expect((await sandbox.refresh()).generation).toBe(1)
  })
})
