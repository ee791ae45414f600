import type { Command } from 'commander'
import type { Process, ProcessStatus } from '../../sdk/index.ts'
import { passInput, printOutput, statusOf, toCmd } from '../foreground.ts'
import { command, type JsonOption, print, printIfJson, printList } from '../output.ts'
import { parseNumber, wholeNumber } from '../values.ts'
import {
  envOf,
  type EnvOptions,
  findSandbox,
  type RunOptions,
  runOptionsOf,
  withEnv,
  withRunOptions,
} from './options.ts'

export interface LogOptions extends JsonOption {
  follow?: boolean
  offset?: number
  tailBytes?: number
}

const STILL_RUNNING_STATUS = 124

async function findProcess(reference: string, id: string): Promise<Process> {
  return (await findSandbox(reference)).processes.get(id)
}

function outcomeOf({ state, reason, exitCode, signal }: ProcessStatus): string {
  return state === 'running' ? state : `${reason} ${exitCode ?? signal ?? ''}`.trimEnd()
}

export function withLogOptions(target: Command): Command {
  const count = wholeNumber(0, Number.MAX_SAFE_INTEGER)
  return target
    .option('-f, --follow', 'go on until it ends')
    .option('--offset <bytes>', 'start here', count)
    .option('--tail-bytes <bytes>', 'start this far before the end', count)
}

export async function printLogs(
  remote: Process,
  { json, follow = false, offset, tailBytes }: LogOptions,
): Promise<void> {
  const options = { follow, offset, tailBytes }
  if (json) for await (const event of remote.text(options)) console.log(JSON.stringify(event))
  else await printOutput(remote, options)
}

export function addProcessCommands(parent: Command): void {
  const group = parent.command('process').description("start and follow a sandbox's processes")

  withRunOptions(withEnv(command(group, 'start <sandbox> <command...>', 'start a command and print its id')))
    .usage('[options] <sandbox> -- <command...>')
    .option('--keep-awake', 'keep the sandbox awake while it runs')
    .option('-t, --tty', 'give it a terminal, which `connect` can join')
    .action(
      async (
        reference: string,
        words: string[],
        options: JsonOption & RunOptions & EnvOptions & { keepAwake?: boolean; tty?: boolean },
      ) => {
        const settings = {
          ...runOptionsOf(options),
          env: envOf(options),
          keepAwake: options.keepAwake,
          pty: options.tty,
        }
        const { info } = await (await findSandbox(reference)).processes.start(toCmd(words), settings)
        print(options, info, info.id)
      },
    )

  command(group, 'list <sandbox>', 'list running processes, newest first')
    .alias('ls')
    .option('-a, --all', 'and those that have ended')
    .action(async (reference: string, options: JsonOption & { all?: boolean }) => {
      const infos = (await (await findSandbox(reference)).processes.list()).map(({ info }) => info)
      printList(
        options,
        infos.filter(({ state }) => options.all || state === 'running'),
        ['ID', 'PID', 'STATE', 'TERMINAL', 'STARTED', 'COMMAND'],
        (info) => [
          info.id,
          info.pid,
          outcomeOf(info),
          info.pty && `${info.pty.rows}x${info.pty.cols}`,
          info.startedAt,
          info.cmd.slice(0, 80) || '(shell)',
        ],
      )
    })

  command(group, 'get <sandbox> <process>', 'show a process').action(
    async (reference: string, id: string, options: JsonOption) =>
      print(options, (await findProcess(reference, id)).info),
  )

  withLogOptions(command(group, 'logs <sandbox> <process>', 'print its output')).action(
    async (reference: string, id: string, options: LogOptions) => printLogs(await findProcess(reference, id), options),
  )

  command(group, 'wait <sandbox> <process>', 'wait for its end, and exit with its status')
    .option('--timeout <seconds>', `stop waiting after this long, with status ${STILL_RUNNING_STATUS}`, parseNumber)
    .action(async (reference: string, id: string, options: JsonOption & { timeout?: number }) => {
      const status = await (await findProcess(reference, id)).wait({ timeoutSeconds: options.timeout })
      print(options, status, outcomeOf(status))
      process.exitCode = status.state === 'running' ? STILL_RUNNING_STATUS : statusOf(status)
    })

  command(group, 'stdin <sandbox> <process>', "pass this program's input to it")
    .option('--eof', 'then close its input')
    .action(async (reference: string, id: string, options: JsonOption & { eof?: boolean }) => {
      const remote = await findProcess(reference, id)
      await passInput(remote, { eof: options.eof ?? false })
      printIfJson(options, remote.info)
    })

  command(group, 'kill <sandbox> <process>', 'send a signal to it and its descendants')
    .option('-s, --signal <signal>', 'such as TERM, INT or 9', 'KILL')
    .action(async (reference: string, id: string, options: JsonOption & { signal: string }) => {
      const info = await (await findProcess(reference, id)).signal(options.signal)
      printIfJson(options, info)
    })

  command(group, 'rm <sandbox> <process>', 'kill it, and free its output').action(
    async (reference: string, id: string, options: JsonOption) => {
      await (await findProcess(reference, id)).remove()
      printIfJson(options, { removed: id })
    },
  )
}
