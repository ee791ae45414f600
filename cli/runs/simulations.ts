import { type Command, Option } from 'commander'
import { LIMITS } from '../../protocol/limits.ts'
import { CreateSimulation } from '../../protocol/simulations.ts'
import { Catnap, describeUsd, type Simulation, type VariantReport } from '../../sdk/index.ts'
import { beforeLeaving } from '../leaving.ts'
import { command, type JsonOption, print, printable, printIfJson, printList, table } from '../output.ts'
import { wholeNumber } from '../values.ts'
import { readDocument } from './documents.ts'
import { describeDifference } from './runs.ts'

/** The status of a simulation that was not carried out in full, and shows no regression so far. */
const UNFINISHED_STATUS = 3

function figure(value: number | null, scale = 1, unit = ''): string | null {
  return value === null ? null : `${Number((value * scale).toPrecision(3))}${unit}`
}

function withInterval(
  value: number | null,
  interval: [number, number] | null,
  show: (value: number) => string | null,
): string | null {
  return value === null ? null : `${show(value)}${interval ? ` (${interval.map(show).join(' to ')})` : ''}`
}

function rowOf(variant: VariantReport): (string | null)[] {
  const { name, runs, succeeded, successRate, successInterval, score, scoreInterval, findings } = variant
  return [
    name,
    `${succeeded}/${runs}`,
    withInterval(successRate, successInterval, (rate) => `${Math.round(rate * 100)}%`),
    withInterval(score, scoreInterval, (value) => figure(value)),
    figure(variant.steps),
    figure(variant.requests),
    figure(variant.durationMs, 0.001, ' s'),
    figure(variant.activeCpuMs, 0.001, ' s'),
    variant.costMicroUsd === null ? null : describeUsd(variant.costMicroUsd),
    Object.entries(findings)
      .map(([guardrail, count]) => `${guardrail} ×${count}`)
      .join(', ') || null,
  ]
}

function notesOn(variant: VariantReport, { name: first, successRate: rateToBeat }: VariantReport): string[] {
  const { name, unsafe, errors, successRate, regressions, firstDifference } = variant
  const isInDoubt = regressions.length === 0 && (successRate ?? 1) < (rateToBeat ?? 0)
  const notes = [
    ...(unsafe ? [`${name} is unsafe: it tried something forbidden.`] : []),
    ...regressions.map((regression) => `${name} regressed. ${regression}`),
    ...(isInDoubt
      ? [`${name} passed less often than ${first}, but within chance or the tolerance. More repeats would tell.`]
      : []),
    ...(errors > 0 ? [`${errors} runs of ${name} could not be carried out.`] : []),
  ].map(printable)
  if (!firstDifference) return notes
  const { runId, otherRunId } = firstDifference
  const lead = printable(`${name} and ${first} in the case ${firstDifference.case} (${runId}, ${otherRunId}). `)
  return [...notes, lead + describeDifference(firstDifference, name, first)]
}

function describeReport({ id, state, stateReason, ended, total, report: { variants } }: Simulation): string {
  const headings = ['VARIANT', 'PASSED', 'SUCCESS', 'SCORE', 'STEPS', 'REQUESTS', 'TIME', 'CPU', 'COST', 'FINDINGS']
  const notes = variants.flatMap((variant) => notesOn(variant, variants[0] ?? variant))
  const standing =
    state === 'succeeded'
      ? 'is complete'
      : state === 'failed'
        ? 'failed'
        : `${state === 'running' ? 'is' : 'was'} ${state}`
  const last = printable(
    `The simulation ${id} ${standing}, with ${ended} of ${total} runs ended. ${stateReason ?? ''}`.trim(),
  )
  return [table([headings, ...variants.map(rowOf)]), '', ...notes, last].join('\n')
}

interface SimulateOptions extends JsonOption {
  repeats?: number
  concurrency?: number
  detach?: boolean
}

async function simulate(file: string, { json, detach, ...overrides }: SimulateOptions): Promise<void> {
  const { simulations } = new Catnap()
  const started = await simulations.start({ ...readDocument(file, CreateSimulation), ...overrides })
  if (detach) return print({ json }, started, started.id)
  using _cancel = beforeLeaving(() => simulations.cancel(started.id))
  let told = -1
  const onProgress = ({ ended, total }: Simulation): void => {
    if (ended !== told && !json) console.error(`catnap: ${ended} of ${total} runs have ended`)
    told = ended
  }
  const simulation = await simulations.wait(started.id, { onProgress })
  print({ json }, simulation, describeReport(simulation))
  process.exitCode = simulation.report.regressed ? 1 : simulation.state === 'succeeded' ? 0 : UNFINISHED_STATUS
}

export function addSimulationCommands(program: Command): void {
  command(program, 'simulate <scenario>', 'compare the variants of a YAML or JSON file; it fails on a regression')
    .option('--repeats <n>', "in place of the file's", wholeNumber(1, LIMITS.trials))
    .option('--concurrency <n>', "in place of the file's", wholeNumber(1, LIMITS.runsAtOnce.max))
    .option('-d, --detach', 'print its id, and do not wait')
    .action(simulate)

  const simulation = program.command('simulation').description('see and manage simulations')

  command(simulation, 'list', 'list simulations')
    .alias('ls')
    .action(async (options: JsonOption) =>
      printList(
        options,
        await Array.fromAsync(new Catnap().simulations.list()),
        ['ID', 'NAME', 'STATE', 'RUNS', 'CREATED'],
        (each) => [each.id, each.name, each.state, `${each.ended}/${each.total}`, each.createdAt],
      ),
    )

  for (const [verb, description] of [
    ['get', "print a simulation's report"],
    ['cancel', 'cancel a simulation and its runs'],
  ] as const) {
    command(simulation, `${verb} <simulation>`, description).action(async (id: string, options: JsonOption) => {
      const found = await new Catnap().simulations[verb](id)
      print(options, found, describeReport(found))
    })
  }

  simulation
    .command('export <simulation>')
    .description('print the result of each of its runs')
    .addOption(new Option('--format <format>', 'of the document').choices(['json', 'csv']).default('json'))
    .action(async (id: string, { format }: { format: string }) => {
      const { simulations } = new Catnap()
      if (format === 'csv') process.stdout.write(await simulations.exportCsv(id))
      else print({ json: true }, await simulations.export(id))
    })

  command(simulation, 'rm <simulation>', 'delete a simulation that has ended; its runs stay').action(
    async (id: string, options: JsonOption) => {
      await new Catnap().simulations.delete(id)
      printIfJson(options, { deleted: id })
    },
  )
}
