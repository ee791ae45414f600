// A sandbox's process as if it were this program's own.
import { isDeepStrictEqual } from 'node:util'
import { InvalidArgumentError } from 'commander'
import { messageOf } from '../protocol/errors.ts'
import { signalNumber } from '../protocol/signals.ts'
import { hasCode, type Exit, type OutputOptions, type Process, type Sandbox, type StartOptions } from '../sdk/index.ts'
import { beforeLeaving, forwardSignal, leave } from './leaving.ts'
import { printable, write } from './output.ts'

/** As with `timeout` and `docker run`, these two are set apart from the command's own. */
const TIMED_OUT_STATUS = 124
export const FAILED_STATUS = 125

export function statusOf({
  reason,
  exitCode,
  signal,
}: Pick<Exit, 'exitCode' | 'signal'> & { reason: string | null }): number {
  if (reason === 'timeout') return TIMED_OUT_STATUS
  const number = signal && signalNumber(signal)
  return exitCode ?? (number ? 128 + number : FAILED_STATUS)
}

export function exitAs(exit: Exit): void {
  process.exitCode = statusOf(exit)
  if (exit.reason !== 'exited')
    console.error(`catnap: the command did not exit by itself: ${exit.reason} ${exit.signal ?? ''}`.trimEnd())
}

/** One word is a script for bash. Several must end the command line, or a flag of theirs was taken for ours. */
export function toCmd(words: string[]): string | string[] | undefined {
  if (words.length > 1 && !isDeepStrictEqual(words, process.argv.slice(-words.length)))
    throw new InvalidArgumentError("Put catnap's flags first, then --, and then the command with its own.")
  return words.length > 1 ? words : words[0]
}

/** Null if the process still runs. */
export async function printOutput(remote: Process, options?: OutputOptions): Promise<Exit | null> {
  for await (const event of remote.output(options)) {
    if (event.type === 'exit') return event
    if (event.type === 'gap') console.error(`catnap: ${event.bytes} bytes of output are no longer kept`)
    if ('data' in event) await write(process[event.type], event.data)
  }
  return null
}

export async function passInput(remote: Process, { eof = true } = {}): Promise<void> {
  for await (const chunk of process.stdin) await remote.write(chunk)
  if (eof) await remote.closeInput()
}

function unlessGone(error: unknown): void {
  if (!hasCode(error, 'not_found', 'wrong_state')) throw error
}

/** Its output is this program's, and so are its signals and, if asked for, its input. */
export async function runAttached(
  sandbox: Sandbox,
  cmd: string | string[],
  options: StartOptions,
  hasInput: boolean,
): Promise<Exit | null> {
  const starting = sandbox.processes.start(cmd, { ...options, foreground: true, stdin: hasInput ? undefined : '' })
  using _killer = beforeLeaving(async () => (await starting).signal('SIGKILL').catch(unlessGone))
  const remote = await starting
  let isOver = false
  const fail = (error: unknown): void => {
    // A command need not read all of its input.
    if (isOver || hasCode(error, 'input_closed')) return
    console.error(`catnap: ${printable(messageOf(error))}`)
    void leave(FAILED_STATUS)
  }
  using _forwarder = forwardSignal((signal) => void remote.signal(signal).catch(fail))
  if (hasInput) passInput(remote).catch(fail)
  try {
    return await printOutput(remote)
  } finally {
    isOver = true
    if (hasInput) process.stdin.destroy()
  }
}
