import { conditionOf, type SandboxRecord } from './record.ts'

/** When the sandbox is to be deleted if nothing changes, or null. */
export function expiresAtMs(record: SandboxRecord): number | null {
  const { deleteAt, deleteAfterIdleSeconds } = record.settings
  const idleSinceMs = conditionOf(record).state === 'running' ? undefined : record.status?.sinceMs
  const atMs = Math.min(
    deleteAt === null ? Infinity : Date.parse(deleteAt),
    (idleSinceMs ?? Infinity) + (deleteAfterIdleSeconds ?? Infinity) * 1000,
  )
  return Number.isFinite(atMs) ? atMs : null
}
