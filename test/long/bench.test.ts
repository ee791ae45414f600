import { execFile } from 'node:child_process'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { promisify } from 'node:util'
import { expect, test } from 'vitest'

const SMALLEST = '--rounds 1 --held 128 --saves 2 --sleepers 4 --burst 3 --hosts 3 --records 1000'.split(' ')

test('the benchmark reports each measure, and a figure for each target', async () => {
  using folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-plot-'))
  const plot = path.join(folder.path, 'wakes.svg')
  const args = ['bench/main.ts', ...SMALLEST, '--accelerator', 'tcg', '--plot', plot, '--json']
  const { measures, targets, figures } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout)
  expect(measures.filter(({ p50Ms, p99Ms }) => p50Ms > 0 && p99Ms > 0).map(({ name }) => name)).toEqual(
    expect.arrayContaining([
      'floor: cold boot with exec',
      'floor: disk wake with exec',
      'frozen wake with a file read',
      'disk wake with exec, much held',
      '3 disk wakes at once',
      'list of 100, among 4 asleep',
      'rollback',
      'keystroke echo',
      '1,000 small files in, as a folder',
      'create and first request, from a template',
      'later cell',
      '100 programs, in a run',
      'login shell, E2B',
      'command, MCP',
      'fleet: lease renewal',
    ]),
  )
  expect(targets.length).toBeGreaterThan(20)
  // JSON has null for a ratio to something that was never measured.
  expect(targets.filter(({ value }) => value === null)).toEqual([])
  expect(Object.values(figures)).not.toContain(null)
  expect(fs.readFileSync(plot, 'utf8')).toMatch(/^<svg(?![^]*NaN)[^]*fork with exec/)
})
