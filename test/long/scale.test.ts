import { createHash, randomBytes } from 'node:crypto'
import { expect, test } from 'vitest'
import { expectRightClock, sh, startKeeper, usePlatform } from '../e2e/platform.ts'

// Overcommitted, so that the largest size fits on a small machine: a guest takes only the memory that it touches.
const platform = usePlatform(['--host-memory', '160g'])

test('3.5 GiB of a 4 GiB guest have the same checksum after a sleep to disk', async () => {
  const sandbox = await platform.sandbox({ memoryMiB: 4096 })
  const expectSameKeeper = await startKeeper(sandbox, 3584)
  await sandbox.standby({ tier: 'disk' })
  expect((await sandbox.usage()).storedBytes).toBeGreaterThan(3584 * 2 ** 20)
  await expectSameKeeper()
})

test.each([
  [{ vcpus: 64, memoryMiB: 1024 }, 'nproc', '64'],
  [{ memoryMiB: 131_072 }, "free -g | awk '/Mem/ {print ($2 > 120)}'", '1'],
])('the largest size, %o, boots, sleeps and wakes', async (size, cmd, expected) => {
  const sandbox = await platform.sandbox(size)
  await sh(sandbox, 'echo kept >/dev/shm/file')
  await sandbox.standby({ tier: 'disk' })
  expect(await sh(sandbox, `cat /dev/shm/file; ${cmd}`)).toBe(`kept\n${expected}`)
})

test('eighty saves of a guest that writes and deletes keep every file, in few layers', async () => {
  const sandbox = await platform.sandbox()
  const expectSameKeeper = await startKeeper(sandbox)
  await sh(sandbox, 'head -c 30M /dev/urandom >large; md5sum large >sum.large')
  for (let round = 0; round < 80; round++) {
    const name = `file${round % 7}`
    await sh(
      sandbox,
      `rm -f ${name}; head -c 200K /dev/${round % 3 ? 'urandom' : 'zero'} >${name}; md5sum ${name} >sum.${name}`,
    )
    await sandbox.standby({ tier: round % 4 === 0 ? 'disk' : 'frozen' })
    await expect.poll(() => platform.manifestOf(sandbox).run).toBe(round + 1)
  }
  await sandbox.standby({ tier: 'disk' })
  expect(
    await sh(sandbox, 'echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null; cat sum.* | md5sum -c | grep -c OK'),
  ).toBe('8')
  await expectSameKeeper()
  const { disk, memory } = platform.manifestOf(sandbox)
  expect(Math.max(disk.length, memory.layers.length)).toBeLessThanOrEqual(17)
})

test('a guest that writes hard to memory and disk is saved whole, and its clock is right after a minute asleep', async () => {
  const sandbox = await platform.sandbox({ vcpus: 2 })
  const writer = (folder) =>
    `(cd ${folder}; until [ -e /tmp/stop ]; do head -c 2M /dev/urandom | tee data | md5sum >sum; sync; md5sum <data | cmp - sum || touch /tmp/torn; done; touch stopped) &`
  await sh(sandbox, `${writer('/home/user')} ${writer('/dev/shm')}`)
  for (let round = 0; round < 12; round++) {
    await sandbox.standby({ tier: 'disk' })
    await sh(sandbox, 'sleep 0.5')
  }
  await sandbox.standby({ tier: 'disk' })
  const { standbyMs } = await sandbox.usage()
  await expect.poll(async () => (await sandbox.usage()).standbyMs).toBeGreaterThan(standbyMs + 60_000)
  await expectRightClock(sandbox)
  expect(
    await sh(sandbox, 'touch /tmp/stop; until [ -e stopped -a -e /dev/shm/stopped ]; do sleep 0.1; done; ls /tmp'),
  ).toBe('stop')
})

test('invariant 9: 1 GiB goes in and out of a 256 MiB guest while hostd and the Worker stay small', async () => {
  const sandbox = await platform.sandbox({ diskMiB: 2048 })
  const growthMiB = platform.watchMemory()
  const [sent, received] = [createHash('sha256'), createHash('sha256')]
  function* content() {
    for (let count = 0; count < 1024; count++) {
      const chunk = randomBytes(1 << 20)
      sent.update(chunk)
      yield chunk
    }
  }
  await sandbox.files.write('large', ReadableStream.from(content()))
  for await (const chunk of await sandbox.files.readStream('large')) received.update(chunk)
  expect(received.digest('hex')).toBe(sent.digest('hex'))
  expect(growthMiB()).toBeLessThan(150)
})

test('a folder of 100,000 entries is listed, and one of more is refused', async () => {
  const sandbox = await platform.sandbox({ memoryMiB: 1024 })
  await sh(sandbox, 'mkdir /dev/shm/many; cd /dev/shm/many; seq 100000 | xargs touch')
  expect(await sandbox.files.list('/dev/shm/many')).toHaveLength(100_000)
  await sandbox.files.write('/dev/shm/many/more', '')
  await expect(sandbox.files.list('/dev/shm/many')).rejects.toMatchObject({ code: 'too_large' })
})
