// `npm run bench`: speeds through the public API, as the SDK's caller sees them.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import { Command, Option } from 'commander'
import { acceleratorOption } from '../cli/commands/up.ts'
import { print } from '../cli/output.ts'
import { scratchParent } from '../cli/paths.ts'
import { wholeNumber } from '../cli/values.ts'
import { type Bench, SIZE } from './bench.ts'
import { measureBurst, measureCrowd } from './crowd.ts'
import { measureDoors } from './doors.ts'
import { measureFleet } from './fleet/fleet.ts'
import { measureHeld } from './held.ts'
import { measureInteractive } from './interactive.ts'
import { measureProxy } from './network.ts'
import { plotWakes } from './plot.ts'
import { Report } from './report.ts'
import { measureRuns } from './runs.ts'
import { measureSnapshots, measureUploads } from './snapshots.ts'
import { measureTemplates } from './templates.ts'
import { measureWakes } from './wakes.ts'

const PARTS: Record<string, (bench: Bench) => Promise<void>> = {
  wakes: measureWakes,
  held: measureHeld,
  burst: measureBurst,
  crowd: measureCrowd,
  snapshots: measureSnapshots,
  uploads: measureUploads,
  interactive: measureInteractive,
  proxy: measureProxy,
  templates: measureTemplates,
  runs: measureRuns,
  doors: measureDoors,
  fleet: measureFleet,
}

type Options = Omit<Bench, 'heldMiB' | 'scratch' | 'report'> & {
  held: number
  only?: string[]
  plot?: string
  json?: boolean
}

const program = new Command('npm run bench --')
  .addOption(new Option('--only <parts...>', 'the parts to run (default: all)').choices(Object.keys(PARTS)))
  .option('--rounds <n>', 'samples of each measure; the slow ones take fewer', wholeNumber(1, 10_000), 50)
  .option('--held <MiB>', 'what a sandbox with much memory holds', wholeNumber(128, 65_536), 1024)
  .option('--saves <n>', 'how often a much-used sandbox has been saved', wholeNumber(1, 100_000), 200)
  .option('--sleepers <n>', 'sandboxes asleep on the crowded host', wholeNumber(2, 50_000), 2000)
  .option('--burst <n>', 'sandboxes that wake at once', wholeNumber(1, 1000), 50)
  .option('--hosts <n>', 'simulated hosts of the fleet', wholeNumber(1, 10_000), 200)
  .option('--records <n>', 'sandbox records of the fleet', wholeNumber(1000, 10_000_000), 100_000)
  .option('--plot <file>', 'write the wakes and the floor as SVG')
  .option('--json', 'print JSON')
  .addOption(acceleratorOption())
const { held: heldMiB, only = Object.keys(PARTS), plot, json, ...sizes } = program.parse().opts<Options>()
if (plot && !only.includes('wakes')) program.error('error: --plot needs the part "wakes"')

using scratch = fs.mkdtempDisposableSync(path.join(scratchParent(), 'bench-'))
const report = new Report()
for (const [name, measure] of Object.entries(PARTS).filter(([part]) => only.includes(part))) {
  console.error(`Measuring ${name}…`)
  await measure({ ...sizes, heldMiB, scratch: scratch.path, report })
}

const machine = { cpu: os.cpus()[0]?.model, cores: os.availableParallelism() }
const { accelerator = 'no guests' } = report
const heading = `${accelerator}, ${SIZE.vcpus} vCPU, ${SIZE.memoryMiB} MiB, ${heldMiB} MiB held, ${sizes.rounds} rounds, ${machine.cores} cores of ${machine.cpu}`
print(
  { json },
  { ...sizes, accelerator, heldMiB, ...SIZE, ...machine, ...report.toJson() },
  `${heading}\n\n${report.toText()}`,
)
if (plot) fs.writeFileSync(plot, plotWakes(report.samples, accelerator === 'tcg'))
