// What the trace says of the calls that reach a guest. It never has variables, input or the content of a file.
import { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import type { GuestCell, GuestCommand, GuestRequest } from '../../protocol/guest.ts'
import type { Trace, TraceFields } from './trace.ts'

const MAX_COMMAND_LENGTH = 2000

const Ending = z.object({
  exitCode: z.number().nullable(),
  signal: z.string().nullable(),
  reason: z.string().nullable(),
  durationMs: z.number().nullable(),
})

const CodeEnding = z.object({ error: z.object({ name: z.string() }).nullable(), durationMs: z.number() })

function shortened(text: string): string {
  return text.length > MAX_COMMAND_LENGTH ? `${text.slice(0, MAX_COMMAND_LENGTH).toWellFormed()}…` : text
}

function ofCommand({ id, script, argv = [], user, cwd }: GuestCommand): object {
  return { processId: id, cmd: shortened(script ?? argv.join(' ')), user, cwd }
}

function ofCell(executionId: string, { language, context, code = '' }: GuestCell, result: unknown): object {
  const { error, durationMs } = CodeEnding.safeParse(result).data ?? {}
  return { executionId, language, context, code: shortened(code), raised: error?.name.slice(0, 200), durationMs }
}

/** A guest does not announce that a process has ended, so the first answer that shows it is traced. */
export function traceEnd(trace: Trace, processId: string, status: unknown): void {
  const { data: ending } = Ending.safeParse(status)
  if (ending?.reason && trace.isFirst(processId)) trace.add({ type: 'process.ended', processId, ...ending })
}

/** Null for a call that the trace leaves out. */
function describeCall(request: GuestRequest, result?: unknown): TraceFields | null {
  const { op } = request
  if (op === 'exec') return { type: 'exec', ...ofCommand(request.command), ...Ending.safeParse(result).data }
  if (op === 'start' || op === 'startRun') return { type: 'process', ...ofCommand(request.command) }
  if (op === 'runCode' || op === 'startCode') return { type: 'code', ...ofCell(request.id, request.cell, result) }
  if (op === 'signal') return { type: 'signal', processId: request.id, signal: request.signal }
  if (op === 'completeUpload') return { type: 'file', op, uploadId: request.id, bytes: request.size }
  if (!('target' in request)) return null
  const { path, user } = request.target
  const uploadId = op === 'beginUpload' ? request.id : undefined
  return { type: 'file', op, path, user, uploadId, to: op === 'move' ? request.to : undefined }
}

interface Course {
  result?: unknown
  error?: unknown
  /** Its caller has been told to ask again. */
  isUnfinished?: boolean
  /** The same in each repeat, which then adds nothing. */
  callId?: string
}

export function traceCall(trace: Trace, request: GuestRequest, { result, error, isUnfinished, callId }: Course): void {
  if (request.op === 'wait' || request.op === 'getProcess') traceEnd(trace, request.id, result)
  // Its own event has its end.
  if (request.op === 'exec' && result) trace.isFirst(request.command.id)
  const event = describeCall(request, result)
  if (!event || (isUnfinished && event.type !== 'exec')) return
  const type = isUnfinished ? 'exec.running' : event.type
  const code = error instanceof ApiError ? error.code : error ? 'interrupted' : undefined
  if (callId === undefined || trace.isFirst(`${callId} ${type} ${code}`)) trace.add({ ...event, type, error: code })
}

/** For a call that is never repeated. */
export async function traced<Result>(trace: Trace, request: GuestRequest, work: Promise<Result>): Promise<Result> {
  try {
    const result = await work
    traceCall(trace, request, {})
    return result
  } catch (error) {
    traceCall(trace, request, { error })
    throw error
  }
}
