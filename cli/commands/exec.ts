import { type Command, InvalidArgumentError } from 'commander'
import { messageOf } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { readLimited } from '../../protocol/parse.ts'
import { Catnap, type Sandbox } from '../../sdk/index.ts'
import { exitAs, runAttached, statusOf, toCmd } from '../foreground.ts'
import { beforeLeaving } from '../leaving.ts'
import { command, type JsonOption, print, printable } from '../output.ts'
import { runShell, type ShellOptions } from '../shell.ts'
import {
  type CreateOptions,
  envOf,
  type EnvOptions,
  findSandbox,
  type RunOptions,
  runOptionsOf,
  settingsOf,
  type Texts,
  withCreateSettings,
  withEnv,
  withRunOptions,
} from './options.ts'

interface ExecOptions extends JsonOption, RunOptions {
  stdin?: boolean
  tty?: boolean
  /** The sandbox is deleted afterwards. */
  isLast?: boolean
}

async function readStdin(): Promise<string> {
  const advice = 'Without --json it may be any bytes, of any size.'
  const bytes = await readLimited(process.stdin, LIMITS.stdinBytes).catch((cause: unknown) => {
    throw new Error(`The input could not be read within its limit of ${LIMITS.stdinBytes} bytes. ${advice}`, { cause })
  })
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes)
  } catch (cause) {
    throw new Error(`The input is not UTF-8 text. ${advice}`, { cause })
  }
}

export async function connect(sandbox: Sandbox, options: ShellOptions = {}): Promise<void> {
  const exit = await runShell(sandbox, options)
  if (exit) exitAs(exit)
}

/** Before anything is made, so that a mistake costs nothing. */
function readCommand(words: string[], { tty, json, user }: ExecOptions): string | string[] {
  if (tty && json) throw new InvalidArgumentError('--tty cannot be given with --json.')
  if (tty && user) throw new InvalidArgumentError('--tty cannot be given with --user. Use sudo in the terminal.')
  return toCmd(words) ?? ''
}

async function execute(sandbox: Sandbox, cmd: string | string[], env: Texts, options: ExecOptions): Promise<void> {
  const { json, stdin = false, tty } = options
  const settings = { ...runOptionsOf(options), env }
  if (tty) return connect(sandbox, { ...settings, cmd, canDetach: !options.isLast, hasInput: stdin })
  if (json) {
    const result = await sandbox.exec(cmd, { ...settings, stdin: stdin ? await readStdin() : undefined })
    process.exitCode = statusOf(result)
    return print({ json }, result)
  }
  const exit = await runAttached(sandbox, cmd, settings, stdin)
  if (exit) exitAs(exit)
}

async function run(words: string[], options: ExecOptions & CreateOptions): Promise<void> {
  const cmd = readCommand(words, options)
  const creating = new Catnap().sandboxes.create(settingsOf(options))
  const remove = async (): Promise<void> => {
    const sandbox = await creating
    await sandbox[Symbol.asyncDispose]().catch((error: unknown) =>
      console.error(
        `catnap: the sandbox was not deleted, so run \`catnap sandbox rm ${sandbox.id}\`. ${printable(messageOf(error))}`,
      ),
    )
  }
  using _remover = beforeLeaving(remove)
  await execute(await creating, cmd, {}, { ...options, isLast: true }).finally(remove)
}

async function newestTerminal(sandbox: Sandbox): Promise<string> {
  const found = (await sandbox.processes.list()).find(({ info }) => info.pty && info.state === 'running')
  if (!found) throw new Error('The sandbox has no open terminal.')
  return found.id
}

function withExecOptions(target: Command): Command {
  return withRunOptions(target)
    .option('-i, --stdin', "pass this program's input to it")
    .option('-t, --tty', 'run it in a terminal')
}

export function addExecCommands(parent: Command): void {
  withExecOptions(
    withEnv(
      command(
        parent,
        'exec <sandbox> <command...>',
        'run a command and exit with its status; one word is a bash script',
      ),
    ),
  )
    .usage('[options] <sandbox> -- <command...>')
    .action(async (reference: string, words: string[], options: ExecOptions & EnvOptions) => {
      const cmd = readCommand(words, options)
      await execute(await findSandbox(reference), cmd, envOf(options), options)
    })

  withExecOptions(
    withCreateSettings(command(parent, 'run <command...>', 'run a command in a new sandbox, and then delete that')),
  )
    .usage('[options] -- <command...>')
    .action(run)

  parent
    .command('connect <sandbox> [process]')
    .description('open a shell, or join a terminal; Ctrl-] detaches')
    .option('--last', 'join the newest open terminal')
    .option('--read-only', 'watch without typing; by default the newest open terminal')
    .option('--as <name>', 'the name that other clients see')
    .action(
      async (
        reference: string,
        given: string | undefined,
        options: { last?: boolean; readOnly?: boolean; as?: string },
      ) => {
        const sandbox = await findSandbox(reference)
        const processId = given ?? (options.last || options.readOnly ? await newestTerminal(sandbox) : undefined)
        await connect(sandbox, { processId, access: options.readOnly ? 'read' : 'write', name: options.as })
      },
    )
}
