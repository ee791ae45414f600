import { oldGeneration } from '../../protocol/errors.ts'
import type { ExecResult } from '../../protocol/exec.ts'
import type { GuestCall } from '../../protocol/guest.ts'
import { type MachineCall, MachineCallReply } from '../../protocol/host-api.ts'
import { newId } from '../../protocol/ids.ts'
import { INTERRUPTED } from '../../protocol/output.ts'
import type { ProcessStatus } from '../../protocol/processes.ts'
import type { Try } from '../calls/calls.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import { conditionOf, type RecordStore } from '../sandboxes/record.ts'
import { type GuestOrder, withSettings } from './commands.ts'

/** They change nothing, so any generation can answer them. */
const READS = new Set<GuestCall['op']>([
  'listProcesses',
  'getProcess',
  'listServices',
  'getService',
  'awaitService',
  'stat',
  'getUpload',
])
/** They name no effect of their own by which the guest could tell a repeat. */
const ONCE = new Set<GuestCall['op']>([
  'signal',
  'removeProcess',
  'restartService',
  'move',
  'remove',
  'beginUpload',
  'completeUpload',
  'abortUpload',
])

/** A call to the guest that can be sent again and again, and takes effect once. */
export interface GuestOperation extends GuestOrder {
  kind: 'guest'
  callId: string
  generation: number
  isPinned: boolean
  startedAtMs: number
}

export function toOperation(store: RecordStore, { request, generation, ...order }: GuestOrder): GuestOperation {
  const callId = newId('call')
  return {
    ...order,
    kind: 'guest',
    request: ONCE.has(request.op) ? { ...request, once: callId } : request,
    callId,
    generation: generation ?? conditionOf(store.record).generation,
    isPinned: generation !== undefined,
    startedAtMs: Date.now(),
  }
}

function cutOff({ request, generation, startedAtMs }: GuestOperation, current: number): ExecResult | ProcessStatus {
  if (request.op === 'wait' && generation < current)
    return { id: request.id, state: 'exited', ...INTERRUPTED, durationMs: null }
  if (request.op !== 'exec') throw oldGeneration(generation, current)
  const nothing = { stdout: '', stderr: '', truncated: false }
  return { ...INTERRUPTED, ...nothing, processId: request.command.id, durationMs: Date.now() - startedAtMs }
}

function withTimeLeft(request: GuestCall, startedAtMs: number): GuestCall {
  if (!('timeoutMs' in request) || request.timeoutMs === undefined) return request
  return { ...request, timeoutMs: Math.max(0, startedAtMs + request.timeoutMs - Date.now()) }
}

/**
 * Null if the call is unfinished at the deadline. Once a request may have reached the guest, it belongs to
 * that generation of it: in any other it is reported as cut off, not carried out again.
 */
export async function performInGuest(
  store: RecordStore,
  link: HostLink,
  first: GuestOperation,
  { isFirst, deadlineMs, revise }: Try<GuestOperation>,
): Promise<{ result: unknown } | null> {
  let maybeSent = !isFirst
  for (let operation = first; ;) {
    const { callId, generation, body = {}, startedAtMs } = operation
    const request = await withSettings(store, operation.request)
    const reply = await link.call((isRepeat) => {
      maybeSent ||= isRepeat
      const waitMs = deadlineMs - Date.now()
      const json: MachineCall = {
        callId,
        generation,
        request: withTimeLeft(request, startedAtMs),
        body,
        waitMs,
        wake: true,
      }
      return { method: 'POST', path: '/call', json }
    }, MachineCallReply)
    if (reply.outcome === 'ended') return { result: reply.result }
    if (reply.outcome !== 'otherGeneration') return null
    store.observe(reply.status)
    const current = reply.status.condition.generation
    if (operation.isPinned || ((maybeSent || reply.sent) && !READS.has(request.op)))
      return { result: cutOff(operation, current) }
    operation = { ...operation, generation: current }
    await revise(operation)
  }
}
