// What holds the repository together.
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { expect, test } from 'vitest'
import { ERRORS } from '../protocol/errors.ts'

const root = path.resolve(import.meta.dirname, '..')
const read = (name) => fs.readFileSync(path.join(root, name), 'utf8')

test('the linter refuses an import across a boundary, and only that', () => {
  using copy = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-lint-'))
  fs.writeFileSync(path.join(copy.path, '.oxlintrc.json'), read('.oxlintrc.json'))
  const forbidden = [
    ['protocol', '../sdk/index.ts'],
    ['worker', '../hostd/log.ts'],
    ['hostd', '../worker/env.ts'],
    ['sdk', 'node:fs'],
    ['cli', '../hostd/log.ts'],
    ['cli', '../sdk/transport.ts'],
    ['dashboard', '../sdk/transport.ts'],
    ['dashboard', '../protocol/ids.ts'],
  ]
  const files = [...forbidden, ['worker', '../protocol/ids.ts'], ['cli', '../sdk/index.ts']].map(
    ([folder, source], index) => {
      fs.mkdirSync(path.join(copy.path, folder), { recursive: true })
      fs.writeFileSync(path.join(copy.path, folder, `${index}.ts`), `import { it } from '${source}'\nit()\n`)
      return `${folder}/${index}.ts`
    },
  )
  const { stdout } = spawnSync(path.join(root, 'node_modules/.bin/oxlint'), ['--format=json'], {
    cwd: copy.path,
    encoding: 'utf8',
  })
  const refused = JSON.parse(stdout).diagnostics.filter(({ code }) => code.includes('no-restricted-imports'))
  expect(new Set(refused.map(({ filename }) => filename))).toEqual(new Set(files.slice(0, forbidden.length)))
})

test('the migrations are those of the tables', () => {
  using copy = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-migrations-'))
  fs.cpSync(path.join(root, 'migrations'), path.join(copy.path, 'migrations'), { recursive: true })
  const options = [
    'generate',
    '--dialect=sqlite',
    `--schema=${path.join(root, 'worker/database/tables.ts')}`,
    '--out=migrations',
  ]
  expect(
    spawnSync(path.join(root, 'node_modules/.bin/drizzle-kit'), options, { cwd: copy.path, encoding: 'utf8' }).stdout,
  ).toMatch(/No schema changes/)
})

test('the manual has every error code with its status', () => {
  for (const [code, { status }] of Object.entries(ERRORS))
    expect(read('docs/api.md')).toMatch(new RegExp(`\\| ${status} +\\| \`${code}\``))
})

test('each guarantee has a test that names it, in every file that the manual says', () => {
  const rows = [...read('docs/guarantees.md').matchAll(/^## (\d+)\. ([^]*?)(?=^## |$(?![^]))/gm)]
  expect(rows).toHaveLength(10)
  for (const [, number, text] of rows) {
    const files = text.match(/test\/[\w/.-]+\.test\.ts/g)
    expect(files.filter((file) => !read(file).includes(`invariant ${number}:`))).toEqual([])
  }
})
