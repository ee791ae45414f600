import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import os from 'node:os'
import path from 'node:path'
import { afterEach, expect, onTestFinished, test, vi } from 'vitest'
import { Catnap } from '../../sdk/index.ts'

afterEach(() => vi.unstubAllEnvs())

const json = (status, body, headers) => (response) => response.writeHead(status, headers).end(JSON.stringify(body))
const refusal = (status, code, headers) => json(status, { error: { code, message: 'no', requestId: 'rq1' } }, headers)
const dropped = (response) => response.destroy()
const cutOff = (response) =>
  response.writeHead(200, { 'content-length': 100 }).write('{"exit', () => response.destroy())
const SANDBOX = json(200, { id: 'sb1' })

/** A sandbox on a server that gives these replies in turn. */
async function scripted(replies, options) {
  const requests = []
  const script = [SANDBOX, ...replies]
  const server = http.createServer((request, response) => {
    requests.push({ method: request.method, url: request.url, key: request.headers['idempotency-key'] })
    request.resume().on('end', () => script.shift()(response))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => server.close().closeAllConnections())
  const catnap = new Catnap({ url: `http://127.0.0.1:${server.address().port}`, apiKey: 'key', ...options })
  const sandbox = await catnap.sandboxes.get('sb1')
  requests.length = 0
  return { catnap, sandbox, requests }
}

test("a POST is retried under one key after a dropped connection, a cut reply and a proxy's error", async () => {
  const { sandbox, requests } = await scripted([
    dropped,
    cutOff,
    json(502, 'Bad gateway'),
    json(200, { exitCode: 0 }),
    json(200, {}),
  ])
  expect(await sandbox.exec('true')).toEqual({ exitCode: 0 })
  await sandbox.exec('true')
  const keys = requests.map(({ key }) => key)
  expect(keys.slice(0, 4)).toEqual(Array(4).fill(keys[0]))
  expect(keys[4]).toMatch(/^\w{32}$/)
  expect(keys[4]).not.toBe(keys[0])
})

test('a 202 is followed on the configured server, whatever host it names', async () => {
  const pending = json(202, { pending: 'https://elsewhere.invalid/v1/calls/1' })
  const { sandbox, requests } = await scripted([pending, dropped, pending, json(200, { exitCode: 3 })])
  expect(await sandbox.exec('true')).toEqual({ exitCode: 3 })
  expect(requests.slice(1)).toEqual(Array.from({ length: 3 }, () => ({ method: 'GET', url: '/v1/calls/1' })))
})

test.each([
  [400, 'invalid_request', {}],
  [409, 'code_of_a_newer_server', {}],
  [429, 'quota_exceeded', { 'Retry-After': '60' }],
])('a %i %s is thrown at once', async (status, code, headers) => {
  const { sandbox, requests } = await scripted([refusal(status, code, headers)])
  await expect(sandbox.exec('true')).rejects.toMatchObject({ name: 'CatnapError', status, code, requestId: 'rq1' })
  expect(requests).toHaveLength(1)
})

test('retries end at maxRetries, and an abort ends them sooner', async () => {
  const { sandbox, requests } = await scripted(
    [dropped, dropped, refusal(503, 'unavailable', { 'Retry-After': '5' })],
    { maxRetries: 1 },
  )
  await expect(sandbox.refresh()).rejects.toMatchObject({ code: 'connection_failed' })
  const abort = new AbortController()
  const waiting = sandbox.refresh({ signal: abort.signal })
  await expect.poll(() => requests.length).toBe(3)
  abort.abort(new Error('enough'))
  await expect(waiting).rejects.toThrow('enough')
})

test('an upload is sent again, even from a stream', async () => {
  const { sandbox, requests } = await scripted([dropped, json(204), dropped, json(204)])
  await sandbox.files.write('a', 'text')
  await sandbox.files.write('a', new Blob(['text']).stream())
  expect(requests).toHaveLength(4)
})

test("a delete's 404 counts as success only after a try that may have worked", async () => {
  const gone = refusal(404, 'not_found')
  const { sandbox } = await scripted([dropped, gone, refusal(429, 'sandbox_busy'), gone, dropped, gone])
  await sandbox.delete()
  await expect(sandbox.delete()).rejects.toMatchObject({ status: 404 })
  await expect(sandbox.files.remove('a')).rejects.toMatchObject({ code: 'not_found' })
})

test('a name cannot lead a call to another route', async () => {
  const { catnap, requests } = await scripted([SANDBOX])
  for (const name of ['', '..'])
    await expect(catnap.sandboxes.delete(name)).rejects.toMatchObject({ code: 'invalid_request' })
  await catnap.sandboxes.get('a/../?b')
  expect(requests).toMatchObject([{ url: '/v1/sandboxes/a%2F..%2F%3Fb' }])
})

test("the local platform's key is used for its own URL alone", async () => {
  using home = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-home-'))
  fs.writeFileSync(path.join(home.path, 'client.json'), JSON.stringify({ url: 'http://127.0.0.1:1', apiKey: 'local' }))
  for (const [name, value] of Object.entries({ CATNAP_HOME: home.path, CATNAP_URL: '', CATNAP_API_KEY: '' }))
    vi.stubEnv(name, value)
  const fetch = async (url, { headers }) => Response.json({ total: `${url} ${headers.get('authorization')}` })
  expect((await new Catnap({ fetch }).usage()).total).toBe('http://127.0.0.1:1/v1/usage Bearer local')
  vi.stubEnv('CATNAP_URL', 'http://127.0.0.1:2')
  await expect(new Catnap({ fetch }).usage()).rejects.toThrow(/Set CATNAP_API_KEY/)
})
