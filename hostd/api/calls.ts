import type { z } from 'zod'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import type { Page } from '../../protocol/fields.ts'
import type { GuestCall } from '../../protocol/guest.ts'
import { Edited, GuestSample, Note, Polled } from '../../protocol/guest-results.ts'
import type { MachineCall, MachineCallReply } from '../../protocol/host-api.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Process, ProcessStatus } from '../../protocol/processes.ts'
import { readCode } from '../channel/code-output.ts'
import { readExec } from '../channel/errands.ts'
import { encodeRequest, limitTime, readResult } from '../channel/guest-call.ts'
import {
  GuestContext,
  GuestExecution,
  GuestFileEvent,
  GuestProcess,
  GuestProgress,
  GuestService,
  GuestStatus,
  NoResult,
} from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import { readItems } from '../channel/records.ts'
import { type Stream, StreamReset } from '../channel/stream.ts'
import type { CallKind } from '../machines/activity.ts'
import type { Machine } from '../machines/machine.ts'
import { readProgress, readRunDiff } from '../runs/replies.ts'
import { traceCall } from '../trace/call-events.ts'

/** How long a caller who was told to ask again keeps the sandbox awake. */
const CALLER_GRACE_MS = 30_000
/** These three are above what the agent holds. */
const MAX_PROCESSES = 3000
const MAX_CHANGES = 30_000
const MAX_SAMPLES = 1000
/** A sandbox's own, and its template's. */
const MAX_SERVICES = 2 * LIMITS.services

class StillRunning extends Error {}

type Read = (stream: Stream, machine: Machine, request: GuestCall) => Promise<unknown>

function plain(schema: z.ZodType): Read {
  return (stream) => readResult(stream, schema)
}

async function readList<Schema extends z.ZodType>(
  stream: Stream,
  schema: Schema,
  maxItems: number,
): Promise<z.infer<Schema>[]> {
  await readResult(stream, NoResult)
  return Array.fromAsync(readItems(stream, schema, maxItems))
}

function page(schema: z.ZodType, maxItems: number): Read {
  return async (stream) => ({ items: await readList(stream, schema, maxItems), nextCursor: null })
}

async function readProcess(stream: Stream, { activity, record }: Machine, { op }: GuestCall): Promise<Process> {
  const process = await readResult(stream, GuestProcess)
  if (op === 'input' && process.pty) activity.moved('terminal', performance.now())
  if ((op === 'start' || op === 'startRun') && process.keepAwake)
    activity.doubtWork(performance.now(), { keepAwake: true })
  return { ...process, generation: record.generation }
}

async function readStatus(stream: Stream): Promise<ProcessStatus> {
  const { id, state, exitCode, signal, reason, durationMs } = await readResult(stream, GuestProcess)
  return { id, state, exitCode, signal, reason, durationMs }
}

async function readProcesses(stream: Stream, { record: { generation } }: Machine): Promise<Page<Process>> {
  return {
    items: (await readList(stream, GuestProcess, MAX_PROCESSES)).map((process) => ({ ...process, generation })),
    nextCursor: null,
  }
}

async function readPolled(stream: Stream): Promise<z.infer<typeof Polled>> {
  const { path } = await readResult(stream, Polled.pick({ path: true }))
  return { path, items: await Array.fromAsync(readItems(stream, GuestFileEvent, MAX_CHANGES)) }
}

/** For each call, what `awakeBecause` calls it and how its answer is read. */
const CALLS: Record<GuestCall['op'], [CallKind, Read]> = {
  exec: ['exec', (stream, _, request) => readExec(stream, 'command' in request ? request.command.id : '')],
  wait: ['wait', readStatus],
  start: ['process', readProcess],
  startRun: ['run', readProcess],
  followRun: ['run', readProgress],
  closeRun: ['run', readRunDiff],
  getProcess: ['process', readProcess],
  input: ['process', readProcess],
  resize: ['process', readProcess],
  signal: ['process', readProcess],
  removeProcess: ['process', plain(NoResult)],
  listProcesses: ['process', readProcesses],
  listNotes: ['process', page(Note, MAX_PROCESSES)],
  load: ['process', page(GuestSample, MAX_SAMPLES)],
  releaseInherited: ['process', (stream, machine) => readResult(stream, NoResult).then(() => machine.noteHookRun())],
  listServices: ['process', page(GuestService, MAX_SERVICES)],
  getService: ['process', plain(GuestService)],
  restartService: ['process', plain(GuestService)],
  awaitService: ['wait', plain(GuestService)],
  runCode: ['code', readCode],
  startCode: ['code', plain(GuestExecution)],
  listContexts: ['code', page(GuestContext, LIMITS.codeContexts)],
  resetContext: ['code', plain(GuestContext)],
  interruptCode: ['code', plain(NoResult)],
  interruptContext: ['code', plain(GuestContext)],
  deleteContext: ['code', plain(NoResult)],
  stat: ['file', plain(GuestStatus)],
  mkdir: ['file', plain(GuestStatus)],
  move: ['file', plain(GuestStatus)],
  chmod: ['file', plain(GuestStatus)],
  remove: ['file', plain(NoResult)],
  edit: ['file', plain(Edited)],
  openPoller: ['file', plain(NoResult)],
  poll: ['file', readPolled],
  closePoller: ['file', plain(NoResult)],
  beginUpload: ['file', plain(GuestProgress)],
  getUpload: ['file', plain(GuestProgress)],
  completeUpload: ['file', plain(GuestProgress)],
  abortUpload: ['file', plain(NoResult)],
}

async function sendOnce(
  link: Link,
  machine: Machine,
  { request, body }: MachineCall,
  waitMs: number,
): Promise<unknown> {
  if (request.op === 'closeRun') await machine.egress.untilWitnessed()
  using stream = link.open()
  using _timer = limitTime(stream, waitMs, () => new StillRunning())
  const bytes = body.data === undefined ? Buffer.from(body.text ?? '') : Buffer.from(body.data, 'base64')
  await stream.write(encodeRequest(request, bytes), { last: true })
  return await CALLS[request.op][1](stream, machine, request)
}

/** Only a call that has not reached the guest counts as refused. */
function refusalOf(error: unknown, sent: boolean): ApiError {
  if (error instanceof ApiError && !sent) return error
  throw hasCode(error, 'wrong_state') ? new ApiError(error.code, `The call had begun. ${error.message}`) : error
}

/** The guest lets a repeat join the call that it repeats, so asking again is always safe. */
export async function relayCall(machine: Machine, call: MachineCall): Promise<MachineCallReply> {
  if (!Object.hasOwn(CALLS, call.request.op))
    throw new ApiError('not_supported', 'This hostd does not know the call; upgrade it.')
  const [kind] = CALLS[call.request.op]
  const deadlineMs = performance.now() + call.waitMs
  const isSameGeneration = (): boolean => machine.record.generation === call.generation
  let sent = false
  while (isSameGeneration()) {
    if (!call.wake && !(await machine.isAwake())) return { outcome: 'asleep' }
    const begun = await machine
      .beginCall(kind, { isBrief: !call.wake })
      .catch((error: unknown) => refusalOf(error, sent))
    if (begun instanceof ApiError) return { outcome: 'refused', code: begun.code, message: begun.message }
    using held = begun
    if (!isSameGeneration()) break
    machine.activity.callerReturned(call.callId)
    sent = true
    try {
      const result = await sendOnce(held.link, machine, call, Math.max(1, deadlineMs - performance.now()))
      traceCall(machine.trace, call.request, { result, callId: call.callId })
      return { outcome: 'ended', result }
    } catch (error) {
      if (!(error instanceof StillRunning || error instanceof StreamReset)) {
        traceCall(machine.trace, call.request, { error, callId: call.callId })
        throw error
      }
      if (error instanceof StreamReset && performance.now() < deadlineMs) continue
      machine.activity.expectCaller(call.callId, kind, performance.now() + CALLER_GRACE_MS)
      traceCall(machine.trace, call.request, { isUnfinished: true, callId: call.callId })
      return { outcome: 'running' }
    }
  }
  if (sent) traceCall(machine.trace, call.request, { error: new StreamReset(), callId: call.callId })
  return { outcome: 'otherGeneration', sent, status: machine.status() }
}
