import { ApiError } from '../../protocol/errors.ts'
import type { AwakeLease } from '../../protocol/leases.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { toTime } from '../database/database.ts'

export interface StoredLease {
  id: string
  reason: string | null
  expiresAtMs: number
}

export type LeaseChange =
  | { action: 'take'; id: string; seconds: number; reason: string | null }
  | { action: 'renew'; id: string; seconds: number }
  | { action: 'release'; id: string }

export function inForce(leases: StoredLease[], nowMs: number): StoredLease[] {
  return leases.filter(({ expiresAtMs }) => expiresAtMs > nowMs)
}

/** The leases after the change, with the one that was taken or renewed last. */
export function changeLeases(leases: StoredLease[], change: LeaseChange, nowMs: number): StoredLease[] {
  const { id } = change
  const others = inForce(leases, nowMs).filter((lease) => lease.id !== id)
  const known = change.action === 'take' ? change : inForce(leases, nowMs).find((lease) => lease.id === id)
  if (!known)
    throw new ApiError('lease_not_found', 'The sandbox has no such lease. It may have run out; take a new one.')
  if (change.action === 'release') return others
  if (others.length >= LIMITS.leases)
    throw new ApiError('quota_exceeded', `The sandbox has ${LIMITS.leases} leases, which is its limit. Release one.`)
  return [...others, { id, reason: known.reason, expiresAtMs: nowMs + change.seconds * 1000 }]
}

export function viewOfLease({ id, reason, expiresAtMs }: StoredLease): AwakeLease {
  return { id, reason, expiresAt: toTime(expiresAtMs) }
}
