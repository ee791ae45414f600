import { z } from 'zod'
import { fromBase64, joinBytes } from '../../protocol/bytes.ts'
import { ApiError } from '../../protocol/errors.ts'
import { Exec } from '../../protocol/exec.ts'
import { ANY_COUNT, integer, systemText } from '../../protocol/fields.ts'
import { idPattern } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { Process } from '../../protocol/processes.ts'
import { toMs, toRun } from '../relay/commands.ts'
import { followOutput } from '../relay/feeds.ts'
import type { RemoteSandbox } from '../sandboxes/remote.ts'
import { HEAD_BYTES, headOf, TAIL_BYTES, textOf, withoutMiddle } from './excerpts.ts'
import { READS, RUNS_CODE, sandboxTool } from './tool.ts'

const { mcpTextBytes, mcpWaitSeconds } = LIMITS
const WaitSeconds = z.number().min(0).max(mcpWaitSeconds.max)

async function after(sandbox: RemoteSandbox, id: string, waitSeconds: number): Promise<Process> {
  if (waitSeconds > 0) await sandbox.ask({ op: 'wait', id, timeoutMs: toMs(waitSeconds) }, z.unknown())
  return sandbox.ask({ op: 'getProcess', id }, Process)
}

/** It starts later than asked if the first bytes are no longer kept. */
async function readOutput(
  sandbox: RemoteSandbox,
  { id, generation }: Process,
  offset: number,
  count: number,
): Promise<{ offset: number; bytes: Uint8Array }> {
  const pieces: Uint8Array[] = []
  let [start, length] = [offset, 0]
  for await (const line of followOutput(sandbox, { processId: id, generation, offset, follow: false })) {
    if (line.type === 'gap' && length === 0) start = line.offset + line.bytes
    else if (line.type === 'gap') break
    if (!('data' in line)) continue
    const piece = fromBase64(line.data)
    pieces.push(piece)
    if ((length += piece.length) >= count) break
  }
  return { offset: start, bytes: joinBytes(pieces).subarray(0, count) }
}

function howToRead({ id }: Process, offset: number): string {
  return `Call read_output with processId "${id}" and offset ${offset}`
}

function statusOf(process: Process, offset: number): string {
  const { exitCode, signal, reason, pid } = process
  if (reason === null) return `[Still running, as pid ${pid}. ${howToRead(process, offset)} to wait for more.]`
  if (reason === 'exited') return `[Exit code ${exitCode}]`
  return `[${{ signaled: `Killed by ${signal}`, timeout: 'Killed at its timeout', oom: 'Killed: the sandbox ran out of memory', interrupted: 'Interrupted' }[reason]}]`
}

function joined(text: string, note: string): string {
  return text === '' || text.endsWith('\n') ? text + note : `${text}\n${note}`
}

async function pageFrom(sandbox: RemoteSandbox, process: Process, asked: number): Promise<string> {
  const { outputBytes } = process
  if (asked > outputBytes) throw new ApiError('range_not_satisfiable', `The output has only ${outputBytes} bytes.`)
  const { offset, bytes } = await readOutput(sandbox, process, asked, mcpTextBytes + 1)
  const page = headOf(bytes, mcpTextBytes)
  const next = offset + page.length
  const gap = offset > asked ? `[${offset - asked} bytes are no longer kept.]\n` : ''
  const more = `[${outputBytes - next} more bytes. ${howToRead(process, next)} to go on.]`
  return joined(gap + textOf(page), next < outputBytes ? more : statusOf(process, next))
}

async function overview(sandbox: RemoteSandbox, process: Process): Promise<string> {
  const { outputBytes: totalBytes } = process
  if (totalBytes <= mcpTextBytes) return pageFrom(sandbox, process, 0)
  const [start, end] = await Promise.all([
    readOutput(sandbox, process, 0, HEAD_BYTES + 1),
    readOutput(sandbox, process, totalBytes - TAIL_BYTES, TAIL_BYTES),
  ])
  const ends = { start: start.offset === 0 ? start.bytes : new Uint8Array(), end: end.bytes, totalBytes }
  return joined(
    withoutMiddle(ends, (offset) => `${howToRead(process, offset)} to read them.`),
    statusOf(process, totalBytes),
  )
}

const exec = sandboxTool(
  {
    name: 'exec',
    title: 'Run a command',
    description:
      'Runs a bash command in a sandbox, and returns its stdout and stderr together, with its exit code. Each call has a new shell with no ' +
      `input, so cd and export do not last. Of more than ${mcpTextBytes} bytes it shows the start and the end. A command that is unfinished ` +
      'after waitSeconds is not killed: read_output follows it.',
    annotations: RUNS_CODE,
    input: {
      command: systemText(LIMITS.argumentBytes).min(1),
      cwd: Exec.shape.cwd.describe("By default the user's home."),
      waitSeconds: WaitSeconds.default(mcpWaitSeconds.byDefault).describe(
        'How long to wait for its end. For a server, give 1 or 2.',
      ),
      timeoutSeconds: Exec.shape.timeoutSeconds.describe('Kills it after this long. By default it has no limit.'),
    },
  },
  async (sandbox, { command: cmd, waitSeconds, ...settings }) => {
    const { id } = await sandbox.call({ kind: 'guest', ...toRun('start', { cmd, stdin: '', ...settings }) }, Process)
    return overview(sandbox, await after(sandbox, id, waitSeconds))
  },
)

const output = sandboxTool(
  {
    name: 'read_output',
    title: "Read a command's output",
    description: `Reads more of the output of a command that exec started, ${mcpTextBytes} bytes at a time, and says whether it has ended.`,
    annotations: READS,
    input: {
      processId: z.string().regex(idPattern('process'), 'must be the processId that exec gave'),
      offset: integer(ANY_COUNT)
        .optional()
        .describe('The first byte to read. Without it, the start and the end are shown.'),
      waitSeconds: WaitSeconds.default(10).describe('How long to wait first, if it is still running.'),
    },
  },
  async (sandbox, { processId, offset, waitSeconds }) => {
    const now = await after(sandbox, processId, 0)
    const hasPage = now.outputBytes - (offset ?? Infinity) >= mcpTextBytes
    const process = now.state === 'exited' || hasPage ? now : await after(sandbox, processId, waitSeconds)
    return offset === undefined ? overview(sandbox, process) : pageFrom(sandbox, process, offset)
  },
)

export const COMMAND_TOOLS = [exec, output]
