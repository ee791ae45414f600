import { type Counters, NO_COUNTERS } from '../../protocol/counters.ts'
import type { Condition } from '../../protocol/sandboxes.ts'
import type { Blob } from '../../protocol/snapshots.ts'
import type { AccountKind } from '../../protocol/usage.ts'
import { type Figure, type Figures, NO_FIGURES } from './figures.ts'

/** What only a sandbox has. */
export interface Activity extends Pick<Condition, 'state' | 'stateReason' | 'recovery'> {
  hostId: string | null
  /** The run that pays from this reading on. */
  runId: string | null
  vcpus: number
  memoryMiB: number
  monthlySpendCapUsd: number | null
  counters: Counters
}

/** All that there is to say of something that is billed. It may be repeated. */
export interface Reading {
  id: string
  kind: AccountKind
  name: string | null
  labels: Record<string, string>
  createdAtMs: number
  isDeleted: boolean
  storedBytes: number
  /** Those among its stored bytes that others may have too. */
  layers: Blob[]
  activity: Activity | null
}

export interface Account extends Omit<Reading, 'isDeleted' | 'layers'> {
  format: 1
  deletedAtMs: number | null
  /** `storedBytes`, less the layers that another account pays for. */
  billedBytes: number
  /** The highest that have been billed. */
  counters: Counters
  countedUntilMs: number
  storageUntilMs: number
  totals: Figures
  /** What is left over below one unit of a figure, as a decimal numerator. */
  carries: Partial<Record<Figure, string>>
}

export function openAccount({ isDeleted: _, layers: __, ...reading }: Reading, nowMs: number): Account {
  return {
    format: 1,
    ...reading,
    deletedAtMs: null,
    billedBytes: 0,
    counters: NO_COUNTERS,
    countedUntilMs: nowMs,
    storageUntilMs: nowMs,
    totals: NO_FIGURES,
    carries: {},
  }
}
