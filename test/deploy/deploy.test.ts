// `catnap deploy` with the real wrangler. test/long/deploy.test.ts makes each of its steps fail.
import fs from 'node:fs'
import path from 'node:path'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Account } from '../../cli/deploy/cloudflare.ts'
import { addVar, parseName } from '../../cli/deploy/command.ts'
import { readDeployment, saveDeployment, settle } from '../../cli/deploy/deployment.ts'
import { claim, survey } from '../../cli/deploy/survey.ts'
import { readTemplate, requireKnownVariables } from '../../cli/deploy/worker-config.ts'
import { newFolder, ROOT } from '../folders.ts'
import { blockWith } from '../manual/blocks.ts'
import { catnap, execute, modeOf, runExample } from './cli.ts'
import { ACCOUNT, DOMAINS, StandIn } from './stand-in.ts'

const FLAGS = { name: 'catnap', account: ACCOUNT, domain: 'catnap.example.com', previewDomain: 'example.net' }
const WITH_WRANGLER = { timeout: 300_000 }

test('a dry run passes `wrangler deploy --dry-run` without an account, and writes nothing', WITH_WRANGLER, async () => {
  const HOME = newFolder()
  const { status, stdout, stderr } = await catnap(['deploy', ...DOMAINS, '--dry-run', '--json'], { env: { HOME } })
  expect(status, stderr).toBe(0)
  expect(stderr).toMatch(/env\.SANDBOXES[^]*example\.net[^]*--dry-run/)
  expect(JSON.parse(stdout).steps).toHaveLength(7)
  expect(fs.existsSync(path.join(HOME, '.catnap'))).toBe(false)
})

test("Ctrl-C leaves no folder of wrangler's, where the keys are during an upload", async () => {
  const TMPDIR = newFolder()
  const script = `import { Wrangler } from ${JSON.stringify(path.join(ROOT, 'cli/deploy/wrangler.ts'))}
    new Wrangler(); setTimeout(() => {}, 60_000); process.kill(process.pid, 'SIGINT')`
  const { status } = await execute([process.execPath, '--input-type=module', '-e', script], { env: { TMPDIR } })
  expect([status, fs.readdirSync(TMPDIR)]).toEqual([130, []])
})

test("the manual's example gives a working deployment, whatever else the shell points at", WITH_WRANGLER, async () => {
  const cloudflare = await StandIn.start()
  const other = { url: `${cloudflare.url}/edge/other.example.com`, apiKey: 'other', operatorKey: 'other' }
  fs.mkdirSync(path.join(cloudflare.home, '.catnap'))
  fs.writeFileSync(path.join(cloudflare.home, '.catnap/client.json'), JSON.stringify(other))
  fs.writeFileSync(path.join(cloudflare.home, '.env'), 'CLOUDFLARE_ENV=other\n')
  const strays = {
    CATNAP_URL: other.url,
    CATNAP_API_KEY: 'other',
    WRANGLER_CI_OVERRIDE_NAME: 'other',
    CLOUDFLARE_ENV: 'other',
  }
  const options = { env: { ...cloudflare.env, ...strays }, cwd: cloudflare.home }
  const { status, stdout, stderr } = await runExample(
    `${blockWith('docs/deployment.md', '--print-env')}catnap key list`,
    options,
  )
  expect(status, stderr).toBe(0)
  expect(stdout).toMatch(/ok +database[^]*admin/)

  const { masterKey, operatorKey, apiKey } = cloudflare.saved
  expect(modeOf(cloudflare.file)).toBe(0o600)
  for (const key of [masterKey, operatorKey, apiKey]) expect(stdout + stderr).not.toContain(key)
  expect(cloudflare.binding('MASTER_KEY')).toMatchObject({ type: 'secret_text', text: masterKey })
  expect(cloudflare.binding('PREVIEW_DOMAIN').text).toBe('example.net')
  expect(cloudflare).toMatchObject({
    buckets: ['catnap'],
    domains: [{ hostname: 'catnap.example.com', service: 'catnap' }],
    routes: [{ pattern: '*.example.net/*', script: 'catnap' }],
    records: [{ name: '*.example.net', proxied: true }],
  })
  const [{ results }] = await cloudflare.query('SELECT name FROM d1_migrations')
  expect(results.map(({ name }) => name)).toEqual(
    fs.globSync('*.sql', { cwd: path.join(ROOT, 'migrations') }).toSorted(),
  )
  expect(cloudflare.changes.join()).not.toContain('other')
})

test("it touches nothing that is another's", async () => {
  const cloudflare = await StandIn.start()
  process.env.CLOUDFLARE_API_BASE_URL = cloudflare.env.CLOUDFLARE_API_BASE_URL
  const worker = (...bindings) => new Map([['catnap', { bindings }]])
  const another = worker(
    { name: 'DEPLOYMENT_ID', type: 'plain_text', text: 'another' },
    { name: 'MASTER_KEY', type: 'secret_text' },
  )
  const refusals = [
    [{ workers: worker() }, /that catnap did not deploy/],
    [{ workers: another }, /deployed already.*--adopt/],
    [{ workers: another }, /another deployment than the one in/, { isKnown: true }],
    [{}, /no Worker "catnap" to adopt/, { adopt: true }],
    [{ databases: [{ name: 'catnap', uuid: '1' }] }, /has a D1 database/],
    [{ buckets: ['catnap'] }, /has a bucket/],
    [{ domains: [{ hostname: FLAGS.domain, service: 'shop' }] }, /belongs to the Worker "shop"/],
    [{ routes: [{ pattern: '*.example.net/*', script: 'shop' }] }, /belongs to the Worker "shop"/],
    [{ records: [{ name: FLAGS.domain, type: 'A' }] }, /has a DNS record/],
    [{ records: [{ name: '*.example.net', type: 'A', proxied: false }] }, /not proxied/],
    [{}, /Both domains are in example.com/, { previewDomain: 'previews.example.com' }],
    [{}, /in no zone/, { previewDomain: 'example.test' }],
    [{ refuses: /settings/ }, /API failed at GET .*settings: 400/],
    [{}, /403.*permissions/, { token: 'wrong' }],
  ]
  for (const [state, message, { token = cloudflare.env.CLOUDFLARE_API_TOKEN, ...given } = {}] of refusals) {
    const empty = {
      workers: new Map(),
      databases: [],
      buckets: [],
      domains: [],
      routes: [],
      records: [],
      refuses: null,
    }
    Object.assign(cloudflare, empty, state)
    const deployment = settle(null, { ...FLAGS, ...given })
    const claiming = survey(new Account(ACCOUNT, token), deployment).then((found) => claim(deployment, found, given))
    await expect(claiming).rejects.toThrow(message)
  }
  expect(cloudflare.changes).toEqual([])
})

test('remembered settings serve their own deployment alone', () => {
  const file = path.join(newFolder(), 'catnap.json')
  const known = settle(null, { ...FLAGS, var: { LEASE_SECONDS: '60', SWEEP_SECONDS: '5' } })
  saveDeployment(file, known)
  const again = settle(readDeployment(file, 'catnap'), { name: 'catnap', var: { SWEEP_SECONDS: '' } })
  expect(again).toEqual({ ...known, vars: { LEASE_SECONDS: '60' } })
  expect(() => readDeployment(file, 'staging')).toThrow(/of the deployment "catnap", not "staging"/)
  expect(() => settle(known, { ...FLAGS, account: 'f'.repeat(32) })).toThrow(/is in the account/)
  expect(() => settle(known, { ...FLAGS, domain: 'staging.example.com' })).toThrow(/--change-domains/)
  expect(() => settle(null, { ...FLAGS, previewDomain: 'example.com' })).toThrow(/a domain apart/)
  fs.writeFileSync(file, `{"masterKey": ${known.masterKey}`)
  expect(() => readDeployment(file, 'catnap')).toThrow(/^\S+ is damaged or from a newer catnap/)
})

test('only the variables of wrangler.toml can be set, and to what they can hold', async () => {
  const template = await readTemplate()
  const setting = (vars) => () => requireKnownVariables(template, { vars })
  expect(setting({ LEASE_SECONDS: '60' })).not.toThrow()
  expect(setting({ LEASE_SECONDS: 'a minute' })).toThrow(/must be a number/)
  for (const name of ['MASTER_KEY', 'PREVIEW_DOMAIN', 'DEPLOYMENT_ID', 'FAULT_URL'])
    expect(setting({ [name]: '1' })).toThrow(/cannot set/)
})

test('a name is one plain step of a path or is refused, and a value is taken as it is', async () => {
  await fc.assert(
    fc.asyncProperty(fc.oneof(fc.string(), fc.stringMatching(/^[a-z./-]{0,8}$/)), async (text) => {
      const name = await Promise.try(parseName, text).catch(() => 'refused')
      expect([encodeURIComponent(name), /^[.-]/.test(name)]).toEqual([name, false])
      expect(addVar(`NAME=${text}`)).toEqual({ NAME: text })
    }),
  )
})
