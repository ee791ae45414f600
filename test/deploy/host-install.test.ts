// `catnap host install --root`. test/e2e/operations.test.ts runs what it installs.
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { packagesFor } from '../../cli/host-install/dependencies.ts'
import { Target, UNITS } from '../../cli/host-install/layout.ts'
import { findCloudflared, mergeSettings, readToken, toConfig } from '../../cli/host-install/settings.ts'
import { hostdUnit, quotePath } from '../../cli/host-install/units.ts'
import { newFolder } from '../folders.ts'
import { blockWith } from '../manual/blocks.ts'
import { catnap, modeOf, runExample } from './cli.ts'
import { Machine } from './systemd.ts'

const FLAGS = { name: 'rack-1', workerUrl: 'https://catnap.example.com', url: 'https://rack-1.example.com' }
const ARGS = ['--name', FLAGS.name, '--worker-url', FLAGS.workerUrl, '--url', FLAGS.url]
const TOKENS = { CATNAP_JOIN_TOKEN: `catnap_join_${'j'.repeat(40)}`, TUNNEL_TOKEN: `ey${'T'.repeat(100)}==` }

function write(file, content = '', mode = 0o755) {
  fs.mkdirSync(path.dirname(file), { recursive: true })
  fs.writeFileSync(file, content, { mode })
}

/** With as much of a system as systemd needs to judge units by. */
function newRoot() {
  const root = newFolder()
  write(path.join(root, 'bin/sleep'))
  for (const name of ['sysinit', 'basic', 'multi-user'])
    write(path.join(root, `usr/lib/systemd/system/${name}.target`), '[Unit]\n', 0o644)
  return root
}

function verify(root, units, env = {}) {
  const files = units.map((unit) => path.join(root, 'etc/systemd/system', unit))
  const options = { encoding: 'utf8', env: { ...process.env, ...env }, maxBuffer: 1 << 26 }
  const { status, stdout, stderr } = spawnSync(
    'systemd-analyze',
    ['verify', `--root=${root}`, '--man=no', ...files],
    options,
  )
  return { status, output: stdout + stderr }
}

test('the units pass systemd-analyze verify, tokens are in private files alone, and uninstall undoes it', async () => {
  const root = newRoot()
  const [cloudflared, folder] = ['/opt/cloud flare/100%n;/cloudflared', '/srv/a b/%h']
  write(path.join(root, cloudflared))
  const host = (...args) => catnap(['host', ...args, '--root', root], { env: TOKENS })
  const installed = await host('install', ...ARGS, '--no-check', '--cloudflared', cloudflared, '--folder', folder)
  expect(installed, installed.stderr).toMatchObject({ status: 0, stdout: expect.stringContaining('not started') })
  expect(verify(root, Object.values(UNITS))).toEqual({ status: 0, output: '' })
  expect(fs.readdirSync(path.join(root, 'etc/systemd/system/multi-user.target.wants'))).toEqual([
    UNITS.hostd,
    UNITS.tunnel,
  ])

  const holders = (token) => spawnSync('grep', ['-rlF', token, 'etc'], { cwd: root, encoding: 'utf8' }).stdout.trim()
  const files = Object.values(TOKENS).map(holders)
  expect(files).toEqual(['etc/catnap/join.env', 'etc/catnap/tunnel.env'])
  expect(files.map((file) => modeOf(path.join(root, file)))).toEqual([0o600, 0o600])
  // So each start refuses to emulate.
  expect(JSON.parse(fs.readFileSync(path.join(root, 'etc/catnap/host.json'), 'utf8')).accelerator).toBe('kvm')
  const guest = fs.readFileSync(path.join(root, 'var/lib/catnap/current/guest.json'), 'utf8')
  expect(guest.match(/(?<=")\/[^"]+/g).filter((file) => !fs.existsSync(path.join(root, file)))).toEqual([])

  write(path.join(root, folder, 'sandboxes', `sb${'a'.repeat(20)}`, 'snapshot.json'))
  expect(await host('uninstall')).toMatchObject({ status: 1, stderr: expect.stringContaining('host drain') })
  expect(await host('uninstall', '--force')).toMatchObject({ status: 0 })
  expect(fs.globSync(['etc/**/*catnap*.*', 'etc/catnap/*', 'var/lib/catnap/*'], { cwd: root })).toEqual([])
  expect(fs.readdirSync(path.join(root, folder))).toEqual(['sandboxes'])
}, 300_000)

test("the manual's example refuses a machine without KVM, and writes nothing", async () => {
  const machine = await Machine.start()
  write(machine.at('join.token'), TOKENS.CATNAP_JOIN_TOKEN)
  write(machine.at('tunnel.token'), TOKENS.TUNNEL_TOKEN)
  const { wrapper, env } = machine.inside
  const options = { wrapper: [...wrapper, 'bwrap', '--dev-bind', '/', '/', '--dev', '/dev'], env, cwd: machine.root }
  const { status, stderr } = await runExample(blockWith('docs/deployment.md', 'host install'), options)
  expect([status, stderr]).toEqual([1, expect.stringMatching(/\/dev\/kvm cannot be opened.*--allow-emulation/)])
  expect(fs.globSync('{etc,var/lib}/*', { cwd: machine.root })).toEqual([])
}, 300_000)

test('systemd reads any path that is let through as that path', async () => {
  const unit = fc.constantFrom('a', ' ', '%', 'n', ';', '#', 'é', '=', '"', '\\', '\n', '$', '-', '@', '{')
  const paths = (await fc.sample(fc.string({ unit, minLength: 1, maxLength: 5 }), 100)).map(
    (text, index) => `/${index}${text}z`,
  )
  const [refused, allowed] = [true, false].map((is) => paths.filter((file) => /["\\\n$]/.test(file) === is))
  for (const file of refused) expect(() => quotePath(file)).toThrow(/cannot stand in a systemd unit/)
  const root = newRoot()
  const units = allowed.map((file, index) => {
    write(path.join(root, file))
    write(path.join(root, `etc/systemd/system/${index}.service`), `[Service]\nExecStart=${quotePath(file)}\n`, 0o644)
    return `${index}.service`
  })
  // It looks for each program.
  expect(verify(root, units)).toEqual({ status: 0, output: '' })
  fs.rmSync(path.join(root, allowed[0]))
  expect(verify(root, units).output).toContain('is not executable')
  expect(() => hostdUnit('/srv\nExecStartPre=/bin/false')).toThrow(/cannot stand/)
})

test('settings that cannot work are refused with their cause', () => {
  const folder = newFolder()
  const file = (content) => (write(path.join(folder, 'given'), content), path.join(folder, 'given'))
  const settle = (flags, installed = null) => toConfig(mergeSettings(installed, { ...FLAGS, ...flags }))
  expect(() => settle({ url: undefined })).toThrow('Give --url.')
  expect(() => settle({ url: 'https://203.0.113.7' })).toThrow(/cannot call an IP address/)
  expect(() => settle({ url: 'http://rack-1.example.com' })).toThrow(/must start with https/)
  expect(() => settle({ port: 9470 })).toThrow(/must differ/)
  expect(() => settle({ options: file('{"accelerator": "tcg"}') })).toThrow(/--allow-emulation/)
  expect(() => settle({ options: file('{"memroyMiB": 1}') })).toThrow(/unknown option "memroyMiB"/)
  expect(() => settle({ options: file(' '.repeat(2 << 20)) })).toThrow(/more than 1048576 bytes/)
  const installed = mergeSettings(null, { ...FLAGS, allowEmulation: true, options: file('\uFEFF{"memoryMiB": 4096}') })
  expect(toConfig(mergeSettings(installed, {}))).toMatchObject({ ...FLAGS, memoryMiB: 4096, accelerator: 'kvm' })
  expect(() => settle({ folder: '/srv/other' }, installed)).toThrow(/drain it/)
  expect(readToken(file(`${TOKENS.TUNNEL_TOKEN}\r\n`), 'UNSET')).toBe(TOKENS.TUNNEL_TOKEN)
  expect(() => readToken(file(`${TOKENS.TUNNEL_TOKEN}\nLD_PRELOAD=x`), 'UNSET')).toThrow(/the token and nothing else/)
  expect(() => findCloudflared(new Target(folder))).toThrow(/catnap does not install it/)
})

test('a release gets the packages that its code needs, each version where its dependent finds it', () => {
  const root = fs.realpathSync(newFolder())
  const add = (folder, manifest = {}) => write(path.join(root, folder, 'package.json'), JSON.stringify(manifest))
  add('node_modules/a', { dependencies: { '@s/b': '2' }, optionalDependencies: { absent: '1' } })
  add('node_modules/a/node_modules/@s/b')
  add('node_modules/@s/b', { dependencies: { a: '1' } })
  add('node_modules/unused')
  write(
    path.join(root, 'main.ts'),
    "import fs from 'node:fs'\nimport {\n  x,\n} from 'a/sub'\nimport '@s/b'\nimport './c.ts'\n",
  )
  const places = ['node_modules/a', 'node_modules/@s/b', 'node_modules/a/node_modules/@s/b']
  expect([...packagesFor(root, [path.join(root, 'main.ts')])]).toEqual(
    places.map((each) => [each, path.join(root, each)]),
  )
})
