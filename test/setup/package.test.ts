import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { afterAll, beforeAll, expect, test } from 'vitest'
import manifest from '../../package.json' with { type: 'json' }
import { ROOT } from '../folders.ts'
import { compileAgainstSdk, pack, run } from '../packing.ts'

const LEFT_OUT = /^(\.|test\/|bench\/|package-lock\.json$|vitest\.config\.ts$)|_test\.go$/

const project = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'catnap-package-')))
const installed = path.join(project, 'node_modules', manifest.name)
let packed

beforeAll(() => {
  packed = pack(project)
  fs.mkdirSync(installed, { recursive: true })
  run(installed, ['tar', '--extract', '--strip-components=1', '--file', packed.tarball])
  for (const name of Object.keys(manifest.dependencies))
    fs.symlinkSync(path.join(ROOT, 'node_modules', name), path.join(project, 'node_modules', name))
}, 120_000)
afterAll(() => fs.rmSync(project, { recursive: true }))

test('the package has every source of the product, with its programs executable, and the lock file', () => {
  const describe = (root) => (name) => [name, Boolean(fs.statSync(path.join(root, name)).mode & 0o100)]
  const names = packed.files.map((file) => file.path).filter((name) => !name.startsWith('dist/'))
  expect(Object.fromEntries(names.map(describe(installed)))).toEqual(
    Object.fromEntries(packed.sources.filter((name) => !LEFT_OUT.test(name)).map(describe(ROOT))),
  )
  expect(run(installed, ['cmp', 'dist/package-lock.json', path.join(ROOT, 'package-lock.json')])).toBe('')
})

test("the SDK has its types with only the package's dependencies", () => {
  expect(Object.keys(manifest.dependencies)).toEqual(['zod'])
  expect(compileAgainstSdk(project)).toBe('')
})

test('importing the SDK loads no server code, and no other package', () => {
  const script = `
    import { registerHooks } from 'node:module'
    registerHooks({ load: (url, context, next) => (console.log(url), next(url, context)) })
    const { Catnap } = await import('${manifest.name}')
    new Catnap({ url: 'http://127.0.0.1', apiKey: 'key' })`
  const loaded = run(project, [process.execPath, '--input-type=module', '--eval', script]).trim().split('\n')
  const folders = loaded.map((url) => url.replace(/.*\/catnap-sandbox\/(dist\/\w+)\/.*/, '$1'))
  expect(new Set(folders)).toEqual(new Set(['dist/sdk', 'dist/protocol']))
})

test('the installed command gives its version with no set-up, and refuses a cache that it cannot run from', () => {
  const env = { ...process.env, CATNAP_CACHE: 'node_modules/.cache' }
  const catnap = (word) => run(project, [path.join(installed, 'bin/catnap'), word], env)
  expect(catnap('--version')).toBe(`${manifest.version}\n`)
  expect(fs.existsSync(path.join(project, env.CATNAP_CACHE))).toBe(false)
  expect(() => catnap('--help')).toThrow(/Set CATNAP_CACHE to a folder outside it/)
})
