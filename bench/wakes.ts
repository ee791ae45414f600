// Each way into a running command, beside the floor.
import type { Sandbox } from '../sdk/index.ts'
import {
  type Bench,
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
import { Floor, floorNames } from './floor/floor.ts'
import type { Report } from './report.ts'
import { Samples } from './samples.ts'

const WARM_UP_ROUNDS = 5
const BOOTS = 3
/** Their p99 has a target, and needs more samples than a median. */
const READS_PER_ROUND = 4
/** The slower calls are made in one round of this many. */
const ROUNDS_PER_SNAPSHOT = 5
export const PRIVATE_TARGET_MIB = 45

export const NAMES = {
  create: 'create',
  createAndExec: 'create with exec',
  createUnforeseen: 'create with exec, no spare VM',
  awake: 'awake exec',
  read: 'frozen wake with a file read',
  frozen: 'frozen wake with exec',
  disk: 'disk wake with exec',
  fork: 'fork with exec, of one running',
  forkOfSaved: 'fork with exec, of one saved in R2',
  archive: 'archive wake with exec',
}

/** Returns the new sandbox's private memory. */
async function timeCreate(samples: Samples, stage: Stage): Promise<number> {
  await rest()
  await using created = await samples.time(NAMES.createAndExec, async () => {
    const sandbox = await samples.time(NAMES.create, () => stage.catnap.sandboxes.create(SIZE))
    await runTrue(sandbox)
    return sandbox
  })
  return privateMiB(vmmPidOf(stage, created))
}

/** The create just before it takes the spare. */
async function timeUnforeseenCreate(samples: Samples, { catnap }: Stage): Promise<void> {
  await rest('restore')
  await using _first = await catnap.sandboxes.create(SIZE)
  await using _second = await samples.time(NAMES.createUnforeseen, async () => {
    const sandbox = await catnap.sandboxes.create(SIZE)
    await runTrue(sandbox)
    return sandbox
  })
}

async function timeWakes(samples: Samples, warm: Sandbox, sleeper: Sandbox): Promise<void> {
  for (let count = 0; count < READS_PER_ROUND; count++)
    await timeWake(samples, NAMES.read, warm, 'frozen', ({ files }) => files.read('notes'))
  samples.add("  hostd's part of a frozen wake", await timeWake(samples, NAMES.frozen, warm, 'frozen'))
  await rest()
  await samples.time(NAMES.awake, () => runTrue(warm))
  await warm.standby()
  samples.add("  hostd's part of a disk wake", await timeWake(samples, NAMES.disk, sleeper, 'disk'))
  await sleeper.standby({ tier: 'disk' })
}

async function timeFork(samples: Samples, name: string, parent: Sandbox): Promise<void> {
  await rest('restore')
  const copies = await samples.time(name, async () => {
    const made = await parent.fork()
    await Promise.all(made.map(runTrue))
    return made
  })
  await Promise.all(copies.map((copy) => copy.delete()))
}

async function timeThroughR2(samples: Samples, parent: Sandbox, traveller: Sandbox): Promise<void> {
  await timeWake(samples, NAMES.archive, traveller, 'archive')
  await traveller.standby({ tier: 'disk' })
  await runTrue(parent)
  await timeFork(samples, NAMES.fork, parent)
  await parent.standby()
  await parent.checkpoint()
  await timeFork(samples, NAMES.forkOfSaved, parent)
}

function judge(report: Report): void {
  const [floor, tuned] = [floorNames('floor'), floorNames('tuned floor')]
  report.target(`${NAMES.read}, p50 in ms`, report.median(NAMES.read), 25)
  report.target(`${NAMES.read}, p99 in ms`, report.samples.percentile(NAMES.read, 99), 50)
  report.ratio(NAMES.read, floor.frozen, 0.9, tuned.frozen)
  report.ratio(NAMES.frozen, floor.frozen, 2, tuned.frozen)
  report.ratio(NAMES.frozen, NAMES.awake, 1.5)
  report.ratio(NAMES.disk, floor.disk, 1.3, tuned.disk)
  report.ratio(NAMES.createAndExec, floor.disk, 1.5, tuned.disk)
  report.ratio(NAMES.createUnforeseen, floor.disk, 1.5, tuned.disk)
  report.ratio(NAMES.fork, floor.disk, 2, tuned.disk)
  report.ratio(NAMES.forkOfSaved, floor.disk, 2, tuned.disk)
  report.ratio(NAMES.archive, NAMES.disk, 2)
}

export function measureWakes(bench: Bench): Promise<void> {
  const { rounds, report, scratch } = bench
  return onPlatform(bench, {}, async (stage) => {
    const create = (): Promise<Sandbox> => stage.catnap.sandboxes.create(SIZE)
    const [warm, sleeper, parent, traveller] = [await create(), await create(), await create(), await create()]
    await run(warm, 'echo some notes >notes')
    await Promise.all([warm, sleeper, parent, traveller].map((each) => each.standby()))
    const { accelerator } = warm.info
    const floors = [
      await Floor.create(scratch, 'floor', accelerator),
      await Floor.create(scratch, 'tuned floor', accelerator),
    ]
    for (let boot = 0; boot < Math.min(BOOTS, rounds); boot++)
      for (const floor of floors) await floor.boot(report.samples)

    let mostPrivateMiB = 0
    // The measures take turns, so that a drift in the machine's speed affects them all alike.
    for (let round = -Math.min(WARM_UP_ROUNDS, rounds); round < rounds; round++) {
      const samples = round < 0 ? new Samples() : report.samples
      mostPrivateMiB = Math.max(mostPrivateMiB, await timeCreate(samples, stage))
      await rest('restore')
      await timeWakes(samples, warm, sleeper)
      if (round === -1 || round % ROUNDS_PER_SNAPSHOT === 0) {
        // The first of these uploads the image.
        await timeThroughR2(samples, parent, traveller)
        await timeUnforeseenCreate(samples, stage)
      }
      await rest('restore')
      for (const floor of floors) await floor.round(samples)
    }
    judge(report)
    report.target('private MiB of a new sandbox after one command', mostPrivateMiB, PRIVATE_TARGET_MIB)
  })
}
