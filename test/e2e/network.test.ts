import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { beforeAll, describe, expect, test } from 'vitest'
import { cliEnvironment, outputOf, runProgram } from './clients.ts'
import {
  ADDRESS,
  curl,
  expectTraced,
  statuses,
  tcpServer,
  traceOf,
  trusting,
  useConnectedPlatform,
  webServer,
} from './internet.ts'
import { CATNAP, failure, LONG, sh, SMALL, stateOf } from './platform.ts'

const platform = useConnectedPlatform(() => ['--resolve', 'fixed.test=127.0.0.1'])
const PLAIN = { secure: false }
const allow = (host, more) => ({ host, action: 'allow', ...more })
const only = (...rules) => ({ default: 'deny', rules })
let sandbox

beforeAll(async () => {
  sandbox = await trusting(await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600 }))
})

/** A process that connects, prints one line of the reply, and then says how the connection ended. */
function holdConnection(holder, host, port) {
  return holder.processes.start(`exec 3<>/dev/tcp/${host}/${port}; echo hi >&3; cat <&3 && echo closed`)
}

describe('an open network', () => {
  test('carries HTTP and TLS by name and by address, and does not open the TLS', async () => {
    await sandbox.network.set({ default: 'allow' })
    const [secure, plain] = [await webServer(), await webServer(undefined, PLAIN)]
    const hosts = ['a.test', 'fixed.test', ADDRESS.first, `[${ADDRESS.v6}]`]
    expect(await statuses(sandbox, ...hosts.map((host) => plain.url(host)))).toEqual([200, 200, 200, 200])
    expect(await sh(sandbox, `curl -sS -w '%{certs}' ${secure.url('a.test')}`)).toMatch(/^hello.*of the tests/s)
    expect(platform.asked).not.toContain('fixed.test')
    const counts = {
      bytesSent: secure.sockets[0].bytesRead,
      bytesReceived: expect.any(Number),
      durationMs: expect.any(Number),
    }
    const about = { host: 'a.test', port: secure.port, address: '127.0.0.1', rule: 'default', opened: false }
    await expectTraced(sandbox, { type: 'egress.allowed', ...about, ...counts })
  })

  test.for([
    ['open', { default: 'allow' }],
    ['restricted', only(allow('raw.test'))],
  ])('%s: a server may speak first, and each direction ends by itself with every byte', async ([, policy]) => {
    await sandbox.network.set(policy)
    const bytes = randomBytes(3 << 20)
    const server = await tcpServer(async (socket) => {
      socket.write('banner\n')
      const chunks = []
      await once(
        socket.on('data', (chunk) => chunks.push(chunk)),
        'end',
      )
      socket.end(Buffer.concat(chunks))
    })
    await sandbox.files.write('sent', bytes)
    const script = `import hashlib, socket
s = socket.create_connection(('raw.test', ${server.port})); f = s.makefile('rb'); print(f.readline().decode().strip())
s.sendall(open('sent', 'rb').read()); s.shutdown(socket.SHUT_WR); print(hashlib.md5(f.read()).hexdigest())`
    expect(await sh(sandbox, ['python3', '-c', script])).toBe(
      `banner\n${createHash('md5').update(bytes).digest('hex')}`,
    )
  })

  test('refuses a name or an address that is private, and explains a server that cannot be reached', async () => {
    await sandbox.network.set({ default: 'allow', rules: [allow('private.test')] })
    const [secure, plain] = [await webServer(), await webServer(undefined, PLAIN)]
    const closed = { status: 403, body: expect.stringMatching(/private or reserved.*--allow-egress/) }
    const urls = [secure.url('private.test'), plain.url('private.test'), plain.url('10.9.8.7'), plain.url('[fd00::9]')]
    expect(await curl(sandbox, ...urls)).toEqual([closed, closed, closed, closed])
    expect([...secure.sockets, ...plain.sockets]).toEqual([])
    expect(await curl(sandbox, 'http://nowhere.test', 'http://a.test:9', 'https://nowhere.test')).toEqual([
      { status: 502, body: expect.stringContaining('DNS has no address') },
      { status: 502, body: expect.stringContaining('ECONNREFUSED') },
      { status: 0, body: '' },
    ])
    await expectTraced(sandbox, { type: 'egress.denied', host: 'private.test', rule: 'closed-range' })
    await expectTraced(sandbox, { type: 'egress.failed', host: 'nowhere.test', port: 443, opened: false })
  })
})

describe('a policy', () => {
  test('under deny, no query leaves the host, and the 403 names what decided', async () => {
    await sandbox.network.set(only({ cidr: '203.0.113.0/24', action: 'allow' }))
    expect(await sh(sandbox, 'getent hosts data.forbidden.test')).toMatch(/^198\.18\./)
    const asJson = ['-H', 'Accept: application/json', 'https://data.forbidden.test']
    const [text, json] = await curl(sandbox, ['-i', 'http://data.forbidden.test'], asJson)
    expect(text.body).toMatch(/403 Forbidden \(catnap: default\).*X-Catnap-Rule: default.*data.forbidden.test:80/s)
    expect(JSON.parse(json.body).error).toMatchObject({ code: 'egress_denied', rule: 'default' })
    expect(
      (await sandbox.exec('echo x >/dev/tcp/data.forbidden.test/22; echo x >/dev/udp/9.9.9.9/123')).stderr,
    ).toMatch(/not permitted/)
    await expectTraced(sandbox, { type: 'egress.denied', host: 'data.forbidden.test', port: 22, rule: 'default' })
    expect(platform.asked.filter((name) => name.includes('forbidden'))).toEqual([])
  })

  test('the first rule that fits decides, by host, wildcard, port, method and path', async () => {
    const [server, other] = [await webServer(), await webServer()]
    await sandbox.network.set(
      only(
        { name: 'no-admin', host: 'api.test', path: '/v1/admin', action: 'deny' },
        allow('api.test', { methods: ['get'], path: '/v1/*' }),
        { host: 'bad.cdn.test', action: 'deny' },
        allow('*.CDN.test', { ports: [server.port] }),
      ),
    )
    const api = (rest) => server.url('api.test', rest)
    const allowed = [api('/v1/items?a=b'), server.url('a.b.cdn.test')]
    const sneaky = ['/v1/../private', '/v1/%2e%2e/private', '/v1/%61dmin', '/v1//ADMIN/users', '/v2'].map(api)
    const refused = [['-d', 'x', api('/v1/items')], ...sneaky, server.url('cdn.test'), other.url('a.cdn.test')]
    expect(await statuses(sandbox, ...allowed, ...refused)).toEqual([200, 200, ...refused.map(() => 403)])
    expect(server.requests.map(({ url }) => url)).toEqual(['/v1/items?a=b', '/'])
    const [named, numbered] = await curl(sandbox, api('/v1/admin'), server.url('bad.cdn.test'))
    expect(named.body).toContain('rule no-admin (host api.test, path /v1/admin, action deny)')
    expect(numbered.body).toContain('rules[2] (host bad.cdn.test')
    await expectTraced(sandbox, {
      type: 'egress.allowed',
      method: 'GET',
      path: '/v1/items',
      status: 200,
      rule: 'rules[1]',
    })
    await expectTraced(sandbox, { type: 'egress.allowed', host: 'a.b.cdn.test', rule: 'rules[3]', opened: false })

    // Bytes that hostd does not read as HTTP could hide a forbidden request.
    const plain = await webServer(undefined, PLAIN)
    await sandbox.exec(
      `exec 3<>/dev/tcp/api.test/${plain.port}; printf 'get /v1/admin HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3`,
    )
    expect(plain.sockets).toEqual([])
  })

  test('a range is held against addresses of both kinds, and a denied one always wins', async () => {
    const server = await webServer(undefined, PLAIN)
    const ranges = ['203.0.113.0/24', '2001:db8::/64'].map((cidr) => ({ cidr, action: 'allow' }))
    await sandbox.network.set(only(allow('first.test'), ...ranges, { cidr: `${ADDRESS.first}/32`, action: 'deny' }))
    const hosts = [
      ADDRESS.second,
      `[${ADDRESS.v6}]`,
      ADDRESS.first,
      `[::ffff:${ADDRESS.first}]`,
      'first.test',
      '[2001:db8:1::1]',
    ]
    expect(await statuses(sandbox, ...hosts.map((host) => server.url(host)))).toEqual([200, 200, 403, 403, 403, 403])
    expect(server.sockets).toHaveLength(2)
  })

  test('an allowed name as SNI or Host reaches no other address, and an allowed address no other name', async () => {
    await sandbox.network.set(only(allow('a.test')))
    const [secure, plain] = [await webServer(), await webServer(undefined, PLAIN)]
    const through = (server, name, to) => ['--connect-to', `::${to}:`, server.url(name)]
    expect(
      await statuses(sandbox, through(secure, 'a.test', ADDRESS.first), through(plain, 'a.test', ADDRESS.first)),
    ).toEqual([403, 403])
    expect([...secure.sockets, ...plain.sockets]).toEqual([])
    const second = ['-H', 'Host: b.test', plain.url('a.test')]
    expect(await statuses(sandbox, through(secure, 'b.test', 'a.test'), plain.url('a.test'), second)).toEqual([
      403, 200, 403,
    ])
    expect([secure.requests.length, plain.requests.length]).toEqual([0, 1])
  })

  test('invariant 6: root, having flushed nftables, reaches nothing forbidden', async () => {
    const own = await platform.sandbox({ network: only() })
    const server = await webServer(undefined, PLAIN)
    const attempts = [ADDRESS.first, `[${ADDRESS.v6}]`, 'a.test']
      .map((host) => `curl -gs -m 1 ${server.url(host)};`)
      .join(' ')
    const { stdout } = await own.exec(`nft list tables; nft flush ruleset; ${attempts} nft list tables`, {
      user: 'root',
    })
    expect(stdout).toBe('table inet catnap\n')
    expect(server.sockets).toEqual([])
  })

  test('a rule answers in place of the server', async () => {
    const response = { status: 402, headers: { 'X-Reason': 'test' }, body: '{"paid":"nö"}' }
    await sandbox.network.set(only({ host: 'pay.test', action: 'respond', response }))
    const [secure, plain] = await curl(sandbox, ['-i', '-d', 'x', 'https://pay.test/charge'], 'http://pay.test')
    expect(secure.body).toMatch(/X-Reason: test.*application\/json.*"nö"/s)
    expect(plain).toEqual({ status: 402, body: response.body })
    expect(platform.asked).not.toContain('pay.test')
    await expectTraced(sandbox, { type: 'egress.responded', path: '/charge', status: 402 })
  })

  test('a change cuts the connections that it forbids and no others, and wakes nothing', async () => {
    await sandbox.network.set({ default: 'allow' })
    const server = await tcpServer((socket) => socket.resume())
    const stream = await webServer((_, response) => response.write('begun'))
    const [doomed, kept] = [
      await holdConnection(sandbox, 'a.test', server.port),
      await holdConnection(sandbox, 'b.test', server.port),
    ]
    await sandbox.network.set({ default: 'allow', rules: [allow('c.test', { methods: ['GET'] })] })
    const reading = await sandbox.processes.start(['curl', '-sN', stream.url('c.test')])
    await expect
      .poll(() => [server.sockets.filter(({ bytesRead }) => bytesRead).length, stream.requests.length])
      .toEqual([2, 1])
    await expectTraced(sandbox, { type: 'egress.open', host: 'c.test' })

    await sandbox.standby({ tier: 'disk' })
    await sandbox.network.set(only(allow('b.test')))
    await expect.poll(() => [...server.sockets, ...stream.sockets].filter(({ destroyed }) => !destroyed).length).toBe(1)
    await expectTraced(sandbox, { type: 'egress.denied', host: 'a.test', cut: true })
    expect(await stateOf(sandbox)()).toBe('disk')
    expect((await outputOf(doomed)).text).toMatch(/reset by peer/)
    expect((await reading.wait()).exitCode).not.toBe(0)
    server.sockets.find(({ destroyed }) => !destroyed).end('still here\n')
    expect((await outputOf(kept)).text).toBe('still here\nclosed\n')
  })

  test.for([
    [{ rules: [{ host: 'https://a.test/', action: 'allow' }] }, /rules.0.host: .*no scheme/],
    [undefined, /it is empty/],
    [{ rules: [{ action: 'allow' }] }, /one of host, cidr and preset/],
    [{ rules: [{ cidr: '10.0.0.0/33', action: 'deny' }] }, /rules.0.cidr/],
    [{ rules: [{ preset: 'nmp', action: 'allow' }] }, /"npm"/],
    [{ rules: [allow('a.test', { port: 80 })] }, /unknown field "rules.0.port"/],
    [{ rules: [{ host: 'a.test', action: 'respond' }] }, /response: is required/],
    [{ rules: [allow('a.test', { headers: { A: 'b\r\nC: d' } })] }, /line break/],
    [{ rules: [allow('a.test', { headers: { Host: 'b.test' } })] }, /set by the proxy/],
    [{ rules: [allow('a.test', { headers: { A: '{{secrets.a}}' } })] }, /reference such as/],
    [{ rules: [allow('a.test', { headers: { A: '{{secret.none}}' } })] }, /no secret "none"/],
    [{ rules: [{ host: '*', action: 'replay', recording: 'none' }] }, /no recording "none"/],
  ])('%j is refused, and the last policy stays', async ([policy, message]) => {
    const before = await sandbox.network.get()
    expect(await platform.api('PUT', `/v1/sandboxes/${sandbox.id}/network`, policy)).toMatchObject(
      failure(400, 'invalid_request', message),
    )
    expect((await sandbox.refresh()).network).toEqual(before)
  })
})

describe('an ask rule', () => {
  test('holds a call, tells attached clients, and lets it go on or fail as it is answered', async () => {
    const server = await webServer()
    await sandbox.network.set(
      only({ host: 'db.test', action: 'ask' }, { host: 'a.test', methods: ['DELETE'], action: 'ask' }),
    )
    using session = await sandbox.session()
    const held = async () => {
      await expect.poll(() => session.approvals).toHaveLength(1)
      return session.approvals.pop()
    }
    const approved = curl(sandbox, server.url('db.test'))
    const first = await held()
    expect(first).toMatchObject({ host: 'db.test', port: server.port, method: null, rule: 'rules[0]' })
    expect([await sandbox.network.approvals(), server.sockets]).toEqual([[first], []])
    await sandbox.network.approve(first.id)
    expect(await approved).toEqual([{ status: 200, body: 'hello' }])
    await expect(sandbox.network.deny(first.id)).rejects.toMatchObject({ code: 'approval_not_found' })

    const remove = ['-X', 'DELETE', server.url('a.test', '/all?really')]
    const refused = curl(sandbox, remove, remove)
    const second = await held()
    expect(second).toMatchObject({ method: 'DELETE', path: '/all?really' })
    await sandbox.network.deny(second.id, { rememberSeconds: 600 })
    const refusal = { status: 403, body: expect.stringMatching(/rules\[1\].*it was denied/) }
    expect([await refused, server.requests.length]).toEqual([[refusal, refusal], 1])
  })

  test('ends when nobody answers, when its caller leaves, and when the policy changes', async () => {
    const server = await webServer(undefined, PLAIN)
    await sandbox.network.set(
      only({ host: 'a.test', action: 'ask', timeoutSeconds: 1 }, { host: 'b.test', action: 'ask' }),
    )
    expect(await curl(sandbox, server.url('a.test'))).toEqual([
      { status: 403, body: expect.stringContaining('in time') },
    ])
    await sandbox.exec(['curl', '-m', '2', server.url('b.test')])
    await expectTraced(sandbox, { type: 'egress.answered', outcome: 'abandoned' })
    const waiting = statuses(sandbox, server.url('b.test'))
    await expect.poll(() => sandbox.network.approvals()).toHaveLength(1)
    await sandbox.network.set(only(allow('b.test')))
    expect([await waiting, await sandbox.network.approvals()]).toEqual([[200], []])
  })
})

describe('sleep', () => {
  test('invariant 2: a background call sleeps while its server is silent, and wakes with the reply', async () => {
    const IDLE_SECONDS = 2
    let answer
    const server = await webServer((_, response) => (answer = () => response.end('the answer')))
    for (const rules of [[], [allow('model.test', { headers: { 'X-Opened': 'yes' } })]]) {
      const own = await trusting(await platform.sandbox({ idleSeconds: IDLE_SECONDS, network: { rules } }))
      const before = server.requests.length
      const caller = await own.processes.start(['curl', '-sS', server.url('model.test')])
      await expect.poll(() => server.requests.length).toBe(before + 1)
      await sleep(3000 * IDLE_SECONDS)
      await expect.poll(stateOf(own)).toBe('frozen')
      answer()
      await expectTraced(own, { type: 'egress.allowed', host: 'model.test', opened: rules.length > 0 })
      expect(await outputOf(caller)).toMatchObject({ text: 'the answer', last: { exitCode: 0 } })
    }
  })

  test('a sandbox that was sent to disk stays there, and gets its bytes when it is called', async () => {
    await sandbox.network.set({ default: 'allow' })
    const server = await tcpServer()
    const holder = await holdConnection(sandbox, 'a.test', server.port)
    await expect.poll(() => server.sockets[0]?.readableLength).toBe(3)
    await sandbox.standby({ tier: 'disk' })
    await new Promise((resolve) => server.sockets[0].end('kept\n', () => setTimeout(resolve, 1000)))
    expect(await stateOf(sandbox)()).toBe('disk')
    expect((await outputOf(holder)).text).toBe('kept\nclosed\n')
  })

  test('a connection is reset, and does not hang, when hostd dies; the policy and the trace go on', LONG, async () => {
    await sandbox.network.set(only(allow('a.test')))
    const server = await tcpServer()
    const holder = await holdConnection(sandbox, 'a.test', server.port)
    await expect.poll(() => server.sockets).toHaveLength(1)
    await sh(sandbox, 'echo just before')
    await platform.killHostd()
    expect((await outputOf(holder)).text).toMatch(/reset by peer/)
    expect(await statuses(sandbox, 'https://b.test')).toEqual([403])
    expect((await traceOf(sandbox)).filter(({ cmd }) => cmd === 'echo just before')).toHaveLength(1)
  })
})

test('invariant 9: limits on connections, requests and bandwidth hold, and say so', async () => {
  const server = await webServer((_, response) => response.end(Buffer.alloc(300_000)), PLAIN)
  const silent = await tcpServer()
  const own = await platform.sandbox({ network: { limits: { connections: 1 } } })
  await holdConnection(own, 'a.test', silent.port)
  await expect.poll(() => silent.sockets).toHaveLength(1)
  expect(await curl(own, server.url('a.test'))).toEqual([
    { status: 429, body: expect.stringContaining('1 open connections') },
  ])

  await own.network.set({ limits: { requestsPerSecond: 1 } })
  const quiet = ['-o', '/dev/null', '-I', server.url('a.test')]
  expect(new Set(await statuses(own, ...Array.from({ length: 20 }, () => quiet)))).toEqual(new Set([200, 429]))
  await expectTraced(own, { type: 'egress.denied', rule: 'limits.requestsPerSecond' })

  await own.network.set({ limits: { bytesPerSecond: 100_000 } })
  const [bytes, seconds] = (
    await sh(own, `curl -so /dev/null -w '%{size_download} %{time_total}' ${server.url('a.test')}`)
  ).split(' ')
  // A floor that no machine's speed can break: one second's worth comes at once, and the rest at the limit.
  expect([Number(bytes), Number(seconds) >= 1.9]).toEqual([300_000, true])
})

test('the CLI sets a policy, answers an ask and prints the trace', LONG, async () => {
  const cli = (...args) => runProgram(CATNAP, ['sandbox', ...args], { env: cliEnvironment(platform) })
  const server = await webServer(undefined, PLAIN)
  const size = ['--memory', '256', '--disk', '1g']
  expect((await cli('run', ...size, '--network', 'none', '--', 'curl', '-s', server.url('a.test'))).stdout).toMatch(
    /refused by/,
  )
  await cli('network', 'set', sandbox.id, '--allow', 'npm')
  expect(await cli('network', 'set', sandbox.id, '--record')).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('network add'),
  })
  await cli('network', 'add', sandbox.id, '--ask', `a.test:${server.port}`)
  expect(JSON.parse((await cli('network', 'get', sandbox.id)).stdout)).toEqual(
    only({ host: 'a.test', ports: [server.port], action: 'ask' }, { preset: 'npm', action: 'allow' }),
  )
  const waiting = statuses(sandbox, server.url('a.test'))
  await expect.poll(() => sandbox.network.approvals()).toHaveLength(1)
  await cli(
    'network',
    'approve',
    sandbox.id,
    /ap\w{20}/.exec((await cli('network', 'approvals', sandbox.id)).stdout)[0],
  )
  expect(await waiting).toEqual([200])
  expect((await cli('trace', sandbox.id)).stdout).toMatch(/^\d+ \S+ egress.answered .*outcome=approved$/m)
})
