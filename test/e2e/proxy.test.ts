// Clients and servers that behave oddly on connections that hostd opens.
import { beforeAll, expect, test } from 'vitest'
import { curl, expectTraced, statuses, tcpServer, useConnectedPlatform, webServer } from './internet.ts'
import { LONG, sh, SMALL } from './platform.ts'

const platform = useConnectedPlatform()
const RULES = [
  { host: 'a.test', methods: ['DELETE'], action: 'deny' },
  { host: '*.test', action: 'allow' },
]
let sandbox

beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({
    ...SMALL,
    idleSeconds: 600,
    network: { default: 'deny', rules: RULES },
  })
})

/** Sends the text as it is, and gives all that comes back. */
function speak(port, text, { host = 'a.test', halfClose = false } = {}) {
  const script = `import socket, sys
s = socket.create_connection(('${host}', ${port})); s.sendall(sys.argv[1].encode())
${halfClose ? 's.shutdown(socket.SHUT_WR)' : ''}
print(s.makefile().read())`
  return sh(sandbox, ['python3', '-c', script, text.replaceAll('\n', '\r\n')])
}

test('invariant 6: a client that does not trust the authority fails alone, and the trace says so', async () => {
  const server = await webServer()
  const { hostdPid } = platform
  const other = '/usr/share/ca-certificates/mozilla/ISRG_Root_X1.crt'
  expect(
    await statuses(sandbox, ['--cacert', other, '--capath', '/home', server.url('a.test')], server.url('a.test')),
  ).toEqual([0, 200])
  await expectTraced(sandbox, {
    type: 'egress.failed',
    port: server.port,
    reason: expect.stringMatching(/unknown ca/i),
  })
  expect(platform.hostdPid).toBe(hostdPid)
})

test('requests that are sent together are judged and answered in turn, also after a half-close', async () => {
  const server = await webServer(({ url }, response) => response.end(`[${url}]`), { secure: false })
  const requests = ['GET /1 HTTP/1.1', 'GET /2 HTTP/1.1', 'DELETE /3 HTTP/1.1'].map(
    (line) => `${line}\nHost: a.test\n\n`,
  )
  expect(await speak(server.port, requests.join(''))).toMatch(/\[\/1].*\[\/2].*403 Forbidden/s)
  expect(await speak(server.port, 'GET /4 HTTP/1.0\n\n', { halfClose: true })).toMatch(/\[\/4]$/)
  expect(await speak(server.port, 'GET /5 HTTP/1.1\nHost: a.test\nHost: b.test\n\n')).toMatch(/only one Host/)
  expect(server.requests.map(({ url }) => url)).toEqual(['/1', '/2', '/4'])
})

test('no upgrade but a WebSocket gets past a rule by method, and a CONNECT works where there is none', async () => {
  const server = await webServer(undefined, { secure: false })
  server.on('connect', (_, socket) => socket.end('HTTP/1.1 200 OK\r\n\r\ntunnelled'))
  for (const line of ['CONNECT a.test:80 HTTP/1.1\nUpgrade: websocket', 'GET / HTTP/1.1\nUpgrade: other'])
    expect(await speak(server.port, `${line}\nConnection: Upgrade\nHost: a.test\n\n`)).toMatch(/^HTTP\/1.1 403/)
  expect(await speak(server.port, 'CONNECT c.test:80 HTTP/1.1\n\n', { host: 'b.test' })).toMatch(/tunnelled$/)
  expect(await speak(server.port, 'CONNECT c.example:80 HTTP/1.1\n\n', { host: 'b.test' })).toMatch(
    /asks for the host c.example/,
  )
})

test("a header's bytes arrive as they were sent, and a reply that is cut is not taken for whole", async () => {
  const disposition = 'Content-Disposition: attachment; filename="报告é.pdf"'
  const server = await tcpServer((socket) =>
    socket.once('data', (request) => {
      if (request.includes('/cut'))
        return socket.end('HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n')
      socket.write(`HTTP/1.1 200 OK\r\nContent-Length: 2\r\n${disposition}\r\n\r\n`, () =>
        setTimeout(() => socket.end('ok'), 100),
      )
    }),
  )
  expect((await curl(sandbox, ['-i', `http://a.test:${server.port}`]))[0].body).toContain(disposition)
  expect((await sandbox.exec(['curl', `http://a.test:${server.port}/cut`])).exitCode).not.toBe(0)
})

test('calls that were given up free their places, whatever their server does', LONG, async () => {
  const [hung, server] = [await tcpServer(), await webServer()]
  const own = await platform.sandbox({ network: { rules: RULES, limits: { connections: 1 } } })
  for (const host of ['a.test', 'b.test']) {
    await own.exec(['curl', '-m', '3', `https://${host}:${hung.port}`])
    await expect.poll(() => statuses(own, server.url('a.test'))).toEqual([200])
  }
  expect(hung.sockets).toHaveLength(2)
})
