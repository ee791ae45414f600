import { type Command, InvalidArgumentError } from 'commander'
import { ID_FORM } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { Catnap, type Diff, type ForkSettings, type Sandbox } from '../../sdk/index.ts'
import { command, type JsonOption, print, printable, printIfJson, printList, table } from '../output.ts'
import { addLabel, addText, type OrNever, orNever, orNull, parseNumber, parseTime, wholeNumber } from '../values.ts'
import { envOf, type EnvOptions, findSandbox, type Texts, withEnv } from './options.ts'
import { printState } from './sandbox.ts'

interface CheckpointOptions extends JsonOption {
  name?: string
  expiresAt?: OrNever<string>
  diskOnly?: boolean
}

interface ForkOptions extends JsonOption, EnvOptions {
  count?: number
  name?: string[]
  label?: Texts
  ephemeralFs?: boolean
  standby?: boolean
  hook?: string
  hookTimeout?: number
}

const MARKS = { added: 'A', changed: 'M', removed: 'D', unchanged: ' ' }

function withNameAndExpiry(target: Command): Command {
  return target
    .option('--name <name>', 'a name to use in place of the id')
    .option('--expires-at <time|never>', 'a time, or a span such as 12h or 7d (default: 30d)', orNever(parseTime))
}

function withForkOptions(target: Command): Command {
  return withEnv(target)
    .option(
      '-n, --count <n>',
      'how many copies (default: 1)',
      wholeNumber(LIMITS.forkCopies.min, LIMITS.forkCopies.max),
    )
    .option('--name <name>', 'make a copy of this name; repeatable', addText)
    .option('-l, --label <key=value>', 'a label for every copy; repeatable', addLabel)
    .option('--ephemeral-fs', "never upload the copies' memory or disks")
    .option('--standby', 'leave the copies asleep until they are called')
    .option('--hook <command>', 'run this in each copy before its inherited processes go on')
    .option('--hook-timeout <seconds>', 'how long the hook may take (default: 60)', parseNumber)
}

function forkSettingsOf(options: ForkOptions): ForkSettings {
  const {
    count,
    name: names,
    label: labels,
    ephemeralFs: ephemeral,
    standby,
    hook,
    hookTimeout: timeoutSeconds,
  } = options
  if (names && count !== undefined) throw new InvalidArgumentError('Give --count or --name, but not both.')
  const copies = (names ?? Array.from({ length: count ?? 1 }, () => null)).map((name) => ({
    name,
    env: envOf(options),
    labels,
    ephemeral,
  }))
  return { copies, standby, hook: hook === undefined ? undefined : { cmd: hook, timeoutSeconds } }
}

function printCopies(options: JsonOption, copies: Sandbox[]): void {
  print(options, { items: copies.map(({ info }) => info) }, copies.map(({ id }) => id).join('\n'))
}

function toMiB(bytes: number | null): string | null {
  return bytes === null ? null : `${(bytes / 2 ** 20).toFixed(1)} MiB`
}

function printDiff(options: JsonOption & { patch?: boolean }, diff: Diff): void {
  if (options.json) return print(options, diff)
  // Piped, a patch keeps its carriage returns and the like, so that it can be applied.
  const safe = (text: string): string => (process.stdout.isTTY ? text.replaceAll(/[^\t\n]+/g, printable) : text)
  for (const { change, path, type, patch } of diff.items)
    process.stdout.write(
      patch ? safe(patch) : `${MARKS[change]} ${printable(path)}${type === 'directory' ? '/' : ''}\n`,
    )
  if (diff.truncated) console.error('catnap: there are more changes. Look at less with --path.')
  const rows = (diff.processes ?? []).map((each) => [
    MARKS[each.change],
    each.pid,
    toMiB(each.memoryBytesBefore),
    toMiB(each.memoryBytesAfter),
    each.cmd,
  ])
  if (rows.length > 0) console.log(`\n${table([['', 'PID', 'BEFORE', 'AFTER', 'COMMAND'], ...rows])}`)
}

export function addHistoryCommands(sandbox: Command): void {
  withNameAndExpiry(command(sandbox, 'checkpoint <sandbox>', 'take a checkpoint and print its id'))
    .alias('snapshot')
    .option('--disk-only', 'leave out its processes and memory')
    .action(async (reference: string, { json, expiresAt, ...rest }: CheckpointOptions) => {
      const checkpoint = await (await findSandbox(reference)).checkpoint({ ...rest, expiresAt: orNull(expiresAt) })
      print({ json }, checkpoint, checkpoint.id)
    })

  command(sandbox, 'rollback <sandbox> <checkpoint>', 'put a sandbox back to a checkpoint').action(
    async (reference: string, checkpoint: string, options: JsonOption) =>
      printState(options, await (await findSandbox(reference)).rollback(checkpoint)),
  )

  withForkOptions(command(sandbox, 'fork <sandbox>', 'copy a sandbox with its processes, and print the ids')).action(
    async (reference: string, options: ForkOptions) => {
      const settings = forkSettingsOf(options)
      printCopies(options, await (await findSandbox(reference)).fork(settings))
    },
  )

  command(sandbox, 'diff <sandbox> <from> [to]', 'what changed from a checkpoint to another, or until now')
    .option('--path <folder>', 'only what is in here')
    .option('-p, --patch', 'show how text files changed')
    .option('--no-processes', 'leave out the processes')
    .action(
      async (
        reference: string,
        from: string,
        to: string | undefined,
        options: JsonOption & { path?: string; patch?: boolean; processes: boolean },
      ) => {
        const { path, patch: patches, processes } = options
        printDiff(options, await (await findSandbox(reference)).diff({ from, to, path, patches, processes }))
      },
    )
}

export function addCheckpointCommands(program: Command): void {
  const parent = program.command('checkpoint').description('manage checkpoints; `sandbox checkpoint` takes one')

  command(parent, 'list', 'list checkpoints, newest first')
    .alias('ls')
    .option('--sandbox <sandbox>', 'only those of this sandbox; give its id if it is deleted')
    .action(async ({ sandbox: reference, ...options }: JsonOption & { sandbox?: string }) => {
      const sandbox = reference === undefined || ID_FORM.test(reference) ? reference : (await findSandbox(reference)).id
      const all = await Array.fromAsync(new Catnap().checkpoints.list({ sandbox }))
      printList(options, all, ['ID', 'NAME', 'SANDBOX', 'HOLDS', 'SIZE', 'CREATED', 'EXPIRES'], (each) => [
        each.id,
        each.name,
        each.sandboxId,
        each.diskOnly ? 'disk' : 'disk, memory',
        toMiB(each.storedBytes),
        each.createdAt,
        each.expiresAt ?? 'never',
      ])
    })

  command(parent, 'get <checkpoint>', 'show a checkpoint').action(async (reference: string, options: JsonOption) =>
    print(options, await new Catnap().checkpoints.get(reference)),
  )

  withNameAndExpiry(command(parent, 'update <checkpoint>', "change a checkpoint's name or expiry")).action(
    async (reference: string, { json, name, expiresAt }: CheckpointOptions) =>
      print({ json }, await new Catnap().checkpoints.update(reference, { name, expiresAt: orNull(expiresAt) })),
  )

  withForkOptions(command(parent, 'fork <checkpoint>', 'make sandboxes from a checkpoint, and print their ids')).action(
    async (reference: string, options: ForkOptions) =>
      printCopies(options, await new Catnap().checkpoints.fork(reference, forkSettingsOf(options))),
  )

  command(parent, 'rm <checkpoint>', 'delete a checkpoint').action(async (reference: string, options: JsonOption) => {
    await new Catnap().checkpoints.delete(reference)
    printIfJson(options, { deleted: reference })
  })
}
