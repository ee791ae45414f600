import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { expect, test } from 'vitest'
import { cliEnvironment, runProgram } from './clients.ts'
import { CATNAP, LONG, usePlatform } from './platform.ts'

const platform = usePlatform()
const root = path.resolve(import.meta.dirname, '../..')
const SIZE = ['--memory', '256mb', '--disk', '1 GiB']

function run(program, args, { input, env } = {}) {
  return runProgram(program, args, { input, cwd: root, env: { ...cliEnvironment(platform), ...env } })
}

const catnap = (args, options) => run(CATNAP, args, options)

async function json(...args) {
  const { stdout, stderr, status } = await catnap([...args, '--json'])
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' })
  return JSON.parse(stdout)
}

test('a sandbox is created, used, listed, changed and deleted', LONG, async () => {
  const id = (
    await catnap(['sandbox', 'create', '--name', 'cli', ...SIZE, '-e', 'A=x=y', '-l', 'team=\x1b[2Jred'])
  ).stdout.trim()
  expect(await json('sandbox', 'get', 'cli')).toMatchObject({ id, memoryMiB: 256, diskMiB: 1024, env: ['A'] })
  expect(await json('sandbox', 'create', '--name', 'cli', '--reuse')).toMatchObject({ id })
  expect(await json('sandbox', 'update', id, '--ttl-seconds', '9000', '--on-timeout', 'pause')).toMatchObject({
    timeout: { seconds: 9000, action: 'pause', autoResume: false },
  })
  expect(await json('sandbox', 'update', id, '--ttl-seconds', 'never')).toMatchObject({
    timeout: null,
    timeoutAt: null,
  })
  expect((await catnap(['sandbox', 'get', id])).stdout).not.toContain('\x1b')
  expect((await catnap(['sandbox', 'list'])).stdout).toMatch(new RegExp(`^ID +NAME +STATE.*\n${id} +cli +running`))

  expect(await catnap(['sandbox', 'exec', 'cli', '--', 'echo $A; echo oops >&2; exit 7'])).toMatchObject({
    status: 7,
    stdout: 'x=y\n',
    stderr: 'oops\n',
  })
  expect((await catnap(['sandbox', 'exec', 'cli', '--', 'echo', '$A', '--json'])).stdout).toBe('$A --json\n')
  expect((await catnap(['sandbox', 'exec', '-i', 'cli', '--', 'wc', '-l'], { input: 'a\nb\n' })).stdout).toBe('2\n')
  expect((await catnap(['sandbox', 'exec', 'cli', '--timeout', '0.5', '--', 'sleep 99'])).status).toBe(124)
  expect(await json('sandbox', 'exec', 'cli', 'pwd')).toMatchObject({ exitCode: 0, stdout: '/home/user\n' })

  const content = randomBytes(300_000)
  fs.writeFileSync(path.join(platform.scratch, 'local'), content)
  await json('sandbox', 'files', 'write', 'cli', 'in/one', path.join(platform.scratch, 'local'))
  await catnap(['sandbox', 'files', 'write', 'cli', 'in/two'], { input: content })
  for (const name of ['one', 'two'])
    expect((await catnap(['sandbox', 'files', 'read', 'cli', `in/${name}`])).bytes.equals(content)).toBe(true)
  await json('sandbox', 'files', 'rm', 'cli', 'in/one')
  expect(await json('sandbox', 'files', 'list', 'cli', 'in')).toMatchObject({ items: [{ name: 'two' }] })

  expect(
    await json('sandbox', 'update', 'cli', '--unset-env', 'A', '-l', 'team=blue', '--sudo', 'false'),
  ).toMatchObject({ env: [], sudo: false })
  expect((await catnap(['sandbox', 'standby', 'cli', '--tier', 'disk'])).stdout).toBe('standby (disk)\n')
  expect((await json('sandbox', 'usage', 'cli')).runningMs).toBeGreaterThan(0)
  expect(await json('sandbox', 'wake', 'cli')).toMatchObject({ state: 'running' })
  expect((await catnap(['sandbox', 'rm', 'cli', 'misspelt'])).status).toBe(1)
  expect(await json('sandbox', 'list', '-l', 'team=blue')).toMatchObject({ items: [{ id }] })
  expect(await json('sandbox', 'rm', 'cli')).toEqual({ deleted: 1 })
  expect(await json('usage')).toMatchObject({ items: [{ sandboxId: id }] })
  expect((await catnap(['usage', '--by', 'day', '--csv'])).stdout).toMatch(/^"key",.*\r\n"\d{4}-/)
})

test('keys, projects and hosts are managed', async () => {
  const project = await json('project', 'create', 'second', '--max-sandboxes', '5')
  expect(await json('project', 'update', project.id, '--name', 'renamed')).toMatchObject({
    name: 'renamed',
    maxSandboxes: 5,
  })
  expect((await json('project', 'list')).items.map(({ name }) => name)).toEqual(['renamed', 'default'])
  const key = await json('key', 'create', '--role', 'viewer')
  const env = { CATNAP_URL: `${platform.url}/`, CATNAP_API_KEY: key.apiKey, CATNAP_HOME: '/nowhere' }
  expect((await catnap(['sandbox', 'list'], { env })).status).toBe(0)
  await json('key', 'revoke', key.id)
  expect(await catnap(['sandbox', 'list'], { env })).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/revoked/),
  })
  expect((await json('host', 'add', 'rack-1')).joinToken).toMatch(/^catnap_join_/)
  expect((await json('host', 'list')).items).toMatchObject([
    { state: 'joining' },
    { name: 'local-1', state: 'ready', accelerator: 'tcg' },
  ])
})

test('an error is one line, or JSON, on stderr', async () => {
  expect(await catnap(['sandbox', 'create', '--memory', 'lots'])).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringMatching(/^catnap: .*512mb.*\n$/),
  })
  const { status, stderr } = await catnap(['sandbox', 'exec', 'missing', '--json', '--', 'true'])
  expect([status, JSON.parse(stderr).error.code]).toEqual([125, 'not_found'])
  expect((await catnap(['sandbox', 'list'], { env: { CATNAP_HOME: '/nowhere' } })).stderr).toMatch(
    /catnap up.*CATNAP_URL/,
  )
})

test('the doctor boots a guest, and says that emulation is no security boundary', LONG, async () => {
  const { ok, checks } = await json('doctor', '--accelerator', 'tcg')
  expect(ok).toBe(true)
  expect(checks).toContainEqual({
    name: 'accelerator',
    status: 'warning',
    detail: expect.stringMatching(/security boundary/),
  })
  expect(checks.filter(({ name }) => name === 'guest' || name === 'api').map(({ status }) => status)).toEqual([
    'ok',
    'ok',
  ])
})

test(
  'the accelerator is found by a probe, and KVM that was asked for is never replaced by emulation',
  LONG,
  async () => {
    const detailOf = (checks, name) => checks.find((check) => check.name === name).detail
    const { ok, checks } = await json('doctor')
    expect(ok).toBe(true)
    expect(detailOf(checks, 'accelerator')).toMatch(/^kvm$|^tcg: .*No KVM because: ./)

    const withoutKvm = (...flags) =>
      run('bwrap', ['--dev-bind', '/', '/', '--dev', '/dev', CATNAP, 'doctor', '--json', ...flags])
    expect(detailOf(JSON.parse((await withoutKvm()).stdout).checks, 'accelerator')).toMatch(
      /^tcg: .*kvm cannot be opened/,
    )
    const refused = await withoutKvm('--accelerator', 'kvm')
    expect([refused.status, detailOf(JSON.parse(refused.stdout).checks, 'host')]).toEqual([
      1,
      expect.stringMatching(/KVM was asked for/),
    ])
  },
)

test("the README's example runs as it is written", async () => {
  const [, example] = /```js\n(.*?)```/s.exec(fs.readFileSync(path.join(root, 'README.md'), 'utf8'))
  expect(await run(process.execPath, ['--input-type=module', '--eval', example])).toMatchObject({
    status: 0,
    stdout: '42\n\n',
  })
})

test('the demo shows one process and value through both tiers, and ends with its cost', LONG, async () => {
  const { status, stdout, stderr } = await catnap(['demo', '--accelerator', 'tcg'])
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' })
  const sightings = stdout.match(/process \d+ holds [0-9a-f]{32}/g)
  expect(sightings).toEqual([sightings[0], sightings[0], sightings[0]])
  expect(stdout).toMatch(
    /15 14 .* 2 1 [^]*woke from frozen in [\d.]+ ms.*tcg[^]*no QEMU process[^]*woke from disk in [\d.]+ ms/,
  )
  expect(stdout).toMatch(
    /had cost (\$[\d.]+) before, and \1 after[^]*Cost +\$0\.0*[1-9][^]*Always on +\$0\.0*[1-9].*\n$/,
  )
})
