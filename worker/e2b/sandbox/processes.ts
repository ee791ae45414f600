// E2B's commands and terminals, which it names by their pids.
import { Code, ConnectError } from '@connectrpc/connect'
import type { Hono } from 'hono'
import { z } from 'zod'
import { ApiError } from '../../../protocol/errors.ts'
import type { Exit } from '../../../protocol/exec.ts'
import { byteLength, Env, listOf } from '../../../protocol/fields.ts'
import { Note } from '../../../protocol/guest-results.ts'
import { newId } from '../../../protocol/ids.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { parseInput } from '../../../protocol/parse.ts'
import { DEFAULT_WINDOW, InputFields, Process, StartProcess, Window } from '../../../protocol/processes.ts'
import type { AppEnv } from '../../http/route.ts'
import { toRun, toSignal } from '../../relay/commands.ts'
import { followOutput } from '../../relay/feeds.ts'
import type { RemoteSandbox } from '../../sandboxes/remote.ts'
import { serverStream, streaming, type StreamRpc, unary } from './rpc.ts'

const SERVICE = 'process.Process'
/** Spelt as JSON once more, it must fit one of the channel's records. */
const MAX_NOTE_BYTES = 16 << 10
const SIGNAL_WORDS: Record<string, string> = {
  SIGKILL: 'killed',
  SIGTERM: 'terminated',
  SIGINT: 'interrupt',
  SIGHUP: 'hangup',
}

/** A size of 0 is left out, and is what a client without a terminal of its own sends. */
const Pty = z
  .object({ size: z.object(Window.shape).partial().optional() })
  .transform(({ size }): Window => ({ ...DEFAULT_WINDOW, ...size }))
const Config = z.object({
  cmd: z.string(),
  args: z.array(z.string()).default([]),
  envs: Env.default({}),
  cwd: z.string().optional(),
})
const Listed = z.object({ config: Config, tag: z.string().max(1000).optional() })
type Listed = z.infer<typeof Listed>

const Selector = z.union([z.object({ pid: z.int() }), z.object({ tag: z.string() })], 'must have a pid or a tag')
type Selector = z.infer<typeof Selector>
const Selecting = z.object({ process: Selector })
const Input = z
  .object({ stdin: InputFields.shape.data, pty: InputFields.shape.data })
  .transform(({ stdin, pty }) => stdin ?? pty ?? '')

const Start = z.object({
  process: Config,
  pty: Pty.optional(),
  tag: Listed.shape.tag,
  stdin: z.boolean().default(true),
})
const Signal = z
  .literal(['SIGNAL_SIGKILL', 'SIGNAL_SIGTERM', 9, 15])
  .transform((signal) => (typeof signal === 'string' ? signal.slice('SIGNAL_'.length) : signal))
const InputEvent = z.object({ start: Selecting.optional(), data: z.object({ input: Input }).optional() })

/** A command that is too long for it is listed by its start alone. */
function noteOf({ config, tag }: Listed): string {
  const whole = JSON.stringify({ config, tag })
  if (byteLength(whole) <= MAX_NOTE_BYTES) return whole
  const [cmd, ...args] = [config.cmd, ...config.args.slice(0, 4)].map((text) => text.slice(0, 400))
  return JSON.stringify({ config: { cmd, args }, tag })
}

async function list(sandbox: RemoteSandbox): Promise<(Listed & { pid: number })[]> {
  const { items } = await sandbox.ask({ op: 'listNotes' }, listOf(Note))
  return items.map(({ pid, note }) => ({ ...Listed.parse(JSON.parse(note)), pid })).toReversed()
}

async function idOf(sandbox: RemoteSandbox, selector: Selector): Promise<string> {
  const pid = 'pid' in selector ? selector.pid : (await list(sandbox)).find(({ tag }) => tag === selector.tag)?.pid
  if (pid === undefined) throw new ApiError('process_not_found', 'The sandbox has no process with that tag.')
  return String(pid)
}

async function find(sandbox: RemoteSandbox, selector: Selector): Promise<Process> {
  return sandbox.ask({ op: 'getProcess', id: await idOf(sandbox, selector) }, Process)
}

async function feed(sandbox: RemoteSandbox, id: string, { data, eof }: InputFields): Promise<object> {
  const request = { op: 'input', id, input: { writer: newId('client'), offset: 0, eof } } as const
  await sandbox.call({ kind: 'guest', request, body: { data } }, z.unknown())
  return {}
}

function endOf({ exitCode, signal, reason }: Exit): object {
  if (reason === 'timeout')
    throw new ConnectError('The command ran out of time, and was killed.', Code.DeadlineExceeded)
  const statuses = {
    exited: `exit status ${exitCode}`,
    signaled: `signal: ${SIGNAL_WORDS[signal ?? ''] ?? signal}`,
    oom: 'signal: killed (out of memory)',
    interrupted: 'interrupted: the sandbox lost its processes',
  }
  const status = statuses[reason]
  return { exitCode: exitCode ?? -1, exited: exitCode !== null, status, error: exitCode === 0 ? undefined : status }
}

async function* eventsOf({ sandbox, signal }: StreamRpc, process: Process, offset: number): AsyncGenerator<object> {
  const { id: processId, pid, generation, pty } = process
  yield { event: { start: { pid } } }
  for await (const line of followOutput(sandbox, { processId, offset, generation, follow: true }, signal)) {
    if ('data' in line) yield { event: { data: { [pty ? 'pty' : line.type]: line.data } } }
    else if (line.type === 'exit') yield { event: { end: endOf(line) } }
    else if (line.type === 'heartbeat') yield { event: { keepalive: {} } }
    else if (line.type === 'gap')
      throw new ConnectError(`${line.bytes} bytes of output are no longer kept. The command goes on.`, Code.DataLoss)
  }
}

export function addProcessRoutes(app: Hono<AppEnv>): void {
  // As with E2B, the call's deadline is the command's too, and a client that leaves kills nothing.
  serverStream(app, `${SERVICE}/Start`, Start, async function* ({ process: config, pty, tag, stdin }, rpc) {
    const settings = parseInput(StartProcess, {
      cmd: [config.cmd, ...config.args],
      cwd: config.cwd || undefined,
      env: config.envs,
      user: rpc.user,
      pty,
      stdin: stdin || pty ? undefined : '',
      timeoutSeconds: rpc.timeoutMs ? Math.min(rpc.timeoutMs / 1000, LIMITS.timeoutSeconds) : undefined,
    })
    const order = toRun('start', { ...settings, note: noteOf({ config, tag }) })
    yield* eventsOf(rpc, await rpc.sandbox.call({ kind: 'guest', ...order }, Process), 0)
  })

  serverStream(app, `${SERVICE}/Connect`, Selecting, async function* (request, rpc) {
    const process = await find(rpc.sandbox, request.process)
    yield* eventsOf(rpc, process, process.outputBytes)
  })

  unary(app, `${SERVICE}/List`, z.object({}), async (_, { sandbox }) => ({ processes: await list(sandbox) }))

  unary(app, `${SERVICE}/Update`, Selecting.extend({ pty: Pty }), async ({ process, pty: window }, { sandbox }) => {
    await sandbox.ask({ op: 'resize', id: await idOf(sandbox, process), window }, z.unknown())
    return {}
  })

  unary(
    app,
    `${SERVICE}/SendSignal`,
    Selecting.extend({ signal: Signal }),
    async ({ process, signal }, { sandbox }) => {
      const { id } = await find(sandbox, process)
      await sandbox.call({ kind: 'guest', ...toSignal(id, { signal, tree: false }) }, z.unknown())
      return {}
    },
  )

  unary(app, `${SERVICE}/SendInput`, Selecting.extend({ input: Input }), async ({ process, input }, { sandbox }) =>
    feed(sandbox, await idOf(sandbox, process), { data: input, eof: false }),
  )

  unary(app, `${SERVICE}/CloseStdin`, Selecting, async ({ process }, { sandbox }) =>
    feed(sandbox, await idOf(sandbox, process), { eof: true }),
  )

  streaming(app, `${SERVICE}/StreamInput`, InputEvent, async function* (events, { sandbox }) {
    let id: string | undefined
    for await (const { start, data } of events) {
      if (start) ({ id } = await find(sandbox, start.process))
      if (id === undefined) throw new ApiError('invalid_request', 'The first message must name the process.')
      if (data) await feed(sandbox, id, { data: data.input, eof: false })
    }
    yield {}
  })
}
