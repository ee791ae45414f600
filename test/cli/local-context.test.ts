import { buffer } from 'node:stream/consumers'
import { execFileSync } from 'node:child_process'
import { expect, test } from 'vitest'
import { describeFolder } from '../../cli/templates/local-context.ts'
import { newFolder, writeFiles } from '../folders.ts'

const folderOf = (files) => writeFiles(newFolder(), files)

async function uploaded(folder, options = {}) {
  const input = await buffer(describeFolder(folder, options).settings.context.archive)
  const names = execFileSync('tar', ['-tz'], { input, encoding: 'utf8' }).trim().split('\n')
  return names
    .filter((name) => !name.endsWith('/'))
    .map((name) => name.slice(2))
    .toSorted()
}

const FILES = {
  Dockerfile: 'FROM a',
  '.env': '',
  'src/.env': '',
  'src/a.log': '',
  'build/out': '',
  'build/deep/keep.md': '',
}

test('what .dockerignore names is not uploaded, however the file was saved', async () => {
  const rules = '.env\n# a comment\n**/*.log\n/build\n!build/**/*.md\n'
  for (const saved of [rules, `\uFEFF${rules.replaceAll('\n', '\r\n')}`, Buffer.from(`\uFEFF${rules}`, 'utf16le')])
    expect(await uploaded(folderOf({ ...FILES, '.dockerignore': saved }))).toEqual([
      '.dockerignore',
      'Dockerfile',
      'build/deep/keep.md',
      'src/.env',
    ])
  const own = folderOf({ ...FILES, '.dockerignore': '*', 'Dockerfile.dockerignore': 'build\nsrc\nDockerfile*' })
  expect(await uploaded(own)).toEqual(['.env'])
})

test('the definition is the one asked for, or else the first that is there', () => {
  const folder = folderOf({ 'docker-compose.yml': '', '.devcontainer/devcontainer.json': '' })
  expect(describeFolder(folder, {}).settings.devcontainer).toEqual({ path: '.devcontainer/devcontainer.json' })
  expect(describeFolder(folder, { compose: true }).settings.compose).toEqual({ path: 'docker-compose.yml' })
  expect(() => describeFolder(folder, { dockerfile: true })).toThrow(/no .*Dockerfile, no .*Containerfile/)
})
