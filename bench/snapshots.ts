// What goes to R2 and back, and what a checkpoint and a fork cost.
import { setTimeout as sleep } from 'node:timers/promises'
import { table } from '../cli/output.ts'
import type { Catnap, Sandbox } from '../sdk/index.ts'
import { listBucket } from './bucket.ts'
import type { Samples } from './samples.ts'

/** Enough for the layers of both kinds to be merged twice or more. */
const MAX_CYCLES = 50
const TARGET = { bytes: 2 << 20, objects: 4 }
const STANDBY_COPIES = 100
const POLL_MS = 50

/** Bytes that neither compress nor repeat, which are quick to make even under emulation. */
const HOLDER = `
import os, sys, time
noise = os.urandom(9 << 20)
held = [bytearray(noise[i * 4099 % (8 << 20):][:1 << 20]) for i in range(int(sys.argv[1]))]
if os.fork():
    os._exit(0)
time.sleep(1e9)`

export interface CycleUploads {
  heldMiB: number
  medianBytes: number
  mostBytes: number
  mostObjects: number
}

async function run(sandbox: Sandbox, cmd: string | string[]): Promise<void> {
  const { exitCode, stderr } = await sandbox.exec(cmd)
  if (exitCode !== 0) throw new Error(`a command ended with ${exitCode}: ${stderr}`)
}

/** The upload is the automatic one. */
async function sleepUntilDurable(sandbox: Sandbox): Promise<void> {
  const asleepAt = new Date().toISOString()
  await sandbox.standby()
  while (((await sandbox.refresh()).durableAt ?? '') < asleepAt) await sleep(POLL_MS)
}

async function measureCycles(catnap: Catnap, home: string, heldMiB: number, count: number): Promise<CycleUploads> {
  await using sandbox = await catnap.sandboxes.create({ memoryMiB: 512 + heldMiB })
  await run(sandbox, ['python3', '-c', HOLDER, String(heldMiB)])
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
  return { heldMiB, medianBytes: sizes[count >> 1] ?? 0, mostBytes: sizes.at(-1) ?? 0, mostObjects }
}

export async function measureUploads(
  catnap: Catnap,
  home: string,
  { held, rounds }: { held: number; rounds: number },
): Promise<{ uploads: CycleUploads[]; text: string }> {
  const uploads: CycleUploads[] = []
  for (const heldMiB of [0, held])
    uploads.push(await measureCycles(catnap, home, heldMiB, Math.min(MAX_CYCLES, rounds)))
  const isMissed = uploads.some(
    ({ mostBytes, mostObjects }) => mostBytes > TARGET.bytes || mostObjects > TARGET.objects,
  )
  const rows = uploads.map(({ heldMiB, medianBytes, mostBytes, mostObjects }) => [
    `${heldMiB} MiB held`,
    (medianBytes / 2 ** 20).toFixed(2),
    (mostBytes / 2 ** 20).toFixed(2),
    mostObjects,
  ])
  const target = `target: at most ${TARGET.bytes >> 20} MiB in ${TARGET.objects} objects${isMissed ? ', MISSED' : ''}`
  return {
    uploads,
    text: `${table([['uploaded for a wake, a write and standby', 'p50 MiB', 'most MiB', 'most objects'], ...rows])}\n${target}`,
  }
}

export async function timeSnapshots(samples: Samples, catnap: Catnap, sandbox: Sandbox): Promise<void> {
  await run(sandbox, 'date >>notes')
  const { id } = await samples.time('checkpoint while running', () => sandbox.checkpoint())
  await samples.time('rollback', () => sandbox.rollback(id))
  const [copy] = await samples.time('fork', () => sandbox.fork())
  await copy?.delete()
  const sleepers = await samples.time(`fork of ${STANDBY_COPIES} in standby`, () =>
    sandbox.fork({ count: STANDBY_COPIES, standby: true }),
  )
  await Promise.all(sleepers.map((each) => each.delete()))
  await catnap.checkpoints.delete(id)
  await samples.time('standby to archive', () => sandbox.standby({ tier: 'archive' }))
  await samples.time('archive wake with exec', () => run(sandbox, ['/bin/true']))
}
