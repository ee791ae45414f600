// hostd with `-accel kvm`. Nested in an emulated machine, this shows that it works, and nothing of its speed.
import { setTimeout as sleep } from 'node:timers/promises'
import { afterAll, beforeAll, expect, test, vi } from 'vitest'
import { readFromDisk, sh, startKeeper, usePlatform } from '../e2e/platform.ts'
import { startKvmHost } from './machine.ts'

const REGION = 'kvm'
const ASLEEP_SECONDS = 20
const platform = usePlatform(['--lease-seconds', '600'])
let host

beforeAll(async () => {
  host = await startKvmHost(platform, REGION)
  console.log(host.isNested ? 'KVM does not work here, so hostd runs in an emulated machine.' : 'KVM works here.')
  const isSettled = async () => !host.isAlive() || (await platform.catnap.hosts.get(REGION)).state === 'ready'
  await vi.waitUntil(isSettled, { timeout: 900_000, interval: 1000 })
  if (!host.isAlive()) throw new Error('hostd has ended; its last words are above')
})
afterAll(() => host?.stop())

const create = (settings) => platform.sandbox({ region: REGION, ...settings })
const pidOf = (sandbox) => host.shell(`cat ${host.folder}/sandboxes/${sandbox.id}/vmm.pid`)

async function wakeFrom(sandbox, tier, check) {
  await sandbox.standby({ tier })
  await check()
  expect((await sandbox.refresh()).lastWake.from).toBe(tier)
}

test('a sandbox runs commands under KVM, in a jail, without the options that emulation needs', async () => {
  const sandbox = await create()
  expect(sandbox.info.accelerator).toBe('kvm')
  expect(await sh(sandbox, 'echo $((6 * 7)); hostname')).toBe(`42\n${sandbox.id}`)
  expect(await sh(sandbox, 'cat /proc/cmdline')).not.toMatch(/mitigations|norandmaps|tsc/)
  const pid = await pidOf(sandbox)
  expect(await host.shell(`ls -l /proc/${pid}/fd`)).toMatch(/kvm-vcpu/)
  expect(await host.shell(`cat /proc/${pid}/status`)).toMatch(/^Seccomp:\s+2/m)
})

test('processes, memory and files come through both tiers, again and again', async () => {
  const sandbox = await create()
  const keeper = await startKeeper(sandbox, 32)
  for (const [count, tier] of ['frozen', 'disk', 'frozen', 'disk', 'disk'].entries()) {
    await sh(sandbox, `echo ${count} >>notes`)
    await wakeFrom(sandbox, tier, keeper)
  }
  expect(await readFromDisk(sandbox, 'xargs <notes')).toBe('0 1 2 3 4')
  expect(sandbox.info.generation).toBe(1)
})

test("every interrupt goes through KVM's own controller, and a guest saved amid them hears the next", async () => {
  const sandbox = await create()
  // QEMU's I/O APICs are of version 32.
  const controllers = await sh(sandbox, 'dmesg | grep -o "IOAPIC.*version [0-9]*"', { user: 'root' })
  expect(controllers).toMatch(/^IOAPIC\[0\].* version 17$/)
  expect(await sh(sandbox, 'grep -c virtio /proc/interrupts')).toBe('7')
  await sh(sandbox, 'while :; do dd if=/dev/zero of=busy bs=4K count=64 oflag=direct; done &>/dev/null &')
  for (let round = 0; round < 20; round++) {
    await sandbox.standby({ tier: 'disk' })
    // The first call can be answered without an interrupt.
    await sh(sandbox, `echo ${round} >round`)
    expect(await readFromDisk(sandbox, 'cat round')).toBe(String(round))
  }
  expect((await sandbox.refresh()).generation).toBe(1)
})

test.each(['frozen', 'disk'])('after %s the clock is right, and timers have stood still and go on', async (tier) => {
  const sandbox = await create()
  const read = async () => {
    const [uptime, , unix] = (await sh(sandbox, 'cat /proc/uptime; date +%s.%N')).split(/\s/).map(Number)
    return { uptime, unix }
  }
  const startedSeconds = Date.now() / 1000
  const before = await read()
  await sandbox.standby({ tier })
  await sleep(ASLEEP_SECONDS * 1000)
  const calledSeconds = Date.now() / 1000
  const after = await read()
  const slackSeconds = host.isNested ? ASLEEP_SECONDS / 4 : 1
  expect(after.unix).toBeGreaterThan(calledSeconds - slackSeconds)
  expect(after.unix).toBeLessThan(Date.now() / 1000 + slackSeconds)
  expect(after.uptime).toBeGreaterThan(before.uptime)
  expect(after.uptime - before.uptime).toBeLessThan(Date.now() / 1000 - startedSeconds - ASLEEP_SECONDS + 1)
  expect(await sh(sandbox, 'sleep 1; echo on time')).toBe('on time')
})

test('two busy vCPUs are saved and go on', async () => {
  const sandbox = await create({ vcpus: 2 })
  expect(await sh(sandbox, 'nproc')).toBe('2')
  const count = 'n=0; while :; do echo $((++n)) >>count-$0; sleep 0.1; done'
  await sh(sandbox, `for cpu in 0 1; do taskset -c $cpu bash -c '${count}' $cpu &>/dev/null & done`)
  const lasts = async () =>
    (await sh(sandbox, 'touch count-0 count-1; wc -l <count-0; wc -l <count-1')).split('\n').map(Number)
  for (const tier of ['frozen', 'disk']) {
    await sandbox.standby({ tier })
    const before = await lasts()
    await expect.poll(async () => (await lasts()).every((last, cpu) => last > before[cpu])).toBe(true)
  }
  expect(await sh(sandbox, 'awk "\\$1 != FNR" count-0 count-1')).toBe('')
  expect((await sandbox.refresh()).generation).toBe(1)
})

test("forks have their parent's processes, and what it wrote between two checkpoints", async () => {
  const parent = await create()
  const keeper = await startKeeper(parent, 32)
  await parent.checkpoint()
  await keeper()
  await sh(parent, 'head -c 4M /dev/urandom >/dev/shm/noise; md5sum /dev/shm/noise >sum')
  const copies = platform.owning(await parent.fork({ count: 2 }))
  const randoms = new Set()
  for (const copy of copies) {
    await keeper.in(copy)()
    expect(await sh(copy, 'md5sum -c sum; hostname')).toBe(`/dev/shm/noise: OK\n${copy.id}`)
    randoms.add(await sh(copy, 'head -c 16 /dev/urandom | base64'))
  }
  expect(randoms.size).toBe(2)
  // The emulated machine's kernel is known to track writes.
  expect(host.output()).toMatch(host.isNested ? /"whyUntracked":null,"msg":"checkpointed"/ : /"checkpointed"/)
  await keeper()
})

test('a VMM is in a cgroup of its own, which limits and meters it, and goes with it', async () => {
  const sandbox = await create()
  const lines = await host.shell(`cat /proc/${await pidOf(sandbox)}/cgroup`)
  const isSecond = (await host.shell('stat -fc %t /sys/fs/cgroup')) === '63677270'
  expect(isSecond || !host.isNested).toBe(true)
  const [, group] = (isSecond ? /^0::(.*)$/m : /^\d+:memory:(.*)$/m).exec(lines)
  expect(group).toMatch(/\/catnap-\w+\/catnap-\w+$/)
  const folder = `/sys/fs/cgroup${isSecond ? '' : '/memory'}${group}`
  const limits = await host.shell(
    `cd ${folder}; cat ${isSecond ? 'memory.max cpu.max pids.max io.max' : 'memory.limit_in_bytes'}`,
  )
  expect(limits).toMatch(isSecond ? /^612368384\n150000 100000\n1024\n\d+:\d+ rbps=1073741824 / : /^612368384$/)

  const before = await sandbox.usage()
  await sh(sandbox, 'timeout 2 bash -c "while :; do :; done"; true')
  expect((await sandbox.usage()).activeCpuMs).toBeGreaterThan(before.activeCpuMs + 100)
  await sandbox.delete()
  expect(await host.shell(`test -e ${folder} || echo gone`)).toBe('gone')
})
