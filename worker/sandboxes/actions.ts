// The POSTs to a sandbox. Each can be repeated, and takes effect once.
import type { CreateCheckpoint, DiffQuery } from '../../protocol/checkpoints.ts'
import { ApiError } from '../../protocol/errors.ts'
import type { MachineStatus } from '../../protocol/host-api.ts'
import { Captured, type MachineHold, type Part } from '../../protocol/host-archive.ts'
import type { MachineAnswer } from '../../protocol/host-network.ts'
import { AnsweredApproval } from '../../protocol/network.ts'
import type { Tier } from '../../protocol/sandboxes.ts'
import { Blob } from '../../protocol/snapshots.ts'
import { ledgerOf } from '../billing/ledger.ts'
import type { Try } from '../calls/calls.ts'
import type { ForkOrder } from '../checkpoints/forks.ts'
import { type Reply, reply } from '../http/outcome.ts'
import { type LeaseChange, viewOfLease } from '../leases/leases.ts'
import { outlineOfAnswer } from '../network/outlines.ts'
import type { PreviewDraft } from '../previews/previews.ts'
import type { GuestOrder } from '../relay/commands.ts'
import { type GuestOperation, performInGuest } from '../relay/operation.ts'
import { issueToken, type Rights } from '../sessions/tokens.ts'
import type { SandboxParts } from './parts.ts'
import { viewOf } from './record.ts'

type Transition =
  | { kind: 'wake' | 'pause' | 'stop' }
  | { kind: 'standby'; tier: Tier }
  | { kind: 'resume'; boot: boolean }
  | { kind: 'rollback'; callId: string; checkpoint: string }

type Action =
  | Transition
  | ({ kind: 'lease' } & LeaseChange)
  | ({ kind: 'token' } & Rights)
  | ({ kind: 'answer'; actor: string } & MachineAnswer)
  | { kind: 'preview'; draft: PreviewDraft }
  | ({ kind: 'checkpoint'; id: string } & CreateCheckpoint)
  | { kind: 'fork'; order: ForkOrder }
  | ({ kind: 'diff'; callId: string } & DiffQuery)
  | { kind: 'exportImage'; path: string }
  | { kind: 'exportDisks'; part: Part }

export type Operation = Action | GuestOperation
export type SandboxRequest = Action | ({ kind: 'guest' } & GuestOrder)

function transit({ link, lifecycle, history }: SandboxParts, action: Transition): Promise<MachineStatus | null | void> {
  switch (action.kind) {
    case 'standby':
      return lifecycle.standby(action.tier)
    case 'resume':
      return lifecycle.resume(action)
    case 'rollback':
      return history.rollback(action)
    case 'wake':
      return link.wake()
    default:
      return lifecycle[action.kind]()
  }
}

async function changeLease({ link, settings }: SandboxParts, change: LeaseChange): Promise<Reply> {
  // First, so that a sandbox which cannot wake is left with no lease.
  if (change.action === 'take') await link.wake()
  const lease = (await settings.changeLease(change)).find(({ id }) => id === change.id)
  if (!lease) return reply(null, 204)
  await link.wake()
  return reply(viewOfLease(lease), change.action === 'take' ? 201 : 200)
}

async function answer(
  { env, store, line }: SandboxParts,
  { actor, ...json }: MachineAnswer & { actor: string },
): Promise<Reply> {
  if (!line.isThere) throw new ApiError('approval_not_found', 'The sandbox has no connection that waits for an answer.')
  const { id: target, projectId } = store.record
  const answered = await line.call({ method: 'POST', path: '/answer', json }, AnsweredApproval)
  const type = json.approved ? 'connection.approved' : 'connection.denied'
  await ledgerOf({ env, projectId }).audit({ type, actor, target, details: outlineOfAnswer(answered) }, json.id)
  return reply(answered)
}

export async function perform(
  parts: SandboxParts,
  operation: Operation,
  context: Try<Operation>,
): Promise<Reply | null> {
  const { env, store, link, previews, history } = parts
  switch (operation.kind) {
    case 'guest': {
      const ended = await performInGuest(store, link, operation, context)
      return ended && reply(ended.result, operation.status)
    }
    case 'token':
      return reply(await issueToken(env, store.record, operation), 201)
    case 'preview':
      return reply(await previews.create(operation.draft), 201)
    case 'answer':
      return answer(parts, operation)
    case 'lease':
      return changeLease(parts, operation)
    case 'checkpoint':
      return reply(await history.checkpoint(operation), 201)
    case 'fork':
      return history.fork(operation.order)
    case 'diff':
      return reply(await history.diff(operation))
    case 'exportImage':
      return reply(await link.call('guest', { method: 'POST', path: '/export', json: { path: operation.path } }, Blob))
    case 'exportDisks': {
      const json: MachineHold = { hold: 'stopped', reason: 'built', upload: operation.part }
      return reply((await link.call('host', { method: 'POST', path: '/hold', json }, Captured)).manifest)
    }
    default: {
      const status = await transit(parts, operation)
      return reply(viewOf(store.record, status ?? undefined))
    }
  }
}
