import { layersOf, ownLayers } from '../../protocol/snapshots.ts'
import type { Reading } from '../billing/account.ts'
import { type SandboxRecord, usageOf } from './record.ts'

/** What the ledger is told of a sandbox. Null for one that never started, and so has used nothing. */
export function readingOf(record: SandboxRecord, nowMs: number): Reading | null {
  const { id, settings, createdAtMs, stage, status, durable, volumes, host, runId = null } = record
  if (!status) return null
  const { name, labels, vcpus, memoryMiB, monthlySpendCapUsd } = settings
  const { state, stateReason, recovery } = status.condition
  const counters = usageOf(record, nowMs)
  const shared = durable ? ownLayers(durable) : layersOf(volumes)
  return {
    id,
    kind: 'sandbox',
    name,
    labels,
    createdAtMs,
    isDeleted: stage === 'deleting',
    storedBytes: counters.storedBytes,
    layers: state === 'lost' ? [] : shared,
    activity: {
      state,
      stateReason,
      recovery,
      hostId: host?.id ?? null,
      runId,
      vcpus,
      memoryMiB,
      monthlySpendCapUsd,
      counters,
    },
  }
}
