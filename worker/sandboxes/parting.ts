// What becomes of a sandbox's record when it parts from its host, free of effects.
import type { Condition } from '../../protocol/sandboxes.ts'
import { hardwareNeeded, type Manifest, ownBytes, withoutExecs } from '../../protocol/snapshots.ts'
import { toTime } from '../database/database.ts'
import { type SandboxRecord, timeoutAtMsOf, usageAt } from './record.ts'

const MAX_PAST_STAYS = 8

export interface Turn {
  condition?: Partial<Condition>
  /** By default the one that it has. */
  durable?: Manifest | null
}

/** Leaves it in R2 alone, in a new epoch. It is in standby there, unless it is paused, stopped or lost. */
export function adrift(
  record: SandboxRecord,
  nowMs: number,
  { condition, durable = record.durable }: Turn = {},
): SandboxRecord {
  const { host, epoch, status, hook, pastStays, preferredHostId } = record
  const parted = {
    ...record,
    host: null,
    epoch: epoch + 1,
    durable,
    preferredHostId: host?.hasArrived ? host.id : preferredHostId,
    hook: hook && { ...hook, isDue: true },
    isUntidy: true,
  }
  if (!status || (!durable && !host?.hasArrived && record.stage === 'creating')) return { ...parted, status: null }
  const given = { ...status.condition, ...condition }
  const state = given.state === 'running' ? 'standby' : given.state
  const kept = state === 'lost' ? null : durable
  const stay = host?.hasArrived ? [{ epoch, hostId: host.id, usage: status.usage }] : []
  return {
    ...parted,
    pastStays: [...pastStays, ...stay].slice(-MAX_PAST_STAYS),
    status: {
      epoch: epoch + 1,
      seq: -1,
      atMs: nowMs,
      sinceMs: status.condition.state === 'running' ? nowMs : status.sinceMs,
      run: durable?.run ?? 0,
      hardware: hardwareNeeded(kept),
      condition: { ...given, state, tier: state === 'standby' ? 'archive' : null, awakeBecause: [] },
      usage: { ...usageAt(status, nowMs), storedBytes: kept ? ownBytes(kept) : 0 },
      traceId: 0,
    },
  }
}

/** Whether R2 has all of it, as far as its host has said. */
export function isWhollyDurable({ status, durable }: SandboxRecord): boolean {
  return status !== null && status.condition.state !== 'running' && status.run === durable?.run
}

/** For a sandbox whose copy on its host is gone or of no use. It goes on from R2 if it can and may. */
export function afterLoss(record: SandboxRecord, nowMs: number, stateReason: string, cause: string): SandboxRecord {
  const { host, status, durable, settings } = record
  if (!host?.hasArrived || !status || status.condition.state === 'lost') return adrift(record, nowMs)
  const { state, generation } = status.condition
  const mayGoOn = !settings.ephemeral && (isWhollyDurable(record) || settings.onHostLoss === 'rollback')
  if (!durable || !mayGoOn) {
    const why = settings.ephemeral
      ? 'it is ephemeral'
      : durable
        ? 'its onHostLoss is "fail"'
        : 'it had no durable snapshot yet'
    const recovery = { at: toTime(nowMs), rolledBackTo: null, reason: `${cause}, and ${why}` }
    const parted = adrift(record, nowMs, { condition: { state: 'lost', stateReason, recovery } })
    // A clock that stood still must not delete it before its owner has learnt of the loss.
    return { ...parted, isWakeDue: false, timeoutAtMs: timeoutAtMsOf(record) }
  }
  const recovery = { at: toTime(nowMs), rolledBackTo: durable.capturedAt, reason: cause }
  const isHeld = state === 'paused' || state === 'stopped'
  const condition = { generation: generation + 1, recovery, ...(!isHeld && { stateReason }) }
  const wasAtWork = state === 'running' || (!isHeld && status.condition.stateReason === 'fenced')
  return { ...adrift(record, nowMs, { condition, durable: withoutExecs(durable) }), isWakeDue: wasAtWork }
}
