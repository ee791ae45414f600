// What hostd makes ahead of a call, and how it keeps saves small. None of it may show in a sandbox.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { expect, test } from 'vitest'
import { expectRightClock, LONG, readProc, sh, startKeeper, usePlatform } from './platform.ts'

const platform = usePlatform()
const HELD_MIB = 64

const pidOf = (sandbox) => Number(fs.readFileSync(path.join(platform.folderOf(sandbox), 'vmm.pid'), 'utf8'))
const folds = () => fs.globSync('fold-*', { cwd: platform.hostPath('folds') })
const logged = (message) => platform.logs().filter(({ msg }) => msg === message)
const mappedFold = (sandbox) => /fold-\w+/.exec(readProc(pidOf(sandbox), 'maps'))?.[0]

async function foldedSandbox(heldMiB = HELD_MIB, size = {}) {
  const sandbox = await platform.sandbox(size)
  const keeper = await startKeeper(sandbox, heldMiB)
  const before = logged('folded memory').length
  await sandbox.standby({ tier: 'disk' })
  await expect.poll(() => logged('folded memory').length).toBeGreaterThan(before)
  return { sandbox, keeper }
}

test('a sandbox that is given a spare VM has its own identity, clock and randomness, and no trace of the rehearsal', async () => {
  const look = 'hostname; cat /etc/machine-id; head -c 16 /dev/urandom | base64'
  const seen = (await sh(await platform.sandbox(), look)).split('\n')
  for (let count = 1; count <= 2; count++) {
    await expect.poll(() => logged('made a spare VM').length).toBeGreaterThanOrEqual(count)
    const sandbox = await platform.sandbox()
    expect(pidOf(sandbox)).toBe(logged('made a spare VM').at(count - 1).vmm)
    expect(await Array.fromAsync(sandbox.processes.list())).toEqual([])
    await expectRightClock(sandbox)
    seen.push(...(await sh(sandbox, look)).split('\n'))
    expect(seen).toContain(sandbox.id)
    await sh(sandbox, 'echo kept >notes')
    await sandbox.standby({ tier: 'disk' })
    expect(await sh(sandbox, 'cat notes')).toBe('kept')
  }
  expect(new Set(seen).size).toBe(9)
})

test("a project is never given another's spare VM", async () => {
  const count = logged('made a spare VM').length
  await platform.sandbox()
  await expect.poll(() => logged('made a spare VM').length).toBeGreaterThan(count)
  const spares = logged('made a spare VM').map(({ vmm }) => vmm)
  await using other = await (await platform.project()).catnap.sandboxes.create({ memoryMiB: 256, diskMiB: 1024 })
  expect(spares).not.toContain(pidOf(other))
})

test('held memory is mapped from a fold, which goes with its sandbox, and is not used once it has been changed', async () => {
  const { sandbox, keeper } = await foldedSandbox()
  await keeper()
  const fold = mappedFold(sandbox)
  expect(folds()).toEqual([fold])
  expect(Number(/RssAnon:\s+(\d+)/.exec(readProc(pidOf(sandbox), 'status'))[1]) / 1024).toBeLessThan(HELD_MIB)

  await sandbox.standby({ tier: 'disk' })
  fs.writeFileSync(platform.hostPath('folds', fold), Buffer.alloc(200 << 20, 1), { flag: 'r+' })
  await keeper()
  expect(mappedFold(sandbox)).not.toBe(fold)
  await sandbox.standby({ tier: 'disk' })
  await keeper()
  await sandbox.delete()
  await expect.poll(folds).toEqual([])
})

test('forks share one fold, and outlive the parent that it was made for', LONG, async () => {
  const { sandbox, keeper } = await foldedSandbox(3 * HELD_MIB, { memoryMiB: 512 })
  const copies = platform.owning(await sandbox.fork({ count: 3 }))
  expect(copies.map(mappedFold)).toEqual([folds()[0], folds()[0], folds()[0]])
  await sandbox.delete()
  expect(folds()).toEqual([mappedFold(copies[0])])
  for (const copy of copies) {
    await copy.standby({ tier: 'disk' })
    await keeper.in(copy)()
  }
})

/** Rewrites its memory by its own stores and by reads from disk, which QEMU's threads write, and checks all of it. */
const CHURN = `
import mmap, os
held = mmap.mmap(-1, 32 << 20)
with open('/var/tmp/pages', 'wb') as file:
    file.write(b''.join(bytes([value]) * 4096 for value in range(256)))
    os.fsync(file.fileno())
disk = os.open('/var/tmp/pages', os.O_RDONLY | os.O_DIRECT)
expected, step = bytearray(8192), 0
open('started', 'w').close()
while not os.path.exists('stop'):
    step += 1
    page, value = step * 7919 % 8192, step % 256
    view = memoryview(held)[page * 4096:][:4096]
    if step % 2: os.preadv(disk, [view], value * 4096)
    else: view[:] = bytes([value]) * 4096
    expected[page] = value
wrong = sum(held[page * 4096:page * 4096 + 4096] != bytes([value]) * 4096 for page, value in enumerate(expected))
print(wrong, step > 0)`

test(
  'checkpoints of a guest that writes all the while miss no page, also across a restart of hostd',
  LONG,
  async () => {
    const sandbox = await platform.sandbox()
    await sandbox.files.write('churn.py', CHURN)
    await sh(sandbox, 'python3 churn.py >verdict 2>&1 & until [ -e started ]; do sleep 0.2; done')
    const checkpoints = []
    for (let count = 0; count < 20; count++) {
      checkpoints.push((await sandbox.checkpoint()).id)
      if (count === 10) await platform.killHostd()
    }
    const [major, minor] = os.release().split('.').map(Number)
    const isTracked = major > 6 || (major === 6 && minor >= 7)
    expect(new Set(logged('checkpointed').map(({ whyUntracked }) => whyUntracked === null))).toEqual(
      new Set([isTracked]),
    )
    for (const id of [checkpoints[5], checkpoints[12], checkpoints[19]]) {
      await sandbox.rollback(id)
      expect(await sh(sandbox, 'touch stop; until [ -s verdict ]; do sleep 0.2; done; cat verdict')).toBe('0 True')
    }
  },
)
