// What goes to R2 and back, and what a checkpoint and a fork cost.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Catnap, Sandbox } from '../sdk/index.ts'
import { type Bench, hold, onPlatform, run, SIZE } from './bench.ts'
import { listBucket } from './bucket.ts'
import { Samples } from './samples.ts'

/** Enough for the layers of both kinds to be merged twice or more. */
const MAX_CYCLES = 50
const TARGET = { bytes: 2 << 20, objects: 4 }
const STANDBY_COPIES = 100
const ROUNDS_PER_SNAPSHOT = 10
const POLL_MS = 50

interface CycleUploads {
  medianBytes: number
  mostBytes: number
  mostObjects: number
}

/** The upload is the automatic one. */
async function sleepUntilDurable(sandbox: Sandbox): Promise<void> {
  const asleepAt = new Date().toISOString()
  await sandbox.standby()
  while (((await sandbox.refresh()).durableAt ?? '') < asleepAt) await sleep(POLL_MS)
}

async function measureCycles(catnap: Catnap, home: string, heldMiB: number, count: number): Promise<CycleUploads> {
  await using sandbox = await catnap.sandboxes.create({ memoryMiB: SIZE.memoryMiB + heldMiB })
  await hold(sandbox, heldMiB)
  await sleepUntilDurable(sandbox)
  const cycles: { bytes: number; objects: number }[] = []
  for (let cycle = 0; cycle < count; cycle++) {
    const before = new Set(listBucket(home).map(({ key }) => key))
    // Every other wake is from disk.
    if (cycle % 2 === 1) await sandbox.standby({ tier: 'disk' })
    await run(sandbox, `echo ${cycle} >>notes`)
    await sleepUntilDurable(sandbox)
    const added = listBucket(home).filter(({ key }) => !before.has(key))
    cycles.push({ bytes: added.reduce((sum, { bytes }) => sum + bytes, 0), objects: added.length })
  }
  const sizes = cycles.map(({ bytes }) => bytes).toSorted((a, b) => a - b)
  const mostObjects = Math.max(...cycles.map(({ objects }) => objects))
  return { medianBytes: sizes[count >> 1] ?? 0, mostBytes: sizes.at(-1) ?? 0, mostObjects }
}

export function measureUploads(bench: Bench): Promise<void> {
  const { rounds, report } = bench
  return onPlatform(bench, { uploadSeconds: 1 }, async ({ catnap, home }) => {
    for (const heldMiB of [0, bench.heldMiB]) {
      const cycles = await measureCycles(catnap, home, heldMiB, Math.min(MAX_CYCLES, rounds))
      const name = `uploaded for a wake, a write and standby with ${heldMiB} MiB held`
      report.figures[`MiB ${name}, at p50`] = cycles.medianBytes / 2 ** 20
      report.target(`most MiB ${name}`, cycles.mostBytes / 2 ** 20, TARGET.bytes >> 20)
      report.target(`most objects ${name}`, cycles.mostObjects, TARGET.objects)
    }
  })
}

async function timeSnapshots(samples: Samples, catnap: Catnap, sandbox: Sandbox): Promise<void> {
  await run(sandbox, 'date >>notes')
  const { id } = await samples.time('checkpoint while running', () => sandbox.checkpoint())
  await samples.time('rollback', () => sandbox.rollback(id))
  const sleepers = await samples.time(`fork of ${STANDBY_COPIES} in standby`, () =>
    sandbox.fork({ count: STANDBY_COPIES, standby: true }),
  )
  await Promise.all(sleepers.map((each) => each.delete()))
  await catnap.checkpoints.delete(id)
  await samples.time('standby to archive', () => sandbox.standby({ tier: 'archive' }))
}

export function measureSnapshots(bench: Bench): Promise<void> {
  return onPlatform(bench, {}, async ({ catnap }) => {
    const sandbox = await catnap.sandboxes.create(SIZE)
    // The first of these uploads the image.
    await timeSnapshots(new Samples(), catnap, sandbox)
    for (let round = 0; round < bench.rounds; round += ROUNDS_PER_SNAPSHOT)
      await timeSnapshots(bench.report.samples, catnap, sandbox)
  })
}
