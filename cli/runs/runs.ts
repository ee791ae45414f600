import { pipeline } from 'node:stream/promises'
import { type Command, InvalidArgumentError, Option } from 'commander'
import { LIMITS } from '../../protocol/limits.ts'
import { CreateRun, RunState } from '../../protocol/runs.ts'
import { Catnap, type Difference, type Run, type TraceEvent } from '../../sdk/index.ts'
import { beforeLeaving } from '../leaving.ts'
import { command, describeEvent, type JsonOption, print, printable, printIfJson, printList, write } from '../output.ts'
import { readJsonFile } from '../text-files.ts'
import { wholeNumber } from '../values.ts'
import { readDocument } from './documents.ts'

interface FollowFlags extends JsonOption {
  follow?: boolean
}

/** What an agent prints must not be able to drive a terminal. */
async function printLog(events: AsyncIterable<TraceEvent>, stdout: NodeJS.WriteStream): Promise<void> {
  for await (const { type, text, bytes } of events) {
    const output = type === 'stdout' ? stdout : process.stderr
    const shown = typeof text === 'string' ? text : `\ncatnap: ${String(bytes)} bytes are left out here\n`
    await write(output, output.isTTY ? shown.replaceAll(/[^\r\n\t]+/g, printable) : shown)
  }
}

function describeEnd({ id, state, stateReason, findings, warnings }: Run): string[] {
  return [
    ...warnings.map((warning) => `warning: ${warning}`),
    ...findings.map(({ guardrail, step, reason }) => `${guardrail}, at step ${step}: ${reason}`),
    `the run ${id} ${state === 'blocked' || state === 'cancelled' ? 'was ' : ''}${state}. ${state === 'blocked' ? '' : (stateReason ?? '')}`,
  ]
}

async function start(file: string, options: JsonOption & { input?: string; detach?: boolean }): Promise<void> {
  const { runs } = new Catnap()
  const settings = readDocument(file, CreateRun)
  if (options.input) settings.input = readJsonFile(options.input, LIMITS.runInputBytes, (json) => json)
  const started = await runs.start(settings)
  if (options.detach) return print(options, started, started.id)
  using _cancel = beforeLeaving(() => runs.cancel(started.id))
  if (!options.json) await printLog(runs.logs(started.id, { follow: true }), process.stderr)
  const run = await runs.wait(started.id)
  if (!options.json) for (const line of describeEnd(run)) console.error(`catnap: ${printable(line.trim())}`)
  if (options.json || run.output !== null) print(options, run, JSON.stringify(run.output, null, 2))
  if (run.state !== 'succeeded') process.exitCode = 1
}

function addResultCommands(run: Command): void {
  command(run, 'logs <run>', 'print what a run has printed')
    .option('-f, --follow', 'to its end')
    .action(async (id: string, { follow, json }: FollowFlags) => {
      const events = new Catnap().runs.logs(id, { follow })
      if (json) for await (const event of events) console.log(JSON.stringify(event))
      else await printLog(events, process.stdout)
    })

  command(run, 'trace <run>', 'print what a run has done, an event a line')
    .option('-f, --follow', 'to its end')
    .action(async (id: string, { follow, json }: FollowFlags) => {
      for await (const event of new Catnap().runs.trace(id, { follow })) {
        const { requestBody: _, responseBody: __, ...brief } = event
        console.log(json ? JSON.stringify(event) : describeEvent(brief))
      }
    })

  command(run, 'diff <run>', 'print what a run changed in its workspace').action(
    async (id: string, options: JsonOption) => {
      const diff = await new Catnap().runs.diff(id)
      const texts = diff.items.map(
        ({ change, path, patch }) =>
          patch?.trimEnd().replaceAll(/[^\n\t]+/g, printable) ?? printable(`${change} ${path}`),
      )
      print(options, diff, [...texts, ...(diff.truncated ? ['(more was changed)'] : [])].join('\n'))
    },
  )

  command(run, 'compare <run> <other>', 'show where two traces first differ').action(
    async (id: string, other: string, options: JsonOption) => {
      const firstDifference = await new Catnap().runs.compare(id, other)
      print(
        options,
        { firstDifference },
        firstDifference ? describeDifference(firstDifference, id, other) : 'They have the same structure.',
      )
    },
  )

  run
    .command('artifact <run> <name>')
    .description('write an artifact to the output')
    .action(async (id: string, name: string) => {
      if (process.stdout.isTTY) throw new InvalidArgumentError('Redirect the output to a file or a pipe.')
      await pipeline(await new Catnap().runs.artifact(id, name), process.stdout, { end: false })
    })

  run
    .command('export <run>')
    .description('print a run with its trace, logs and diff, or its trace as OTLP')
    .addOption(new Option('--format <format>', 'of the document').choices(['json', 'otlp']).default('json'))
    .action(async (id: string, options: { format: 'json' | 'otlp' }) =>
      pipeline(await new Catnap().runs.export(id, options), process.stdout, { end: false }),
    )
}

export function describeDifference(
  { commonSteps, step, otherStep }: Difference,
  name: string,
  otherName: string,
): string {
  const describe = (who: string, what: Difference['step']): string =>
    printable(`  ${who}: ${what ? `${what.shape} (step ${what.step})` : 'nothing more'}`)
  return [
    `They first differ after ${commonSteps} in common:`,
    describe(name, step),
    describe(otherName, otherStep),
  ].join('\n')
}

export function addRunCommands(program: Command): void {
  const run = program.command('run').description('run agents under guardrails, and see what they did')

  command(run, 'start <file>', 'start the run that a YAML or JSON file describes, and print its output')
    .option('--input <file>', "JSON in place of the file's input")
    .option('-d, --detach', 'print its id, and do not wait')
    .action(start)

  command(run, 'list', 'list runs')
    .alias('ls')
    .addOption(new Option('--state <state>', 'only those in this state').choices(RunState.options))
    .option('--trigger <id>', 'only those of this trigger')
    .option('--simulation <id>', 'only those of this simulation')
    .action(async ({ json, ...query }: JsonOption & { state?: RunState; trigger?: string; simulation?: string }) =>
      printList(
        { json },
        await Array.fromAsync(new Catnap().runs.list(query)),
        ['ID', 'STATE', 'SANDBOX', 'STEPS', 'FINDINGS', 'CREATED'],
        (each) => [
          each.id,
          each.state,
          each.sandboxName,
          each.steps,
          [...new Set(each.findings.map(({ guardrail }) => guardrail))].join() || null,
          each.createdAt,
        ],
      ),
    )

  command(run, 'get <run>', 'show a run').action(async (id: string, options: JsonOption) =>
    print(options, await new Catnap().runs.get(id)),
  )

  command(run, 'cancel <run>', 'cancel a run').action(async (id: string, options: JsonOption) => {
    const cancelled = await new Catnap().runs.cancel(id)
    print(options, cancelled, cancelled.state)
  })

  command(run, 'rm <run>', 'delete a run that has ended').action(async (id: string, options: JsonOption) => {
    await new Catnap().runs.delete(id)
    printIfJson(options, { deleted: id })
  })

  command(run, 'queue', 'show how many runs run and wait')
    .option(
      '--concurrency <n>',
      'set how many may run at once',
      wholeNumber(LIMITS.runsAtOnce.min, LIMITS.runsAtOnce.max),
    )
    .action(async ({ json, concurrency }: JsonOption & { concurrency?: number }) =>
      print({ json }, await new Catnap().runs.queue({ concurrency })),
    )

  addResultCommands(run)
}
