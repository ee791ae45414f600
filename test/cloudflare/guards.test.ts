// Every end-to-end test runs the Worker inside the guards. This shows that they, or workerd, stop at each limit.
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import os from 'node:os'
import path from 'node:path'
import { convertV4MiniflareOptions, Miniflare } from 'miniflare'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { CLOUDFLARE, VIOLATION } from './limits.ts'
import { readWorkerConfig, wrapWorker } from './wrap.ts'

const folder = fs.mkdtempSync(path.join(os.tmpdir(), 'catnap-guards-'))
let runtime

beforeAll(async () => {
  fs.copyFileSync(path.join(import.meta.dirname, 'offender.js'), path.join(folder, 'offender.js'))
  const script = await wrapWorker(path.join(folder, 'offender.js'), 'limited.js', [{ class_name: 'Offender' }])
  const options = {
    cf: false,
    handleStructuredLogs: () => {},
    modulesRoot: folder,
    modules: [{ type: 'ESModule', path: script }],
    compatibilityDate: readWorkerConfig().compatibility_date,
    d1Databases: ['DATABASE'],
    r2Buckets: ['BLOBS'],
    durableObjects: { OFFENDER: { className: 'Offender', useSQLite: true } },
  }
  runtime = new Miniflare(convertV4MiniflareOptions(options))
  await runtime.ready
}, 60_000)

afterAll(async () => {
  await runtime?.dispose()
  fs.rmSync(folder, { recursive: true })
})

async function attempt(name, amount) {
  return (await fetch(await runtime.ready, { method: 'POST', body: JSON.stringify([name, amount]) })).text()
}

async function listen(handle) {
  const server = http.createServer({ maxHeaderSize: 1 << 20 }, handle)
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => (server.closeAllConnections(), void server.close()))
  return `http://127.0.0.1:${server.address().port}/`
}

test.each([
  ['parameters', CLOUDFLARE.boundParameters],
  ['objectParameters', CLOUDFLARE.boundParameters],
  ['row', CLOUDFLARE.rowBytes],
  ['objectRow', CLOUDFLARE.rowBytes],
  ['objectValue', CLOUDFLARE.rowBytes],
  ['like', CLOUDFLARE.likePatternBytes],
  ['objectLike', CLOUDFLARE.likePatternBytes],
  ['statement', CLOUDFLARE.statementBytes],
  ['queries', CLOUDFLARE.queriesPerRequest],
  ['key', CLOUDFLARE.keyBytes],
  ['deletes', CLOUDFLARE.keysPerDelete],
  ['writes', 1],
])('%s: %i is allowed, and one more is a violation', async (name, limit) => {
  expect(await attempt(name, limit)).toBe('allowed')
  expect(await attempt(name, limit + 1)).toMatch(VIOLATION)
})

test("the local runtime itself holds attachments, R2's lengths and its parts to the limits", async () => {
  const { attachmentBytes, minPartBytes: part } = CLOUDFLARE
  expect(await attempt('attachment', attachmentBytes)).toBe('allowed')
  expect(await attempt('attachment', attachmentBytes + 1)).toMatch(/attachment/)
  expect(await attempt('lengthless')).toMatch(/known length/)
  expect(await attempt('multipart', [part, part, 1])).toBe('allowed')
  expect(await attempt('multipart', [part - 1, 1])).toMatch(/smaller than the minimum/)
  expect(await attempt('multipart', [part, part + 1, 1])).toMatch(/multipart|same length/)
})

test('a fetch goes to no bare address, and has no overlong URL', async () => {
  const url = await listen((_, response) => response.end())
  expect(await attempt('fetch', [url.padEnd(CLOUDFLARE.urlBytes, 'x'), 1])).toBe('allowed')
  expect(await attempt('fetch', [url.padEnd(CLOUDFLARE.urlBytes + 1, 'x'), 1])).toMatch(VIOLATION)
  expect(await attempt('fetch', [url.replace('127.0.0.1', '127.0.0.2'), 1])).toMatch(VIOLATION)
})

test.each([
  ['a request', (url) => attempt('fetch', [url, 20])],
  ['all the callers of an object', (url) => Promise.all(Array.from({ length: 20 }, () => attempt('objectFetch', url)))],
])('%s: six connections await headers, and the others queue', async (_, start) => {
  const waiting = []
  let most = 0
  const url = await listen((__, response) => (most = Math.max(most, waiting.push(response))))
  const done = start(url)
  for (let left = 20; left > 0; left--) {
    await expect.poll(() => waiting.length, { interval: 5, timeout: 30_000 }).toBe(Math.min(left, 6))
    waiting.shift().end()
  }
  await done
  expect(most).toBe(CLOUDFLARE.awaitingHeaders)
})

test('a body of over 100 MB does not reach the Worker', async () => {
  const body = Buffer.alloc(CLOUDFLARE.requestBytes + 1)
  expect((await fetch(await runtime.ready, { method: 'POST', body })).status).toBe(413)
})
