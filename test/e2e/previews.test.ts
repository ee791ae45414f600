import { spawn } from 'node:child_process'
import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import http from 'node:http'
import net from 'node:net'
import { buffer } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import zlib from 'node:zlib'
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { WebSocket } from 'ws'
import { cliEnvironment } from './clients.ts'
import { CATNAP, LONG, sh, SMALL, stateOf, usePlatform } from './platform.ts'

const platform = usePlatform(['--host-memory', '1g'])
const PORT = 8000
const SERVER = `
import base64, gzip, hashlib, http.server, json, socket, socketserver, threading
class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    def reply(self, status, body, *headers):
        self.send_response(status)
        for header in headers + ((('Content-Length', len(body)),) if body is not None else ()): self.send_header(*header)
        self.end_headers()
        if body and self.command != 'HEAD': self.wfile.write(body)
    def do_GET(self):
        path, page = self.path.split('?')[0], b'<!doctype html><html><head><title>t</title></head><body>caf\\xc3\\xa9</body></html>'
        if path == '/page': return self.reply(200, page, ('Content-Type', 'text/html; charset=utf-8'), ('ETag', '"1"'))
        if path == '/zipped': return self.reply(200, gzip.compress(page), ('Content-Type', 'text/html'), ('Content-Encoding', 'gzip'))
        if path == '/huge': return self.reply(200, gzip.compress(bytes(1 << 20)) * 500, ('Content-Encoding', 'gzip'))
        if path == '/mislabelled': return self.reply(201, page, ('Content-Encoding', 'gzip'))
        if path == '/moved':
            cookies = ('Set-Cookie', 'a=1; Domain=localhost; Path=/'), ('Set-Cookie', 'b=2'), ('Set-Cookie', '__Host-catnap_token=x')
            return self.reply(302, b'', ('Location', 'http://localhost:${PORT}/page'), *cookies)
        if path == '/stream':
            self.reply(200, None, ('Content-Type', self.headers['Accept']))
            self.wfile.write(b'data: one\\n\\n')
            return self.rfile.read(1)
        if path == '/refuse': return self.reply(413, b'too much', ('Connection', 'close'))
        if path == '/part': return self.reply(206, b'a' * 2000, ('Content-Type', 'text/plain'), ('Content-Range', 'bytes 0-1999/9000'))
        if path == '/socket': return self.echo()
        body = self.rfile.read(int(self.headers.get('Content-Length', 0)))
        seen = {'method': self.command, 'path': self.path, 'md5': hashlib.md5(body).hexdigest()}
        self.reply(200, json.dumps({**seen, 'headers': {k.lower(): v for k, v in self.headers.items()}}).encode())
    do_PUT = do_HEAD = do_GET
    def echo(self):
        key = hashlib.sha1((self.headers['Sec-WebSocket-Key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11').encode()).digest()
        accept = ('Sec-WebSocket-Accept', base64.b64encode(key).decode())
        self.reply(101, None, ('Upgrade', 'websocket'), ('Connection', 'Upgrade'), accept, ('Sec-WebSocket-Protocol', 'chat'))
        while head := self.rfile.read(6):
            text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(text)]) + text)
class Raw(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b'banner')
        self.wfile.write(self.rfile.read())
class OnlyV6(socketserver.ThreadingTCPServer): address_family = socket.AF_INET6
threading.Thread(target=OnlyV6(('::1', 9000), Raw).serve_forever).start()
http.server.ThreadingHTTPServer(('127.0.0.1', ${PORT}), Handler).serve_forever()`
const SERVICES = [{ name: 'web', cmd: ['python3', '-c', SERVER], port: PORT }]
let sandbox
let preview

beforeAll(async () => {
  sandbox = await platform.catnap.sandboxes.create({ ...SMALL, idleSeconds: 600, services: SERVICES })
  await sandbox.services.wait('web')
  preview = await sandbox.previews.create({ port: PORT })
})

/** To loopback with the preview's Host, as a browser does for a name under localhost. */
function addressOf({ url, token }, path, headers = {}) {
  const { host, port } = new URL(url)
  return {
    host: '127.0.0.1',
    port,
    path,
    headers: { Host: host, ...(token && { 'X-Catnap-Token': token }), ...headers },
  }
}

async function begin(target, path = '/', { headers, method, body } = {}) {
  const request = http.request({ ...addressOf(target, path, headers), method, agent: false }).end(body)
  // The rest of a body that was refused cannot be written. An error before the reply, or in it, still rejects.
  request.on('error', () => {}).on('socket', (socket) => socket.on('error', () => {}))
  return (await once(request, 'response'))[0]
}

async function visit(...request) {
  const reply = await begin(...request)
  const text = String(await buffer(reply))
  return {
    status: reply.statusCode,
    headers: reply.headers,
    text,
    json: text.startsWith('{') ? JSON.parse(text) : null,
  }
}

async function openSocket(target) {
  const { port, headers } = addressOf(target)
  const socket = new WebSocket(`ws://127.0.0.1:${port}/socket`, ['chat'], { headers })
  onTestFinished(() => socket.terminate())
  await once(socket, 'open')
  const echo = async (text) => (socket.send(text), String((await once(socket, 'message'))[0]))
  return Object.assign(socket, { echo })
}

describe('a private preview', () => {
  test('is a 401 that wakes nothing without its token, and with it wakes the sandbox', async () => {
    expect(preview.url).toBe(`http://${PORT}-${sandbox.id}.localhost:${new URL(platform.url).port}/`)
    await sandbox.standby({ tier: 'disk' })
    const withKey = { headers: { Authorization: `Bearer ${platform.apiKey}` } }
    for (const token of [undefined, 'wrong'])
      expect(await visit({ ...preview, token }, '/v1/sandboxes', withKey)).toMatchObject({
        status: 401,
        json: { error: {} },
      })
    const preflight = { method: 'OPTIONS', headers: { 'Access-Control-Request-Headers': 'x-catnap-token' } }
    expect((await visit({ url: preview.url }, '/', preflight)).status).toBe(204)
    expect(await stateOf(sandbox)()).toBe('disk')
    const body = randomBytes(3 << 20)
    expect((await visit(preview, '/a%20b/?x&y=%2F', { method: 'PUT', body })).json).toMatchObject({
      method: 'PUT',
      path: '/a%20b/?x&y=%2F',
      md5: createHash('md5').update(body).digest('hex'),
    })
    expect(JSON.stringify(await sandbox.previews.list())).not.toContain(preview.token)
  })

  test("shows the guest no token, cookie or key of ours, and passes the app's own", async () => {
    const { url, token } = preview
    const entered = await visit({ url }, `/?import&catnap_token=${token}&b=1`)
    const [cookie] = entered.headers['set-cookie']
    expect(cookie).toBe(`__Host-catnap_token=${token}; Path=/; Secure; HttpOnly; SameSite=None; Partitioned`)
    expect(entered.json.path).toBe('/?import&b=1')
    const headers = {
      Cookie: `a=1; ${cookie.split(';')[0]}; b=2`,
      Referer: `${url}?catnap_token=${token}`,
      Origin: url.slice(0, -1),
      Authorization: `Bearer ${platform.apiKey}`,
    }
    const { json, text } = await visit({ url }, '/', { headers })
    expect(json.headers).toMatchObject({
      cookie: 'a=1; b=2',
      host: `localhost:${PORT}`,
      origin: `http://localhost:${PORT}`,
    })
    expect(text).not.toContain('catnap')
    expect((await visit(preview, '/', { headers: { Authorization: 'Bearer app' } })).json.headers.authorization).toBe(
      'Bearer app',
    )
    for (const foreign of [{ Origin: 'http://9-other.localhost' }, { 'Sec-Fetch-Site': 'same-site' }])
      expect((await visit({ url }, '/', { headers: { ...headers, ...foreign } })).status).toBe(401)
    expect((await visit(preview, '/moved')).headers).toMatchObject({
      location: `${url}page`,
      'set-cookie': ['a=1; Path=/', 'b=2'],
    })
    const preserving = await sandbox.previews.create({ port: PORT, preserveHost: true })
    expect((await visit(preserving)).json.headers.host).toBe(new URL(url).host)
  })

  test('ends for its token alone when it is deleted or expires, open sockets included', async () => {
    const doomed = await sandbox.previews.create({ port: PORT })
    const [cut, kept] = [await openSocket(doomed), await openSocket(preview)]
    await Promise.all([once(cut, 'close'), sandbox.previews.delete(doomed.id)])
    expect([(await visit(doomed)).status, await kept.echo('still'), kept.protocol]).toEqual([401, 'still', 'chat'])
    const brief = await sandbox.previews.create({ port: PORT, expiresAt: new Date(Date.now() + 3000).toISOString() })
    await once(await openSocket(brief), 'close')
    await expect.poll(async () => (await visit(brief)).status).toBe(410)
    expect((await visit({ ...preview, url: preview.url.replace(`${PORT}-`, '9000-') })).status).toBe(404)
  })
})

test.for(['text/event-stream', 'text/plain'])('a stream of %s arrives as it is written', async (type) => {
  const reply = await begin(preview, '/stream', { headers: { Accept: type, 'Accept-Encoding': 'gzip' } })
  onTestFinished(() => void reply.socket.resetAndDestroy())
  expect(String((await once(reply, 'data'))[0])).toBe('data: one\n\n')
})

test('a reply that cannot be unpacked has its own status, and a body that is cut off', async () => {
  const reply = await begin(preview, '/mislabelled')
  expect(reply.statusCode).toBe(201)
  await expect(buffer(reply)).rejects.toThrow(/aborted/)
})

test("a compressed reply is unpacked at its visitor's pace", async () => {
  const growthMiB = platform.watchMemory()
  const reply = await begin(preview, '/huge')
  await sleep(2000)
  expect([reply.statusCode, growthMiB() < 100]).toEqual([200, true])
  reply.destroy()
})

test('a compressed reply and a HEAD arrive as a client expects them', async () => {
  const reply = await begin(preview, '/zipped', { headers: { 'Accept-Encoding': 'gzip' } })
  const bytes = await buffer(reply)
  expect(String(reply.headers['content-encoding'] === 'gzip' ? zlib.gunzipSync(bytes) : bytes)).toContain('café')
  expect((await visit(preview, '/zipped')).text).toContain('café')
  const length = Buffer.byteLength((await visit(preview, '/page')).text)
  expect(await visit(preview, '/page', { method: 'HEAD' })).toMatchObject({
    text: '',
    headers: { 'content-length': String(length) },
  })
})

test('a range keeps its bytes, and a server that refuses an upload is heard', async () => {
  expect((await visit(preview, '/part', { headers: { 'Accept-Encoding': 'gzip' } })).text).toBe('a'.repeat(2000))
  for (let round = 0; round < 5; round++)
    expect(await visit(preview, '/refuse', { method: 'PUT', body: Buffer.alloc(8 << 20) })).toMatchObject({
      status: 413,
      text: 'too much',
    })
})

test("a silent event stream gets comments, by which a visitor's leaving reaches the server", LONG, async () => {
  const connections = () => sh(sandbox, `ss -Htn state established sport = ${PORT} | wc -l`)
  await expect.poll(connections).toBe('0')
  const reply = await begin(preview, '/stream', { headers: { Accept: 'text/event-stream' } })
  let text = ''
  reply.on('data', (chunk) => (text += chunk))
  await expect.poll(() => text).toBe('data: one\n\n:\n')
  reply.destroy()
  await expect.poll(connections).toBe('0')
})

test('a closed port, a server that speaks no HTTP and a full fleet each get a page that says so', LONG, async () => {
  const asBrowser = { headers: { Accept: 'text/html' } }
  const closed = await sandbox.previews.create({ port: 1234 })
  expect(await visit(closed, '/', asBrowser)).toMatchObject({
    status: 502,
    text: expect.stringMatching(/<h1>Nothing is listening.*1234/s),
  })
  await expect(openSocket(closed)).rejects.toThrow(/502/)
  const raw = await sandbox.previews.create({ port: 9000 })
  expect((await visit(raw)).json.error.message).toMatch(/port 9000 gave no HTTP reply/)
  await sandbox.previews.delete(raw.id)

  await sandbox.standby()
  await platform.sandbox({ memoryMiB: 896 })
  const full = await visit(preview, '/', asBrowser)
  expect(full).toMatchObject({
    status: 503,
    text: expect.stringContaining('No room to wake'),
    headers: { 'retry-after': '15' },
  })
})

test('a public preview needs no token and is rate-limited, but not for its token', async () => {
  const open = await sandbox.previews.create({ port: PORT, public: true, requestsPerMinute: 2 })
  onTestFinished(() => sandbox.previews.delete(open.id))
  const replies = []
  for (const target of [...Array.from({ length: 5 }, () => ({ url: open.browserUrl })), open])
    replies.push(await visit(target))
  const codes = replies.map(({ status }) => status)
  expect([...codes.slice(0, 2), Math.max(...codes), codes.at(-1)]).toEqual([200, 200, 429, 200])
  const { headers, json } = replies.find(({ status }) => status === 429)
  expect(Number(headers['retry-after'])).toSatisfy((seconds) => seconds > 1 && seconds <= 30)
  expect(json.error.message).toContain(`in ${headers['retry-after']} s`)
})

test('scripts are added to pages, and to nothing else', async () => {
  const script = 'document.title = "</script>"'
  const own = await sandbox.previews.create({ port: PORT, script, relayConsoleTo: 'https://app.test' })
  const tags = '<script src="/__catnap/console.js"></script><script src="/__catnap/script.js"></script>'
  for (const path of ['/page', '/zipped'])
    expect((await visit(own, path)).text).toBe(
      `<!doctype html><html><head>${tags}<title>t</title></head><body>café</body></html>`,
    )
  expect((await visit(own, '/__catnap/script.js')).text).toBe(script)
  expect((await visit(own, '/page', { headers: { 'Sec-Fetch-Dest': 'empty' } })).text).not.toContain('script')
  expect([(await visit(own)).json.path, (await visit(preview, '/page')).headers.etag]).toEqual(['/', '"1"'])
})

describe('sleep', () => {
  test('silent sockets and event streams let a sandbox sleep, and a message wakes it only briefly', async () => {
    const socket = await openSocket(preview)
    const events = await begin(preview, '/stream', { headers: { Accept: 'text/event-stream' } })
    onTestFinished(() => events.destroy())
    await sandbox.update({ idleSeconds: 1 })
    await expect.poll(stateOf(sandbox)).toBe('frozen')
    await sandbox.update({ idleSeconds: 600 })
    expect(await socket.echo('ping')).toBe('ping')
    await expect.poll(stateOf(sandbox)).toBe('frozen')
    expect(events.destroyed).toBe(false)
  })

  test('a WebSocket that is busy for a minute keeps it awake', LONG, async () => {
    const socket = await openSocket(preview)
    await sandbox.update({ idleSeconds: 3 })
    onTestFinished(() => sandbox.update({ idleSeconds: 600 }))
    const { seq: after } = (await Array.fromAsync(sandbox.trace())).at(-1)
    for (let second = 0; second < 60; second++) await Promise.all([socket.echo('busy'), sleep(1000)])
    expect(await Array.fromAsync(sandbox.trace({ after }))).toEqual([])
  })
})

test('`catnap sandbox forward` carries raw TCP both ways through a standby, and names a closed port', async () => {
  const child = spawn(CATNAP, ['sandbox', 'forward', '--json', sandbox.id, '0:9000', '0:1234'], {
    env: cliEnvironment(platform),
  })
  onTestFinished(() => child.kill())
  const [open, closed] = JSON.parse((await once(child.stdout, 'data'))[0]).items
  const socket = net.connect({ port: open.localPort, host: '127.0.0.1', allowHalfOpen: true })
  expect(String((await once(socket, 'data'))[0])).toBe('banner')
  await sandbox.standby()
  const bytes = randomBytes(4 << 20)
  expect(bytes.equals(await buffer(socket.end(bytes)))).toBe(true)

  const refused = net.connect(closed.localPort, '127.0.0.1').resume()
  const [[complaint]] = await Promise.all([once(child.stderr, 'data'), once(refused, 'error')])
  expect(String(complaint)).toMatch(/nothing listens on port 1234/)
  const { token } = await sandbox.createToken()
  expect(
    (await platform.api('GET', `/v1/sandboxes/${sandbox.id}/ports/9000?token=${token}`, undefined, { key: null }))
      .status,
  ).toBe(403)
})
