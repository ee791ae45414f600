// `npm test`, `npm run test:long` and `npm run test:kvm`. Further arguments go to vitest, and then it runs alone.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import manifest from '../package.json' with { type: 'json' }
import { findOrInstallGo, goEnvironment, installSystemPackages } from '../setup/toolchain.ts'
import { wrapWorker } from './cloudflare/wrap.ts'
import { unpackPromtool } from './deploy/promtool.ts'

const root = path.resolve(import.meta.dirname, '..')
const cache = process.env.CATNAP_CACHE
const isLong = process.argv.includes('--long')
const isKvm = process.argv.includes('--kvm')
const filters = process.argv.slice(2).filter((argument) => argument !== '--long' && argument !== '--kvm')
const PATH = [
  path.join(root, 'node_modules/.bin'),
  path.dirname(process.execPath),
  findOrInstallGo(cache),
  process.env.PATH,
  '/usr/sbin',
].join(':')
using bases = fs.mkdtempDisposableSync(path.join(cache, 'test-bases-'))
const env = { ...process.env, ...goEnvironment(cache), PATH, CATNAP_TEST_BASES: bases.path }
const totals = { passed: 0, failed: 0 }

// Everything runs in a network namespace of its own, where only loopback exists. It also gets addresses that a guest
// can dial, from the ranges for documentation.
const isRoot = process.getuid() === 0
const ADDRESSES = ['203.0.113.7/32', '203.0.113.8/32', '2001:db8::7/128']
const PREPARE = ['ip link set lo up', ...ADDRESSES.map((address) => `ip address add ${address} dev lo`)]
// The manual's examples call servers on port 443.
if (!isRoot) PREPARE.push('echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start')
const IN_NAMESPACE = [
  ...(isRoot ? [] : ['--map-current-user', '--keep-caps']),
  '--net',
  'sh',
  '-ec',
  [...PREPARE, `exec ${isRoot ? '' : 'setpriv --inh-caps=-all --ambient-caps=-all'} "$@"`].join('; '),
  'sh',
]

/** One that `isAside` runs behind the tests, in the time that they leave, and prints all its output at its end. */
async function run(command, { cwd = '.', isAside = false, show = (text) => text } = {}) {
  const heading = `\n$ ${command.join(' ')}`
  if (!isAside) console.log(heading)
  const output = isAside ? 'pipe' : 'inherit'
  const options = { cwd: path.join(root, cwd), env, stdio: ['ignore', output, output] }
  const child = spawn('unshare', [...IN_NAMESPACE, ...(isAside ? ['nice'] : []), ...command], options)
  let text = ''
  for (const stream of [child.stdout, child.stderr]) stream?.setEncoding('utf8').on('data', (more) => (text += more))
  const [status] = await once(child, 'close')
  if (isAside) console.log(`${heading}\n${status === 0 ? show(text) : text}`)
  return { ok: status === 0, text }
}

function count(ok, passed = ok ? 1 : 0, failed = 0) {
  totals.passed += passed
  // A suite can also fail outside any of its tests.
  totals.failed += ok ? failed : Math.max(1, failed)
}

async function checkAside() {
  const check = async (command, cwd) => count((await run(command, { cwd, isAside: true })).ok)
  await check(['oxlint', '--type-aware', '--deny-warnings'])
  await check(['prettier', '--check', '--log-level=warn', '.'])
  for (const project of ['.', 'worker', 'sdk', 'dashboard']) await check(['tsc', '--noEmit', '--project', project])
  await check(['go', 'vet', './...'], 'guest')
  const unformatted = await run(['gofmt', '-l', '.'], { cwd: 'guest', isAside: true })
  count(unformatted.ok && unformatted.text === '')

  const show = (all) => all.match(/^ok.*/gm).join('\n')
  const { ok, text } = await run(['go', 'test', '-count=1', '-v', './...'], { cwd: 'guest', isAside: true, show })
  const tally = (verdict) => text.split('\n').filter((line) => line.startsWith(`--- ${verdict}`)).length
  count(ok, tally('PASS'), tally('FAIL') + tally('SKIP'))
}

async function testTypeScript(projects, tags) {
  using folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-report-'))
  const report = path.join(folder.path, 'report.json')
  const reporters = ['--reporter=default', '--reporter=json', `--outputFile.json=${report}`]
  const { ok } = await run([
    'vitest',
    'run',
    ...projects.map((name) => `--project=${name}`),
    ...reporters,
    ...(tags ? [`--tagsFilter=${tags}`] : []),
    '--hideSkippedTests',
    ...filters,
  ])
  const { numPassedTests = 0, numFailedTests = 0 } = fs.existsSync(report)
    ? JSON.parse(fs.readFileSync(report, 'utf8'))
    : {}
  count(ok, numPassedTests, numFailedTests)
}

/** test/long/install.test.ts installs offline. Set-up has cached all but what npm asks about a package's dependencies. */
function fillNpmCache() {
  using folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-npm-'))
  fs.writeFileSync(path.join(folder.path, 'package.json'), JSON.stringify({ dependencies: manifest.dependencies }))
  execFileSync('npm', ['install', '--prefer-offline', '--no-audit', '--loglevel=error'], { cwd: folder.path })
}

installSystemPackages([
  'iproute2',
  'git',
  'docker-registry',
  'busybox-static',
  'systemd',
  ...(isLong && !process.env.CATNAP_CHROMIUM ? ['chromium'] : []),
])
if (isLong) fillNpmCache()
env.PATH += `:${unpackPromtool(cache)}`
env.CATNAP_TEST_WORKER = await wrapWorker(path.join(root, 'dist/worker/index.js'), 'limited.js')
if (isKvm) {
  await testTypeScript(['kvm'])
} else if (filters.length > 0) await testTypeScript(isLong ? ['long'] : ['unit', 'e2e'])
else if (!isLong) await Promise.all([checkAside(), testTypeScript(['unit', 'e2e'], '!long')])
else {
  await testTypeScript(['long'])
  await testTypeScript(['e2e'], 'long')
}

console.log(`\n${totals.passed} passed, ${totals.failed} failed`)
process.exitCode = totals.failed === 0 ? 0 : 1
