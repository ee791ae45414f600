import fs from 'node:fs'
import http from 'node:http'
import net from 'node:net'
import { Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { afterAll, describe, expect, test } from 'vitest'
import { curl, statuses, tcpServer, traceOf, trusting, useConnectedPlatform, webServer } from '../e2e/internet.ts'
import { sh } from '../e2e/platform.ts'

describe.for([
  { flags: [], told: '127.0.0.1' },
  { flags: ['--egress-proxy-resolves'], told: 'a.test' },
])("an operator's proxy that is asked for $told", async ({ flags, told }) => {
  const connects = []
  const proxy = http.createServer().on('connect', ({ url, headers }, near) => {
    connects.push({ url, credentials: atob(headers['proxy-authorization'].split(' ')[1]) })
    if (url.endsWith(':25')) return near.end('HTTP/1.1 403 Forbidden\r\n\r\n')
    const far = net.connect(Number(url.split(':')[1]), '127.0.0.1', () => near.write('HTTP/1.1 200 OK\r\n\r\n'))
    near
      .on('error', () => far.destroy())
      .pipe(far)
      .on('error', () => near.destroy())
      .pipe(near)
  })
  await new Promise((resolve) => proxy.listen(0, '127.0.0.1', resolve))
  afterAll(() => void proxy.close())
  const platform = useConnectedPlatform(() => [
    '--egress-proxy',
    `http://me:p%40ss@127.0.0.1:${proxy.address().port}`,
    ...flags,
  ])

  test('carries all egress, after the policy has had its say', async () => {
    const rules = [
      { host: 'a.test', path: '/opened', action: 'allow' },
      { host: 'b.test', action: 'deny' },
    ]
    const sandbox = await trusting(await platform.sandbox())
    const [secure, plain] = [await webServer(), await webServer(undefined, { secure: false })]
    expect(await statuses(sandbox, secure.url('a.test'), plain.url('a.test'), plain.url('10.0.0.1'))).toEqual([
      200, 200, 403,
    ])
    await sandbox.network.set({ rules })
    expect(await statuses(sandbox, secure.url('a.test', '/opened'), secure.url('b.test'))).toEqual([200, 403])
    expect(connects).toEqual(
      [secure, plain, secure].map(({ port }) => ({ url: `${told}:${port}`, credentials: 'me:p@ss' })),
    )
    expect([secure.sockets.length, plain.sockets.length]).toEqual([2, 1])
    expect((await curl(sandbox, 'http://a.test:25'))[0].body).toContain("the operator's proxy answered with status 403")
    expect(platform.asked.includes('a.test')).toBe(told !== 'a.test')
    expect(platform.filesWith('p%40ss')).toEqual([])
  })
})

describe('a host without a lease', () => {
  const platform = useConnectedPlatform(() => ['--lease-seconds', '3'])

  test('invariant 4: passes no byte and wakes nothing, and loses none when it has a lease again', async () => {
    const server = await tcpServer((socket) => socket.resume())
    const sandbox = await platform.sandbox()
    const echo = await sandbox.processes.start(`exec 3<>/dev/tcp/a.test/${server.port}; cat <&3 >&3`)
    await expect.poll(() => server.sockets).toHaveLength(1)
    const [socket] = server.sockets
    process.kill(-platform.workerPid, 'SIGSTOP')
    try {
      await expect.poll(() => platform.logs()).toContainEqual(expect.objectContaining({ reason: 'fenced' }))
      socket.write('held')
      await sleep(2000)
      expect(socket.bytesRead).toBe(0)
    } finally {
      process.kill(-platform.workerPid, 'SIGCONT')
    }
    await expect.poll(() => socket.bytesRead).toBe(4)
    socket.end()
    expect((await echo.wait()).exitCode).toBe(0)
  })
})

describe('under load', () => {
  const platform = useConnectedPlatform()
  const blobs = () => fs.globSync('worker/state/r2/*/blobs/*', { cwd: platform.home })

  test('a long trace overflows to R2, reads back whole, and is gone with its sandbox', async () => {
    const REQUESTS = 4000
    const rules = [{ host: 'a.test', action: 'respond', response: { status: 204 } }]
    const sandbox = await platform.sandbox({ network: { rules, limits: { requestsPerSecond: 2000 } } })
    await sh(sandbox, ['curl', '-sS', `http://a.test/${'x'.repeat(200)}/[1-${REQUESTS}]`])
    const events = await traceOf(sandbox)
    expect(events.map(({ seq }) => seq)).toEqual(events.map((_, index) => index + 1))
    const numbers = events
      .filter(({ type }) => type === 'egress.responded')
      .map(({ path }) => Number(path.split('/')[2]))
    expect(numbers).toEqual(Array.from({ length: REQUESTS }, (_, index) => index + 1))
    expect(blobs().length).toBeGreaterThanOrEqual(2)
    expect(platform.filesWith('x'.repeat(200), 'worker')).toEqual([])
    await sandbox.delete()
    await expect.poll(blobs).toEqual([])
  })

  test.for([
    ['passed through', {}],
    ['opened and masked', { headers: { Authorization: '{{secret.key}}' } }],
  ])('invariant 9: 512 MiB, %s, reach a reader who stalls, in flat memory', async ([, rule]) => {
    const MIB = 512
    await platform.catnap.secrets.set('key', { value: 'a-value-to-mask', hosts: ['a.test'] })
    const chunk = Buffer.alloc(1 << 20, 'a-')
    const server = await webServer((_, response) =>
      Readable.from(Array.from({ length: MIB }, () => chunk)).pipe(response),
    )
    const sandbox = await trusting(
      await platform.sandbox({ network: { rules: [{ host: 'a.test', action: 'allow', ...rule }] } }),
    )
    const growthMiB = platform.watchMemory()
    expect(await sh(sandbox, `curl -sS ${server.url('a.test')} | (sleep 5; wc -c)`)).toBe(String(MIB << 20))
    expect(growthMiB()).toBeLessThan(128)
  })

  test('a page of sandboxes with large policies ends early, and the next goes on from there', async () => {
    const network = { rules: [{ host: 'a.test', action: 'respond', response: { body: 'x'.repeat(250_000) } }] }
    const ids = []
    while (ids.length < 18) {
      const sandbox = await platform.sandbox({ network, labels: { policy: 'large' } })
      await sandbox.standby({ tier: 'disk' })
      ids.unshift(sandbox.id)
    }
    expect((await platform.api('GET', '/v1/sandboxes?label=policy:large')).body.items).toHaveLength(16)
    expect(
      await Array.fromAsync(platform.catnap.sandboxes.list({ labels: { policy: 'large' } }), ({ id }) => id),
    ).toEqual(ids)
  })

  test('a recording that is full says so, and can still be read and stored', async () => {
    const server = await webServer((_, response) => response.end(`’${'x'.repeat(1 << 20)}`), { secure: false })
    const sandbox = await platform.sandbox({ network: { record: true } })
    await sh(sandbox, `curl -sS '${server.url('a.test', '/[1-18]')}' >/dev/null`)
    const har = await sandbox.network.recording()
    expect(await platform.catnap.recordings.set('full', har)).toMatchObject({ entries: 15 })
    const unrecorded = (await traceOf(sandbox)).filter(({ type }) => type === 'egress.unrecorded')
    expect(unrecorded.reduce((sum, { count }) => sum + count, 0)).toBe(3)
    await platform.catnap.recordings.delete('full')
  })

  test('hundreds of connections at once all get their bytes, and leave none behind', async () => {
    const server = await webServer((_, response) => response.end(Buffer.alloc(400_000)), { secure: false })
    const sandbox = await platform.sandbox({ memoryMiB: 512 })
    const fetchAll = `curl -s -Z --parallel-immediate --parallel-max 200 -H 'Connection: close' -w '%{stderr}%{http_code} %{size_download}\\n'`
    expect(
      await sh(sandbox, `${fetchAll} '${server.url('a.test', '/[1-600]')}' 2>&1 >/dev/null | sort | uniq -c | xargs`),
    ).toBe('600 200 400000')
    await expect.poll(() => server.sockets.filter(({ destroyed }) => !destroyed)).toEqual([])
    await expect
      .poll(async () => (await traceOf(sandbox)).filter(({ type }) => type === 'egress.allowed').length)
      .toBe(600)
  })
})
