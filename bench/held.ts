// What it costs a sandbox to hold much memory, or to have been saved often.
import fs from 'node:fs'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { CHUNKS_AT_ONCE } from '../hostd/archive/transfers.ts'
import { loadOrJoin } from '../hostd/control/join.ts'
import { WorkerClient } from '../hostd/control/worker-client.ts'
import { chunkPath } from '../protocol/host-archive.ts'
import { Slots } from '../protocol/slots.ts'
import type { Sandbox } from '../sdk/index.ts'
import {
  type Bench,
  hold,
  logged,
  onPlatform,
  privateMiB,
  rest,
  run,
  runTrue,
  SIZE,
  type Stage,
  timeWake,
  vmmPidOf,
} from './bench.ts'
import { listBucket } from './bucket.ts'
import { Floor, floorNames } from './floor/floor.ts'
import { Samples } from './samples.ts'
import { PRIVATE_TARGET_MIB } from './wakes.ts'

const MOST = { wakes: 30, stalls: 20, archives: 3 }
const FORKS = 10
const FOLD_WAIT_MS = 120_000

const NAMES = {
  fresh: 'disk wake with exec, fresh',
  held: 'disk wake with exec, much held',
  worn: 'disk wake with exec, after many saves',
  archive: 'archive wake with exec, much held',
  download: 'a plain download of what is held',
  stall: 'stall for a checkpoint, much held',
  pause: "the floor's snapshot pause beside it",
}

/** Through the Worker, as a host gets them, but neither opened, checked nor flushed. */
async function download({ catnap, hostFolder }: Stage, keys: string[], folder: string): Promise<void> {
  const worker = new WorkerClient(catnap.url)
  worker.identify(await loadOrJoin(hostFolder, worker, undefined))
  const slots = new Slots(CHUNKS_AT_ONCE)
  const fetchChunk = async (key: string, position: number): Promise<void> => {
    const [projectId = '', object = '', index] = key.split('/').slice(-3)
    const bytes = await worker.transfer('GET', chunkPath(projectId, object, Number(index)), null)
    await fs.promises.writeFile(path.join(folder, String(position)), bytes)
  }
  await Promise.all(keys.map((key, position) => slots.use(() => fetchChunk(key, position))))
}

/** `shared` are the objects of the image and the base, which the host has. */
async function timeArchive(
  { report, rounds, scratch }: Bench,
  stage: Stage,
  holder: Sandbox,
  shared: Set<string>,
): Promise<void> {
  let keys: string[] | undefined
  for (let round = 0; round < Math.min(MOST.archives, rounds); round++) {
    await holder.standby({ tier: 'archive' })
    keys ??= listBucket(stage.home).flatMap(({ key }) => (key.startsWith('snapshots/') && !shared.has(key) ? key : []))
    {
      await using folder = await fs.promises.mkdtempDisposable(path.join(scratch, 'download-'))
      await report.samples.time(NAMES.download, () => download(stage, keys ?? [], folder.path))
    }
    await timeWake(report.samples, NAMES.archive, holder, 'archive')
  }
  report.ratio(NAMES.archive, NAMES.download, 1.5)
}

async function untilFolded(stage: Stage, holder: Sandbox): Promise<void> {
  await holder.standby({ tier: 'disk' })
  for (const startedMs = performance.now(); logged(stage, 'folded memory').length === 0; await sleep(200))
    if (performance.now() - startedMs > FOLD_WAIT_MS) throw new Error('the memory was not folded')
}

async function timeWakes({ report, rounds, saves }: Bench, { catnap }: Stage, holder: Sandbox): Promise<void> {
  await using worn = await catnap.sandboxes.create(SIZE)
  for (let save = 0; save < saves; save++) {
    await run(worn, `echo ${save} >>notes`)
    await worn.standby({ tier: 'disk' })
  }
  for (let round = 0; round < Math.min(MOST.wakes, rounds); round++) {
    await using fresh = await catnap.sandboxes.create(SIZE)
    await runTrue(fresh)
    for (const [name, sandbox] of [
      [NAMES.fresh, fresh] as const,
      [NAMES.held, holder] as const,
      [NAMES.worn, worn] as const,
    ]) {
      await rest('restore')
      await timeWake(report.samples, name, sandbox, 'disk')
      await sandbox.standby({ tier: 'disk' })
    }
  }
  report.ratio(NAMES.held, NAMES.fresh, 1.25)
  report.ratio(NAMES.worn, NAMES.fresh, 1.25)
}

/** A checkpoint that is asked for stalls the guest by the same code as one in the background. */
async function timeStalls({ report, rounds, scratch }: Bench, stage: Stage, holder: Sandbox): Promise<void> {
  const [floor, ofFloor] = [await Floor.create(scratch, 'floor', holder.info.accelerator), new Samples()]
  await floor.boot(ofFloor)
  for (let round = -1; round < Math.min(MOST.stalls, rounds); round++) {
    await run(holder, `echo ${round} >>notes`)
    await rest()
    await stage.catnap.checkpoints.delete((await holder.checkpoint()).id)
    if (round >= 0) report.samples.add(NAMES.stall, Number(logged(stage, 'checkpointed').at(-1)?.stallMs))
    await floor.round(ofFloor)
  }
  for (const ms of ofFloor.all(floorNames('floor').pause)) report.samples.add(NAMES.pause, ms)
  const whyUntracked = logged(stage, 'checkpointed').at(-1)?.whyUntracked
  const tracking = typeof whyUntracked === 'string' ? `not tracked: ${whyUntracked}` : 'tracked'
  report.detail('writes', tracking, `Writes are ${tracking}.`)
  report.ratio(NAMES.stall, NAMES.pause, 3)
}

async function weighForks({ report }: Bench, stage: Stage, holder: Sandbox): Promise<void> {
  await using made = new AsyncDisposableStack()
  const forks = (await holder.fork({ count: FORKS })).map((copy) => made.use(copy))
  let mostMiB = 0
  for (const copy of forks) {
    await runTrue(copy)
    mostMiB = Math.max(mostMiB, privateMiB(vmmPidOf(stage, copy)))
  }
  report.target(`private MiB of each of ${FORKS} forks after one command, much held`, mostMiB, PRIVATE_TARGET_MIB)
}

export function measureHeld(bench: Bench): Promise<void> {
  // The forks share what they hold, so they need a fraction of their sizes.
  return onPlatform(bench, { memoryOvercommit: FORKS }, async (stage) => {
    const size = { memoryMiB: SIZE.memoryMiB + bench.heldMiB }
    await using holder = await stage.catnap.sandboxes.create(size)
    await holder.checkpoint()
    const shared = new Set(listBucket(stage.home).map(({ key }) => key))
    await hold(holder, bench.heldMiB)
    // Now, since after a wake the VM would have written none of what it holds.
    await timeStalls(bench, stage, holder)
    await timeArchive(bench, stage, holder, shared)
    await untilFolded(stage, holder)
    await timeWakes(bench, stage, holder)
    await weighForks(bench, stage, holder)
  })
}
