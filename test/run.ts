// `npm test` and `npm run test:long`. Further arguments go to vitest, and then it runs alone.
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { findOrInstallGo, goEnvironment, installSystemPackages } from '../setup/toolchain.ts'

const root = path.resolve(import.meta.dirname, '..')
const cache = process.env.CATNAP_CACHE
const isLong = process.argv.includes('--long')
const filters = process.argv.slice(2).filter((argument) => argument !== '--long')
const PATH = [
  path.join(root, 'node_modules/.bin'),
  path.dirname(process.execPath),
  findOrInstallGo(cache),
  process.env.PATH,
  '/usr/sbin',
].join(':')
const env = { ...process.env, ...goEnvironment(cache), PATH }
const totals = { passed: 0, failed: 0 }

// Everything runs in a network namespace of its own, where only loopback exists. It also gets addresses that a guest
// can dial, from the ranges for documentation.
const isRoot = process.getuid() === 0
const ADDRESSES = ['203.0.113.7/32', '203.0.113.8/32', '2001:db8::7/128']
const PREPARE = ['ip link set lo up', ...ADDRESSES.map((address) => `ip address add ${address} dev lo`)]
const IN_NAMESPACE = [
  ...(isRoot ? [] : ['--map-current-user', '--keep-caps']),
  '--net',
  'sh',
  '-ec',
  [...PREPARE, `exec ${isRoot ? '' : 'setpriv --inh-caps=-all --ambient-caps=-all'} "$@"`].join('; '),
  'sh',
]

function run(command, { cwd = '.', capture = false } = {}) {
  console.log(`\n$ ${command.join(' ')}`)
  const stdio = ['ignore', capture ? 'pipe' : 'inherit', 'inherit']
  const options = { cwd: path.join(root, cwd), env, stdio, encoding: 'utf8', maxBuffer: 1 << 28 }
  const { status, stdout, error } = spawnSync('unshare', [...IN_NAMESPACE, ...command], options)
  if (error) console.error(error.message)
  return { ok: status === 0, stdout: stdout ?? '' }
}

function count(ok, passed = ok ? 1 : 0, failed = 0) {
  totals.passed += passed
  // A suite can also fail outside any of its tests.
  totals.failed += ok ? failed : Math.max(1, failed)
}

function checkGoFormat() {
  const { ok, stdout } = run(['gofmt', '-l', '.'], { cwd: 'guest', capture: true })
  process.stdout.write(stdout)
  count(ok && stdout === '')
}

function testGo() {
  const { ok, stdout } = run(['go', 'test', '-count=1', '-v', './...'], { cwd: 'guest', capture: true })
  const lines = stdout.split('\n')
  console.log(lines.filter((line) => !ok || line.startsWith('ok')).join('\n'))
  const tally = (verdict) => lines.filter((line) => line.startsWith(`--- ${verdict}`)).length
  count(ok, tally('PASS'), tally('FAIL') + tally('SKIP'))
}

function testTypeScript(projects, tags) {
  using folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-report-'))
  const report = path.join(folder.path, 'report.json')
  const reporters = ['--reporter=default', '--reporter=json', `--outputFile.json=${report}`]
  const { ok } = run([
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

installSystemPackages(['iproute2', 'git', ...(isLong && !process.env.CATNAP_CHROMIUM ? ['chromium'] : [])])
if (!isLong && filters.length === 0) {
  count(run(['oxlint', '--type-aware', '--deny-warnings']).ok)
  count(run(['prettier', '--check', '--log-level=warn', '.']).ok)
  for (const project of ['.', 'worker', 'sdk']) count(run(['tsc', '--noEmit', '--project', project]).ok)
  checkGoFormat()
  count(run(['go', 'vet', './...'], { cwd: 'guest' }).ok)
  testGo()
}
if (filters.length > 0) testTypeScript(isLong ? ['long'] : ['unit', 'e2e'])
else if (!isLong) testTypeScript(['unit', 'e2e'], '!long')
else {
  testTypeScript(['long'])
  testTypeScript(['e2e'], 'long')
}

console.log(`\n${totals.passed} passed, ${totals.failed} failed`)
process.exitCode = totals.failed === 0 ? 0 : 1
