// Signing in to the dashboard, against the real routes and D1's real tables. test/long/dashboard/ has the browser's side.
import fs from 'node:fs'
import { DatabaseSync } from 'node:sqlite'
import { OpenAPIHono } from '@hono/zod-openapi'
import * as fc from 'fast-check'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { errorResponse } from '../../protocol/errors.ts'
import { sha256 } from '../../protocol/signing.ts'
import { addDashboardPages } from '../../worker/dashboard/pages.ts'
import { openPass, sealPass } from '../../worker/dashboard/passes.ts'
import { addDashboardRoutes } from '../../worker/dashboard/routes.ts'
import { reply } from '../../worker/http/outcome.ts'

const OWN = 'https://catnap.test'
const [KEY, OPERATOR_KEY] = ['catnap_project', 'catnap_operator']
const HOUR_MS = 3_600_000
const NOW_MS = Date.UTC(2026, 0, 1)
let [database, env] = []

const app = new OpenAPIHono()
addDashboardPages(app)
addDashboardRoutes(app)
app.all('/v1/echo', async (c) => c.json({ authorization: c.req.header('Authorization'), body: await c.req.text() }))
app.onError((error) => errorResponse(error, 'rq'))

beforeEach(async () => {
  vi.setSystemTime(NOW_MS)
  database = new DatabaseSync(':memory:', { returnArrays: true })
  for (const file of fs.globSync(`${import.meta.dirname}/../../migrations/*.sql`).toSorted())
    database.exec(fs.readFileSync(file, 'utf8'))
  database.exec(`INSERT INTO projects (id, name, max_sandboxes, created_at) VALUES ('pj1', 'Acme', 1, 0);
    INSERT INTO keys (id, project_id, name, role, hash, hint, created_at)
    VALUES ('ky1', 'pj1', 'Ada', 'viewer', '${await sha256(KEY)}', '', 0)`)
  const prepare = (query) => ({ bind: (...values) => ({ raw: async () => database.prepare(query).all(...values) }) })
  // The project's object only keeps a link for repeats, which test/e2e/api.test.ts tries.
  const project = { start: (_projectId, _call, { link }) => ({ ok: true, value: reply(link, 201) }) }
  env = { MASTER_KEY: 'k'.repeat(32), OPERATOR_KEY, DATABASE: { prepare }, PROJECTS: { getByName: () => project } }
})
afterEach(() => vi.useRealTimers())

async function call(method, path, headers, body, base = OWN) {
  const response = await app.request(base + path, { method, headers, body: body && JSON.stringify(body) }, env)
  const text = await response.text()
  return { status: response.status, cookie: response.headers.get('Set-Cookie'), ...(text && JSON.parse(text)) }
}

/** The headers of a browser that has signed in. */
async function signIn(body = { key: KEY }, earlier = {}) {
  const { cookie, proof } = await call('POST', '/dashboard-session', { ...earlier, Origin: OWN }, body)
  return { Cookie: cookie.split(';')[0], Authorization: `Bearer ${proof}` }
}

const asOperator = (browser) => ({ ...browser, Authorization: `${browser.Authorization}.operator` })
const makeLink = (headers, body = {}) => call('POST', '/v1/dashboard-links', headers, body)
const statusOf = async (...request) => (await call(...request)).status

test('a key gives a cookie that scripts cannot read, and the API then sees that key', async () => {
  const { cookie } = await call('POST', '/dashboard-session', { Origin: OWN }, { key: KEY })
  const [pair, ...attributes] = cookie.split('; ')
  expect(pair).toMatch(/^__Host-catnap_dashboard=catnap-cookie-1\./)
  expect(attributes.toSorted()).toEqual(['HttpOnly', 'Max-Age=43200', 'Path=/', 'SameSite=Strict', 'Secure'])

  const browser = await signIn()
  expect(await call('GET', '/dashboard-session', browser)).toMatchObject({
    project: { id: 'pj1', name: 'Acme', keyId: 'ky1', keyName: 'Ada', role: 'viewer' },
    isOperator: false,
  })
  expect(await call('PUT', '/v1/echo', { ...browser, Origin: OWN }, [1])).toMatchObject({
    authorization: `Bearer ${KEY}`,
    body: '[1]',
  })
  expect((await call('GET', '/v1/echo', asOperator(browser))).authorization).toBe(`Bearer ${KEY}`)
  expect((await call('DELETE', '/dashboard-session', { Origin: OWN })).cookie).toMatch(/dashboard=; Max-Age=0/)
})

test('neither the cookie nor the proof counts alone, or with that of another session', async () => {
  const [{ Cookie, Authorization }, other] = [await signIn(), await signIn()]
  expect((await call('GET', '/v1/echo', { Cookie })).authorization).toBeUndefined()
  expect(await statusOf('GET', '/v1/echo', { Authorization })).toBe(401)
  expect(await statusOf('GET', '/v1/echo', { ...other, Cookie })).toBe(401)
})

test('a change or a WebSocket needs the own origin, and a read may not name another', async () => {
  const browser = await signIn()
  const strangers = ['null', '', 'http://catnap.test', 'https://catnap.test:8443', 'https://3000-sb.catnap.test']
  for (const Origin of strangers) {
    for (const method of ['GET', 'POST', 'PUT', 'PATCH', 'DELETE'])
      expect(await statusOf(method, '/v1/echo', { ...browser, Origin }), `${method} from ${Origin}`).toBe(403)
    expect(await statusOf('POST', '/dashboard-session', { Origin }, { key: KEY })).toBe(403)
    expect(await statusOf('DELETE', '/dashboard-session', { Origin })).toBe(403)
  }
  expect(await statusOf('POST', '/v1/echo', browser)).toBe(403)
  expect(await statusOf('GET', '/v1/echo', { ...browser, Upgrade: 'websocket' })).toBe(403)
  expect(await statusOf('GET', '/v1/echo', { ...browser, 'Sec-Fetch-Site': 'same-site' })).toBe(403)
})

test("the operator's key joins a session without prolonging it", async () => {
  const first = await signIn()
  vi.setSystemTime(NOW_MS + 11 * HOUR_MS)
  const browser = await signIn({ key: OPERATOR_KEY }, first)
  expect((await call('GET', '/v1/echo', browser)).authorization).toBe(`Bearer ${KEY}`)
  expect((await call('GET', '/v1/echo', asOperator(browser))).authorization).toBe(`Bearer ${OPERATOR_KEY}`)
  vi.setSystemTime(NOW_MS + 12 * HOUR_MS)
  expect(await statusOf('GET', '/v1/echo', browser)).toBe(401)
})

test('a session ends with its key', async () => {
  const [member, operator] = [await signIn(), await signIn({ key: OPERATOR_KEY })]
  database.exec('UPDATE keys SET revoked_at = 1')
  env.OPERATOR_KEY = 'another'
  for (const browser of [member, operator]) expect(await statusOf('GET', '/dashboard-session', browser)).toBe(401)
})

test('a link signs in for ten minutes, and only a key can make one', async () => {
  const operator = { Authorization: `Bearer ${OPERATOR_KEY}` }
  const { url, expiresAt } = await makeLink(operator)
  const [page, link] = url.split('#')
  expect([page, Date.parse(expiresAt) - NOW_MS]).toEqual([`${OWN}/dashboard`, 600_000])
  const browser = await signIn({ link })
  expect(await call('GET', '/dashboard-session', browser)).toMatchObject({ project: null, isOperator: true })
  expect((await makeLink({ ...browser, Origin: OWN })).status).toBe(401)
  expect((await makeLink(operator, { operatorKey: 'a-guess' })).status).toBe(401)
  vi.setSystemTime(Date.parse(expiresAt))
  expect(await statusOf('POST', '/dashboard-session', { Origin: OWN }, { link })).toBe(401)
})

test('plain HTTP signs in on loopback or behind TLS, and is told why not elsewhere', async () => {
  const from = (base, headers) => call('POST', '/dashboard-session', { Origin: base, ...headers }, { key: KEY }, base)
  for (const base of ['http://127.0.0.1:8787', 'http://localhost:8787', 'http://[::1]:8787'])
    expect((await from(base)).cookie).toMatch(/^__Host-catnap_dashboard_8787=.*Secure/)
  const safari = { 'User-Agent': 'Mozilla/5.0 (Macintosh) AppleWebKit/605.1.15 Version/18.0 Safari/605.1.15' }
  expect((await from('http://localhost:8787', safari)).cookie).toMatch(/^catnap_dashboard_8787=(?!.*Secure)/)
  expect((await from('http://catnap.test', { ...safari, Origin: OWN })).cookie).toMatch(/^__Host-.*Secure/)
  for (const base of ['http://192.168.1.5:8787', 'http://127.0.0.1.catnap.test'])
    expect(await from(base)).toMatchObject({
      status: 403,
      cookie: null,
      error: { message: expect.stringContaining('only over HTTPS') },
    })
})

test('a sign-in with anything else is refused, and sets no cookie', async () => {
  const anyBody = fc.oneof(
    fc.jsonValue(),
    fc.record(
      { key: fc.string({ unit: 'binary' }), link: fc.string().map((text) => `catnap-link-1.${text}`) },
      { requiredKeys: [] },
    ),
  )
  await fc.assert(
    fc.asyncProperty(anyBody, async (body) => {
      const { status, cookie } = await call('POST', '/dashboard-session', { Origin: OWN }, body || {})
      expect([status, cookie]).toEqual([expect.toBeOneOf([400, 401]), null])
    }),
  )
  expect(await statusOf('POST', '/dashboard-session', { Origin: OWN }, { link: 'x'.repeat(9000) })).toBe(413)
})

test('a pass that is altered, of the other kind, or from another platform does not open', async () => {
  const pass = { apiKey: KEY, expiresAtMs: NOW_MS + 1 }
  const sealed = await sealPass(env, 'link', pass)
  expect(await openPass(env, 'link', sealed)).toEqual(pass)
  expect(await openPass(env, 'cookie', sealed.replace('link', 'cookie'))).toBeNull()
  expect(await openPass({ MASTER_KEY: 'o'.repeat(32) }, 'link', sealed)).toBeNull()
  await fc.assert(
    fc.asyncProperty(fc.nat(sealed.length - 1), fc.string({ minLength: 1, maxLength: 1 }), async (index, character) => {
      // The last character of each part has bits that stand for nothing.
      fc.pre(character !== sealed[index] && (sealed[index + 1] ?? '.') !== '.')
      expect(await openPass(env, 'link', sealed.slice(0, index) + character + sealed.slice(index + 1))).toBeNull()
      expect(await openPass(env, 'link', sealed.slice(0, index))).toBeNull()
    }),
  )
})

test('the page allows nothing inline, has a new nonce each time, and names files that are served', async () => {
  const get = async (path) => app.request(OWN + path, {}, env)
  const [page, again] = [await get('/dashboard'), await get('/dashboard/sandboxes/any')]
  const [policy, next] = [page, again].map(({ headers }) => headers.get('Content-Security-Policy'))
  expect(policy).not.toMatch(/unsafe|\*/)
  expect(policy).not.toBe(next)
  expect(policy.split('; ')).toEqual(
    expect.arrayContaining(["default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"]),
  )
  const files = await Promise.all((await page.text()).match(/\/dashboard\/files\/[\w.-]+/g).map(get))
  expect(files.map(({ headers }) => headers.get('Content-Type').split(';')[0])).toEqual([
    'image/svg+xml',
    'text/css',
    'text/javascript',
  ])
  expect((await get('/dashboard/files/constructor')).status).toBe(404)
  expect((await get('/')).headers.get('Location')).toBe('/dashboard')
})
