import type { z } from 'zod'
import { fromBase64 } from '../../protocol/bytes.ts'
import { ApiError, isErrorCode } from '../../protocol/errors.ts'
import { ExecResult, type Exit } from '../../protocol/exec.ts'
import type { MachineOutput } from '../../protocol/host-api.ts'
import { idFrom } from '../../protocol/ids.ts'
import { type ErrorLine, readLines } from '../../protocol/lines.ts'
import { offsetAfter } from '../../protocol/output.ts'
import { type OutputLine, Process } from '../../protocol/processes.ts'
import type { Env } from '../env.ts'
import { toRun } from '../relay/commands.ts'
import type { SandboxRequest } from '../sandboxes/actions.ts'
import { RemoteSandbox } from '../sandboxes/remote.ts'
import type { Journal } from './journal.ts'
import { BuildFailure, type BuildOrder } from './order.ts'

const SHOWN_LENGTH = 4000
const MAX_MARK_LENGTH = 200

/** One stretch of work on a build. */
export interface Shift {
  env: Env
  order: BuildOrder
  journal: Journal
  /** Fires when the stretch is over, or the build is. */
  signal: AbortSignal
}

export function step<Value>({ journal, signal }: Shift, name: string, work: () => Promise<Value>): Promise<Value> {
  return journal.once(name, signal, work)
}

interface Progress {
  offset: number
  /** Where its output begins in the log, or the part of that after its last mark. */
  logStart: number
  /** The start of the line that it is printing. */
  line: string
  mark: string | null
}

export interface Ran {
  /** Null if it succeeded. Otherwise it completes "it …". */
  failure: string | null
  /** The last line that matched `marks`. */
  mark: string | null
  /** The end of what it printed after that. */
  output: string
}

function failureOf({ exitCode, reason }: Exit): string | null {
  if (exitCode === 0) return null
  if (reason === 'oom') return 'ran out of memory; raise builder.memoryMiB'
  return reason === 'exited' ? `exited with status ${exitCode}` : `ended by ${reason}`
}

function couldNot(what: string, failure: string, output: string): BuildFailure {
  return new BuildFailure(`The builder could not ${what}: ${output.split('\n').at(-1) || `it ${failure}`}`, { output })
}

/** A build's commands in its builder sandbox. Each has a name, and runs once however often it is asked for. */
export class Workshop {
  readonly shift: Shift
  readonly #sandbox: RemoteSandbox

  constructor(shift: Shift, sandboxId: string) {
    this.shift = shift
    this.#sandbox = new RemoteSandbox({ ...shift, projectId: shift.order.projectId }, sandboxId)
  }

  call<Schema extends z.ZodType>(request: SandboxRequest, schema: Schema): Promise<z.infer<Schema>> {
    return this.#sandbox.call(request, schema)
  }

  write(path: string, content: () => Promise<Uint8Array | string> | string, name = `write ${path}`): Promise<void> {
    return step(this.shift, name, async () => {
      await this.#sandbox.write({ path, sudo: true }, await content())
    })
  }

  async #launch<Schema extends z.ZodType>(
    op: 'exec' | 'start',
    name: string,
    cmd: string[],
    schema: Schema,
  ): Promise<z.infer<Schema>> {
    const id = await idFrom('process', `${this.shift.order.id} ${name}`)
    return this.call({ kind: 'guest', ...toRun(op, { cmd, cwd: '/', user: 'root', stdin: '' }, id) }, schema)
  }

  /** Returns what a command prints, which stays out of the log. `what` completes "The builder could not …". */
  read(what: string, cmd: string[]): Promise<string> {
    return step(this.shift, what, async () => {
      const { stdout, stderr, truncated, ...exit } = await this.#launch('exec', what, cmd, ExecResult)
      const output = stderr.trim().slice(-SHOWN_LENGTH)
      const failure = failureOf(exit) ?? (truncated ? 'printed too much' : null)
      if (failure) throw couldNot(what, failure, output)
      return stdout
    })
  }

  /** Runs a command with its output in the log. */
  run(name: string, cmd: string[], marks?: RegExp): Promise<Ran> {
    const { journal } = this.shift
    return step(this.shift, name, async () => {
      const { id } = await this.#launch('start', name, cmd, Process)
      const first: Progress = { offset: 0, logStart: journal.length, line: '', mark: null }
      const progress = journal.recall<Progress>(`progress ${name}`)?.value ?? first
      const exit = await this.#follow(id, progress, marks, () => journal.note(`progress ${name}`, progress))
      if (progress.line !== '') journal.write('\n')
      const { text } = journal.read(Math.max(progress.logStart, journal.length - SHOWN_LENGTH))
      return { failure: failureOf(exit), mark: progress.mark, output: text.trim().toWellFormed() }
    })
  }

  /** As `run`, for a command whose failure needs no more explanation than its last line. */
  async do(what: string, cmd: string[]): Promise<void> {
    const { failure, output } = await this.run(what, cmd)
    if (failure) throw couldNot(what, failure, output)
  }

  async #follow(processId: string, progress: Progress, marks: RegExp | undefined, save: () => void): Promise<Exit> {
    const { journal, signal } = this.shift
    const json: MachineOutput = {
      processId,
      offset: progress.offset,
      follow: true,
      passive: false,
      wake: true,
      untilStandby: false,
    }
    const { body } = await this.#sandbox.send(() => ({ method: 'POST', path: '/output', json }))
    const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() }
    for await (const line of readLines<OutputLine | ErrorLine>(body, signal)) {
      if (line.type === 'exit') return line
      if (line.type === 'error') throw new ApiError(isErrorCode(line.code) ? line.code : 'unavailable', line.message)
      if ('data' in line) {
        const text = decoders[line.type].decode(fromBase64(line.data), { stream: true })
        advance(progress, text, journal.length, marks)
        journal.write(text)
      }
      progress.offset = offsetAfter(line) ?? progress.offset
      save()
    }
    signal.throwIfAborted()
    throw new ApiError('unavailable', "The builder's output was cut off.")
  }
}

/** Takes in text that is about to be written at `position` in the log. */
export function advance(progress: Progress, text: string, position: number, marks?: RegExp): void {
  let end = position
  for (const piece of text.split(/(?<=\n)/)) {
    end += piece.length
    progress.line = (progress.line + piece).slice(0, MAX_MARK_LENGTH)
    if (!piece.endsWith('\n')) break
    if (marks?.test(progress.line)) [progress.mark, progress.logStart] = [progress.line.trimEnd(), end]
    progress.line = ''
  }
}
