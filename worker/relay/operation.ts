import { ApiError, hasCode, isErrorCode, oldGeneration } from '../../protocol/errors.ts'
import type { ExecResult } from '../../protocol/exec.ts'
import type { GuestCall } from '../../protocol/guest.ts'
import { type MachineCall, MachineCallReply } from '../../protocol/host-api.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { INTERRUPTED } from '../../protocol/output.ts'
import type { ProcessStatus } from '../../protocol/processes.ts'
import type { Try } from '../calls/calls.ts'
import { Unbegun } from '../hosts/host-client.ts'
import type { HostLink, Reach } from '../sandboxes/host-link.ts'
import { conditionOf, type RecordStore } from '../sandboxes/record.ts'
import { type GuestOrder, withSettings } from './commands.ts'

/** A try that a move or a failover has made late still gives a short command time to end. */
const MIN_WAIT_MS = 1000
/** They change nothing, or do the same when repeated, so any generation can answer them. */
const READS = new Set<GuestCall['op']>([
  'listProcesses',
  'listNotes',
  'getProcess',
  'listContexts',
  'listServices',
  'getService',
  'awaitService',
  'releaseInherited',
  'stat',
  'getUpload',
])
/** They name no effect of their own by which the guest could tell a repeat. */
const ONCE = new Set<GuestCall['op']>([
  'signal',
  'removeProcess',
  'restartService',
  'resetContext',
  'interruptContext',
  'deleteContext',
  'move',
  'remove',
  'edit',
  'closePoller',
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
  /** Set while it is known that no earlier try has reached the guest. */
  isUnsent?: boolean
  /** The generation in which a wait began, if it has followed its process into another. */
  waitedIn?: number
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

function interrupted(id: string): ProcessStatus {
  return { id, state: 'exited', ...INTERRUPTED, durationMs: null }
}

function cutOff({ request, generation, startedAtMs }: GuestOperation, current: number): ExecResult | ProcessStatus {
  if (request.op === 'wait' && generation < current) return interrupted(request.id)
  if (request.op !== 'exec') throw oldGeneration(generation, current)
  const nothing = { stdout: '', stderr: '', truncated: false }
  return { ...INTERRUPTED, ...nothing, processId: request.command.id, durationMs: Date.now() - startedAtMs }
}

function withTimeLeft(request: GuestCall, startedAtMs: number): GuestCall {
  if (!('timeoutMs' in request) || request.timeoutMs === undefined) return request
  return { ...request, timeoutMs: Math.max(0, startedAtMs + request.timeoutMs - Date.now()) }
}

/** Calls `onDoubt` after any try that may have reached the guest and has no answer. */
async function relay(
  store: RecordStore,
  link: HostLink,
  reach: Reach,
  { callId, generation, body = {}, startedAtMs, request }: GuestOperation,
  { deadlineMs, onDoubt }: { deadlineMs: number; onDoubt: () => void },
): Promise<Exclude<MachineCallReply, { outcome: 'refused' }>> {
  return link.attempt(reach, async () => {
    const timed = withTimeLeft(await withSettings(store, request), startedAtMs)
    const json: MachineCall = {
      callId,
      generation,
      request: timed,
      body,
      waitMs: Math.max(MIN_WAIT_MS, deadlineMs - Date.now()),
      wake: true,
    }
    const reply = await link.line
      .send({ method: 'POST', path: '/call', json }, MachineCallReply)
      .catch((error: unknown) => {
        if (!(error instanceof Unbegun)) onDoubt()
        throw error
      })
    if (reply.outcome !== 'refused') return reply
    throw new ApiError(isErrorCode(reply.code) ? reply.code : 'unavailable', reply.message)
  })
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
  reach: Reach = 'guest',
): Promise<{ result: unknown } | null> {
  let maybeSent = !isFirst && !first.isUnsent
  let operation: GuestOperation = { ...first, isUnsent: false }
  if (first.isUnsent) await revise(operation)
  const { request } = operation
  const onDoubt = (): unknown => (maybeSent = true)
  try {
    for (;;) {
      const reply = await relay(store, link, reach, operation, { deadlineMs, onDoubt })
      if (reply.outcome === 'ended') return { result: reply.result }
      if (reply.outcome !== 'otherGeneration') return null
      store.observe(reply.status)
      const current = reply.status.condition.generation
      maybeSent ||= reply.sent
      // A recovered snapshot may still have the process that is waited for.
      const mayGoOn = !maybeSent || READS.has(request.op) || request.op === 'wait'
      if (operation.isPinned || !mayGoOn) return { result: cutOff(operation, current) }
      operation = { ...operation, generation: current, ...(maybeSent && { waitedIn: operation.generation }) }
      await revise(operation)
    }
  } catch (error) {
    if (request.op === 'wait' && operation.waitedIn && hasCode(error, 'process_not_found'))
      return { result: interrupted(request.id) }
    const isLost = store.recordIfAny?.status?.condition.state === 'lost'
    if (maybeSent && isLost && (request.op === 'exec' || request.op === 'wait'))
      return { result: cutOff(operation, Infinity) }
    if (!maybeSent && error instanceof ApiError && error.retryAfterSeconds)
      await revise({ ...operation, isUnsent: true })
    throw error
  }
}

/** For a call that the platform makes itself, and waits for however long it takes. */
export async function performToEnd(
  store: RecordStore,
  link: HostLink,
  order: GuestOrder,
  reach: Reach = 'guest',
): Promise<unknown> {
  let operation = toOperation(store, order)
  const revise = async (revised: GuestOperation): Promise<void> => void (operation = revised)
  for (let isFirst = true; ; isFirst = false) {
    const ended = await performInGuest(
      store,
      link,
      operation,
      { isFirst, deadlineMs: Date.now() + LIMITS.callWaitMs, revise },
      reach,
    )
    if (ended) return ended.result
  }
}
