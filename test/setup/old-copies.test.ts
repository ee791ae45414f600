import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { removeOldCopies, USE_STAMP } from '../../setup/old-copies.ts'

test('a copy is kept while it is recent, or a process or a unit names it', async () => {
  using scratch = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-copies-'))
  const parent = path.join(scratch.path, 'packages')
  const copy = (name, unusedDays) => {
    const stamp = path.join(parent, name, USE_STAMP)
    const time = new Date(Date.now() - unusedDays * 86_400_000)
    fs.mkdirSync(path.dirname(stamp), { recursive: true })
    fs.writeFileSync(stamp, '')
    fs.utimesSync(stamp, time, time)
    return path.join(parent, name, 'hostd/main.ts')
  }
  copy('copy-recent', 6)
  copy('copy-forgotten', 8)
  fs.mkdirSync(path.join(parent, 'partial-killed'))
  fs.writeFileSync(path.join(scratch.path, 'hostd.service'), `ExecStart=node ${copy('copy-in-a-unit', 90)}\n`)
  const child = spawn('cat', ['-', copy('copy-running', 90)])
  onTestFinished(() => void child.kill())
  await once(child, 'spawn')

  removeOldCopies(parent, scratch.path)
  expect(fs.readdirSync(parent)).toEqual(['copy-in-a-unit', 'copy-recent', 'copy-running'])
})
