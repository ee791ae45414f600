import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { removeOldCopies, USE_STAMP } from '../../setup/old-copies.ts'

test('a copy is kept while it is recent, or a process runs from it', async () => {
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
  const child = spawn('cat', ['-', copy('copy-running', 90)])
  onTestFinished(() => void child.kill())
  await once(child, 'spawn')

  removeOldCopies(parent)
  expect(fs.readdirSync(parent)).toEqual(['copy-recent', 'copy-running'])
})
