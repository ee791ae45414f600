// The outside world of a test: a name server, and servers whose certificates hostd trusts.
import dgram from 'node:dgram'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import https from 'node:https'
import net from 'node:net'
import path from 'node:path'
import tls from 'node:tls'
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest'
import { createAuthority, issueLeaf } from '../../protocol/certificates.ts'
import { Platform } from './platform.ts'

/** test/run.ts gives loopback these. */
export const ADDRESS = { first: '203.0.113.7', second: '203.0.113.8', v6: '2001:db8::7' }
/** Every other name is at 127.0.0.1. */
const RECORDS = { 'private.test': '127.0.1.1', 'first.test': ADDRESS.first, 'nowhere.test': null }
const OPENED = ['127.0.0.1', '203.0.113.0/24', '2001:db8::/32'].flatMap((range) => ['--allow-egress', range])

export const authority = await createAuthority('of the tests')

async function startNameServer(asked) {
  const socket = dgram.createSocket('udp4').on('message', (query, { port, address }) => {
    const labels = []
    let end = 12
    for (; query[end] > 0; end += query[end] + 1) labels.push(query.toString('latin1', end + 1, end + 1 + query[end]))
    const name = labels.join('.').toLowerCase()
    asked.push(name)
    const found = name in RECORDS ? RECORDS[name] : '127.0.0.1'
    const record = found && query[end + 2] === 1 ? [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, ...found.split('.')] : []
    const head = [query[0], query[1], 0x81, found ? 0x80 : 0x83, 0, 1, 0, record.length > 0, 0, 0, 0, 0]
    socket.send(Buffer.from([...head, ...query.subarray(12, end + 5), ...record]), port, address)
  })
  await once(socket.bind(0, '127.0.0.1'), 'listening')
  return socket
}

/** A platform whose guests can reach the servers of this file. `asked` lists the names that hostd has looked up. */
export function useConnectedPlatform(flags = () => []) {
  const platform = Object.assign(new Platform(), { asked: [] })
  let nameServer
  beforeAll(async () => {
    nameServer = await startNameServer(platform.asked)
    platform.env.NODE_EXTRA_CA_CERTS = path.join(platform.scratch, 'authority.pem')
    fs.writeFileSync(platform.env.NODE_EXTRA_CA_CERTS, authority.certificate)
    platform.flags = [...OPENED, '--dns', `127.0.0.1:${nameServer.address().port}`, ...flags()]
    await platform.start()
  })
  afterAll(async () => {
    nameServer.close()
    await platform.destroy()
  })
  return platform
}

/** Listens on every address until the test ends. `sockets` are those that it has accepted. */
export async function listen(server, port = 0) {
  const sockets = []
  server.on('connection', (socket) => sockets.push(socket.on('error', () => {})))
  await once(server.listen(port, '::'), 'listening')
  onTestFinished(() => {
    for (const socket of sockets) socket.destroy()
    server.close()
  })
  return Object.assign(server, { sockets, port: server.address().port })
}

export function tcpServer(onSocket) {
  return listen(net.createServer({ allowHalfOpen: true }, onSocket))
}

/** `requests` are those that it has had, each with its `body`. `url` gives its address under a name. */
export async function webServer(
  handle = (_, response) => response.end('hello'),
  { secure = true, issuer = authority, port = 0 } = {},
) {
  const requests = []
  const onRequest = (request, response) => {
    const chunks = []
    request.on('data', (chunk) => chunks.push(chunk))
    request.on('end', () => {
      requests.push(Object.assign(request, { body: Buffer.concat(chunks) }))
      handle(request, response)
    })
  }
  const contextFor = async (name) => tls.createSecureContext(await issueLeaf(issuer, name))
  const SNICallback = (name, done) => void contextFor(name).then((context) => done(null, context))
  const server = await listen(
    secure ? https.createServer({ SNICallback }, onRequest) : http.createServer(onRequest),
    port,
  )
  const url = (host, rest = '/') => `${secure ? 'https' : 'http'}://${host}:${server.port}${rest}`
  return Object.assign(server, { requests, url })
}

/** Makes each call in turn with one curl, and gives their statuses and bodies. Each is its arguments, or a URL. */
export async function curl(sandbox, ...calls) {
  const shared = ['-sS', '-g', '--path-as-is', '-m', '100', '-w', '\n<%{http_code}>\n']
  const words = calls.flatMap((call, index) => [...(index > 0 ? ['--next'] : []), ...shared, call].flat())
  const { stdout } = await sandbox.exec(['curl', ...words])
  return Array.from(stdout.matchAll(/(.*?)\n<(\d+)>\n/gs), ([, body, status]) => ({ status: Number(status), body }))
}

export async function statuses(sandbox, ...calls) {
  return (await curl(sandbox, ...calls)).map(({ status }) => status)
}

/** So that a guest can verify the servers of this file where hostd passes their TLS through. */
export async function trusting(sandbox) {
  await sandbox.exec('cat >>/etc/ssl/certs/ca-certificates.crt', { user: 'root', stdin: authority.certificate })
  return sandbox
}

export function traceOf(sandbox) {
  return Array.fromAsync(sandbox.trace())
}

export function expectTraced(sandbox, event) {
  return expect.poll(() => traceOf(sandbox)).toContainEqual(expect.objectContaining(event))
}
