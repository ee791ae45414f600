// As much of Cloudflare's API as wrangler and `catnap deploy` use, on loopback. What is uploaded runs in workerd.
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import path from 'node:path'
import { serve } from '@hono/node-server'
import { Hono } from 'hono'
import { convertV4MiniflareOptions, Miniflare } from 'miniflare'
import { onTestFinished } from 'vitest'
import { unstable_splitSqlQuery as splitSql } from 'wrangler'
import { newFolder } from '../folders.ts'
import { catnap } from './cli.ts'

export const ACCOUNT = '0123456789abcdef0123456789abcdef'
export const DOMAINS = ['--domain', 'catnap.example.com', '--preview-domain', 'example.net']
const TOKEN = 'the-token-of-the-stand-in'
const ZONES = ['example.com', 'example.net', 'example.org'].map((name) => ({ id: `zone-${name}`, name }))
const DATABASE_ID = randomUUID()

const ok = (result) => Response.json({ success: true, errors: [], messages: [], result })
const refuse = (status, code, message) =>
  Response.json({ success: false, errors: [{ code, message }], messages: [], result: null }, { status })

/** One account, with room for one Worker that runs. */
export class StandIn {
  databases = []
  buckets = []
  workers = new Map()
  domains = []
  routes = []
  records = []
  /** The requests that could change something, as `METHOD path`. */
  changes = []
  /** One that matches is carried out, and its reply replaced by an error, until this is cleared. */
  losesReplyTo = null
  refuses = null
  #runtime

  static async start() {
    const standIn = new StandIn()
    standIn.home = newFolder()
    const server = serve({ fetch: standIn.#app().fetch, port: 0, hostname: '127.0.0.1', overrideGlobalObjects: false })
    await once(server, 'listening')
    standIn.url = `http://127.0.0.1:${server.address().port}`
    standIn.#runtime = new Miniflare(standIn.#options({ modules: true, script: 'export default {}' }))
    onTestFinished(async () => {
      server.closeAllConnections()
      server.close()
      await standIn.#runtime.dispose()
    })
    return standIn
  }

  get env() {
    return {
      HOME: this.home,
      CLOUDFLARE_API_BASE_URL: `${this.url}/client/v4`,
      CLOUDFLARE_API_TOKEN: TOKEN,
      CLOUDFLARE_ACCOUNT_ID: ACCOUNT,
      NODE_OPTIONS: `--import=${import.meta.resolve('./edge.js')}`,
    }
  }

  deploy(args = [], env = {}) {
    return catnap(['deploy', ...args], { env: { ...this.env, ...env } })
  }

  get file() {
    return path.join(this.home, '.catnap/deployments/catnap.json')
  }

  get saved() {
    return JSON.parse(fs.readFileSync(this.file, 'utf8'))
  }

  binding(name) {
    return this.workers.get('catnap').bindings.find((binding) => binding.name === name)
  }

  async query(sql) {
    const database = await this.#runtime.getD1Database('DATABASE')
    return database.batch(splitSql(sql).map((statement) => database.prepare(statement)))
  }

  #options(worker) {
    const kept = { cf: false, resourcePersistencePath: path.join(this.home, 'cloudflare') }
    return convertV4MiniflareOptions({ ...kept, d1Databases: { DATABASE: DATABASE_ID }, ...worker })
  }

  async #upload(name, form) {
    const { bindings: given, keep_bindings: keptTypes = [], ...metadata } = JSON.parse(form.get('metadata'))
    const old = this.workers.get(name)
    const isKept = (binding) => keptTypes.includes(binding.type) && !given.some((each) => each.name === binding.name)
    const bindings = [...given, ...(old?.bindings.filter(isKept) ?? [])]
    const ofType = (types, toValue) =>
      Object.fromEntries(bindings.filter(({ type }) => types.includes(type)).map((each) => [each.name, toValue(each)]))
    if (!this.buckets.includes(ofType(['r2_bucket'], (each) => each.bucket_name).BLOBS))
      return refuse(400, 10_085, 'R2 bucket not found')
    if (metadata.migrations && metadata.migrations.old_tag !== old?.tag)
      return refuse(412, 10_079, 'wrong migration tag')
    const script = {
      modules: [
        { type: 'ESModule', path: metadata.main_module, contents: await form.get(metadata.main_module).text() },
      ],
      compatibilityDate: metadata.compatibility_date,
      bindings: ofType(['plain_text', 'secret_text'], ({ text }) => text),
      d1Databases: ofType(['d1'], (each) => each.database_id),
      r2Buckets: ofType(['r2_bucket'], (each) => each.bucket_name),
      durableObjects: ofType(['durable_object_namespace'], (each) => ({ className: each.class_name, useSQLite: true })),
    }
    await this.#runtime.setOptions(this.#options(script))
    this.workers.set(name, { bindings, tag: metadata.migrations?.new_tag ?? old?.tag })
    return ok({
      id: randomUUID(),
      resources: { script: { etag: 'etag' } },
      metadata: {},
      etag: 'etag',
      deployment_id: randomUUID().replaceAll('-', ''),
      startup_time_ms: 1,
    })
  }

  #workerRoutes() {
    const app = new Hono()
    const existing = (answer) => (c) => {
      const [name, worker] = [c.req.param('name'), this.workers.get(c.req.param('name'))]
      return worker ? answer(worker, name, c) : refuse(404, 10_007, 'This Worker does not exist on your account.')
    }
    const shown = ({ bindings }) =>
      bindings.map((each) => (each.type === 'secret_text' ? { ...each, text: undefined } : each))
    const replace = (list, make) =>
      existing(async (_, name, c) => {
        const body = await c.req.json()
        const others = this[list].filter((each) => (each.service ?? each.script) !== name)
        this[list] = [...others, ...(body.origins ?? body).map((each) => make(each, name))]
        return ok(this[list])
      })
    const serviceOf = ({ tag }) => ({
      default_environment: { script: { migration_tag: tag, last_deployed_from: 'wrangler' } },
    })
    app.get(
      '/services/:name',
      existing((worker) => ok(serviceOf(worker))),
    )
    app.get(
      '/scripts/:name/settings',
      existing((worker) => ok({ bindings: shown(worker) })),
    )
    app.get(
      '/scripts/:name/secrets',
      existing((worker) => ok(shown(worker).filter(({ type }) => type === 'secret_text'))),
    )
    app.get(
      '/scripts/:name/deployments',
      existing(() => ok({ deployments: [] })),
    )
    app.on(
      ['GET', 'POST'],
      '/scripts/:name/subdomain',
      existing(() => ok({ enabled: false, previews_enabled: false })),
    )
    app.get(
      '/workers/:name',
      existing(() => ok({ subdomain: { enabled: false, previews_enabled: false } })),
    )
    app.post('/scripts/:name/versions', async (c) => this.#upload(c.req.param('name'), await c.req.formData()))
    app.post('/scripts/:name/deployments', () => ok({ id: randomUUID() }))
    app.patch('/scripts/:name/script-settings', () => ok({}))
    app.put('/scripts/:name', async (c) => this.#upload(c.req.param('name'), await c.req.formData()))
    app.put(
      '/scripts/:name/routes',
      replace('routes', ({ pattern }, script) => ({ pattern, script })),
    )
    app.put(
      '/scripts/:name/domains/records',
      replace('domains', ({ hostname }, service) => ({ hostname, service })),
    )
    app.post('/scripts/:name/domains/changeset', () => ok({ added: [], removed: [], updated: [], conflicting: [] }))
    app.get('/domains', (c) => ok(this.domains.filter(({ hostname }) => hostname === c.req.query('hostname'))))
    return app
  }

  #accountRoutes() {
    const app = new Hono().route('/workers', this.#workerRoutes())
    app.get('/d1/database', (c) => ok(this.databases.filter(({ name }) => name.includes(c.req.query('name') ?? ''))))
    app.post('/d1/database', async (c) => {
      this.databases.push({ name: (await c.req.json()).name, uuid: DATABASE_ID })
      return ok(this.databases.at(-1))
    })
    app.get('/d1/database/:id', (c) =>
      ok(this.databases.find((each) => Object.values(each).includes(c.req.param('id')))),
    )
    app.post(`/d1/database/${DATABASE_ID}/query`, async (c) => ok(await this.query((await c.req.json()).sql)))
    app.get('/r2/buckets/:name', (c) =>
      this.buckets.includes(c.req.param('name')) ? ok(c.req.param()) : refuse(404, 10_006, 'No such bucket.'),
    )
    app.post('/r2/buckets', async (c) => ok({ count: this.buckets.push((await c.req.json()).name) }))
    return app
  }

  #app() {
    const app = new Hono()
    app.use(async (c, next) => {
      const call = `${c.req.method} ${c.req.path}`
      if (c.req.method !== 'GET') this.changes.push(call)
      if (this.refuses?.test(call)) return refuse(400, 7000, 'Refused.')
      await next()
      if (this.losesReplyTo?.test(call)) c.res = refuse(400, 7000, 'The reply was lost.')
    })
    app.all('/edge/:host/:path{.*}', async (c) => {
      if (!this.domains.some(({ hostname }) => hostname === c.req.param('host'))) return c.text('error code: 1016', 530)
      const { method, raw } = c.req
      const body = method === 'GET' ? null : await raw.arrayBuffer()
      const reply = await fetch(new URL(c.req.param('path'), await this.#runtime.ready), {
        method,
        headers: [...raw.headers].filter(([name]) => ['authorization', 'idempotency-key'].includes(name)),
        body,
      })
      return new Response(await reply.text(), { status: reply.status })
    })
    app.use((c, next) =>
      c.req.header('Authorization') === `Bearer ${TOKEN}` ? next() : refuse(403, 10_000, 'Authentication error'),
    )
    const api = app.basePath('/client/v4').route(`/accounts/${ACCOUNT}`, this.#accountRoutes())
    api.get('/zones', (c) => ok(ZONES.filter(({ name }) => name === c.req.query('name'))))
    api.get('/zones/:zone/workers/routes', () => ok(this.routes))
    api.get('/zones/:zone/dns_records', (c) => ok(this.records.filter(({ name }) => name === c.req.query('name'))))
    api.post('/zones/:zone/dns_records', async (c) => ok({ count: this.records.push(await c.req.json()) }))
    app.onError((error) => refuse(400, 7000, `The stand-in failed: ${error.stack}`))
    app.notFound((c) => refuse(404, 7003, `The stand-in has no ${c.req.method} ${c.req.path}`))
    return app
  }
}
