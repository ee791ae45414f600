// `npm run bench`: speeds through the public API, as the SDK's caller sees them.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { Command } from 'commander'
import { acceleratorOption } from '../cli/commands/up.ts'
import { withThrowawayPlatform } from '../cli/local/throwaway.ts'
import { print, table } from '../cli/output.ts'
import { wholeNumber } from '../cli/values.ts'
import type { Catnap, Sandbox, Tier } from '../sdk/index.ts'
import {
  LARGE_BYTES,
  NAMES as INTERACTIVE,
  SMALL_FILES,
  timeKeystrokes,
  timeLargeFile,
  timeSmallFiles,
} from './interactive.ts'
import { HOST_OPTIONS, startOrigin, summarizeProxy, timeProxy } from './network.ts'
import { Samples } from './samples.ts'
import { measureUploads, timeSnapshots } from './snapshots.ts'

const SIZE = { vcpus: 1, memoryMiB: 512 }
const WARM_UP_ROUNDS = 5
/** Before each timed call, so that all start alike: the last one's after-work is done, and a VMM is parked. */
const REST_MS = 300
const FROZEN_TARGET = 1.5
const ROUNDS_PER_TRANSFER = 20
const ROUNDS_PER_SNAPSHOT = 10

const NAMES = {
  create: 'create',
  createAndExec: 'create, then exec',
  awake: 'awake exec',
  frozen: 'frozen wake with exec',
  disk: 'disk wake with exec',
}

async function runTrue(sandbox: Sandbox): Promise<void> {
  const { exitCode } = await sandbox.exec(['/bin/true'])
  if (exitCode !== 0) throw new Error(`/bin/true ended with ${exitCode}`)
}

async function timeWake(samples: Samples, sandbox: Sandbox, tier: Tier, name: string): Promise<void> {
  await sandbox.standby({ tier })
  await sleep(REST_MS)
  await samples.time(name, () => runTrue(sandbox))
  const { lastWake } = await sandbox.refresh()
  if (lastWake?.from !== tier) throw new Error(`the wake was from ${lastWake?.from}, not ${tier}`)
  samples.add(`  of which hostd's ${tier} wake`, lastWake.ms)
}

/** The measures take turns, so that a drift in the machine's speed affects them all alike. */
async function runRound(samples: Samples, catnap: Catnap, warm: Sandbox, sleeper: Sandbox): Promise<void> {
  await sleep(REST_MS)
  const created = await samples.time(NAMES.createAndExec, async () => {
    const sandbox = await samples.time(NAMES.create, () => catnap.sandboxes.create(SIZE))
    await runTrue(sandbox)
    return sandbox
  })
  await created.delete()
  await sleep(2 * REST_MS)
  await samples.time(NAMES.awake, () => runTrue(warm))
  await timeWake(samples, warm, 'frozen', NAMES.frozen)
  await timeWake(samples, sleeper, 'disk', NAMES.disk)
}

const options = new Command('npm run bench --')
  .option('--rounds <n>', 'samples of each measure', wholeNumber(1, 10_000), 100)
  .option('--held <MiB>', 'what the larger sandbox holds while uploads are measured', wholeNumber(1, 65_536), 1024)
  .option('--json', 'print JSON')
  .addOption(acceleratorOption())
  .parse()
  .opts<{ rounds: number; held: number; json?: boolean; accelerator: 'auto' | 'kvm' | 'tcg' }>()

using scratch = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-bench-'))
using origin = await startOrigin(scratch.path)

// On a platform of its own, so that no upload goes on behind the timed calls.
let cycles: Awaited<ReturnType<typeof measureUploads>> = { uploads: [], text: '' }
console.error('Measuring uploads…')
await withThrowawayPlatform({ accelerator: options.accelerator, uploadSeconds: 1 }, async (catnap, home) => {
  cycles = await measureUploads(catnap, home, options)
})

await withThrowawayPlatform(
  { ...HOST_OPTIONS, accelerator: options.accelerator, uploadSeconds: null },
  async (catnap) => {
    const [warm, sleeper] = [await catnap.sandboxes.create(SIZE), await catnap.sandboxes.create(SIZE)]
    const [samples, proxySamples] = [new Samples(), new Samples()]
    console.error(`Running ${options.rounds} rounds of about 3 s…`)
    for (let round = -WARM_UP_ROUNDS; round < options.rounds; round++)
      await runRound(round < 0 ? new Samples() : samples, catnap, warm, sleeper)

    await timeKeystrokes(samples, warm, options.rounds)
    for (let round = 0; round < options.rounds; round += ROUNDS_PER_TRANSFER) {
      await timeLargeFile(samples, warm)
      await timeSmallFiles(samples, warm)
      await timeProxy(proxySamples, catnap, warm, origin)
    }
    // The first of these uploads the image.
    await timeSnapshots(new Samples(), catnap, sleeper)
    for (let round = 0; round < options.rounds; round += ROUNDS_PER_SNAPSHOT)
      await timeSnapshots(samples, catnap, sleeper)

    const measures = samples.summary()
    const median = (name: string): number => samples.percentile(name, 50)
    const ratio = median(NAMES.frozen) / median(NAMES.awake)
    const keyToExecRatio = median(INTERACTIVE.key) / median(NAMES.awake)
    const singlyToFolderRatio = (SMALL_FILES.count * median(INTERACTIVE.single)) / median(INTERACTIVE.folderIn)
    const megabytesPerSecond = Object.fromEntries(
      [INTERACTIVE.upload, INTERACTIVE.download, INTERACTIVE.output].map((name) => [
        name,
        LARGE_BYTES / 1000 / median(name),
      ]),
    )
    const proxy = summarizeProxy(proxySamples)
    const setting = {
      accelerator: warm.info.accelerator,
      ...SIZE,
      rounds: options.rounds,
      cpu: os.cpus()[0]?.model,
      cores: os.availableParallelism(),
    }
    const text = [
      `${setting.accelerator}, ${SIZE.vcpus} vCPU, ${SIZE.memoryMiB} MiB, ${setting.rounds} rounds, ${setting.cores} cores of ${setting.cpu}`,
      table([
        ['ms; exec is /bin/true', 'p50', 'p99'],
        ...measures.map(({ name, p50Ms, p99Ms }) => [name, p50Ms.toFixed(1), p99Ms.toFixed(1)]),
      ]),
      `frozen wake with exec / awake exec, at p50: ${ratio.toFixed(2)} (target: at most ${FROZEN_TARGET}${ratio > FROZEN_TARGET ? ', MISSED' : ''})`,
      `keystroke echo / awake exec: ${keyToExecRatio.toFixed(2)}`,
      `small files one by one / as a folder: ${singlyToFolderRatio.toFixed(1)}`,
      table([
        [`${LARGE_BYTES >> 20} MiB`, 'MB/s'],
        ...Object.entries(megabytesPerSecond).map(([name, speed]) => [name, speed.toFixed(1)]),
      ]),
      proxy.text,
      cycles.text,
    ]
    print(
      options,
      {
        ...setting,
        measures,
        frozenToAwakeRatio: ratio,
        keyToExecRatio,
        singlyToFolderRatio,
        megabytesPerSecond,
        proxy: proxy.ways,
        uploads: cycles.uploads,
      },
      text.join('\n\n'),
    )
  },
)
