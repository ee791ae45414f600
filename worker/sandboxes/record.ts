import { ApiError } from '../../protocol/errors.ts'
import type { MachineSettings, MachineStatus } from '../../protocol/host-api.ts'
import type { Condition, CreateSandbox, Sandbox } from '../../protocol/sandboxes.ts'
import { mergeUsage, NO_USAGE, type Usage } from '../../protocol/usage.ts'
import { toTime } from '../database/database.ts'
import type { StoredLease } from '../leases/leases.ts'
import type { StoredPreview } from '../previews/previews.ts'
import type { Sealer } from '../secrecy/sealer.ts'

export interface SandboxRecord {
  format: 1
  id: string
  projectId: string
  /** The certificate of the project's authority. */
  authority: string
  createdAtMs: number
  stage: 'creating' | 'live' | 'deleting'
  /** Of `env`, the names alone. */
  settings: Omit<CreateSandbox, 'env'> & { env: string[] }
  /** Rises with each patch; `settledVersion` is the last that the project, the host and D1 all have. */
  version: number
  settledVersion: number
  /** Rises whenever the network policy is put. */
  networkVersion: number
  leases: StoredLease[]
  previews: StoredPreview[]
  /** The generation and version whose services the guest runs. Null if it was never told of any. */
  appliedPlan: string | null
  host: { id: string; name: string; url: string } | null
  epoch: number
  /** The host's latest report. */
  status: MachineStatus | null
  /** Set when the host turned out not to have the sandbox. */
  lostAtMs: number | null
}

const NOT_STARTED: Condition = {
  state: 'creating',
  stateReason: null,
  tier: null,
  accelerator: null,
  generation: 1,
  awakeBecause: [],
  lastWake: null,
  recovery: null,
}

export type Origin = Pick<SandboxRecord, 'id' | 'projectId' | 'authority'>

export function newRecord(origin: Origin, { env, ...settings }: CreateSandbox): SandboxRecord {
  return {
    format: 1,
    ...origin,
    createdAtMs: Date.now(),
    stage: 'creating',
    settings: { ...settings, env: Object.keys(env).toSorted() },
    version: 1,
    settledVersion: 1,
    networkVersion: 1,
    leases: [],
    previews: [],
    appliedPlan: null,
    host: null,
    epoch: 1,
    status: null,
    lostAtMs: null,
  }
}

export function conditionOf({ stage, lostAtMs, status: stored }: SandboxRecord, status = stored): Condition {
  const condition = status?.condition ?? NOT_STARTED
  const inactive = { ...condition, tier: null, awakeBecause: [] }
  if (stage !== 'live') return { ...inactive, state: stage, stateReason: null }
  if (lostAtMs === null) return condition
  const recovery = { at: toTime(lostAtMs), rolledBackTo: null, reason: 'its host no longer has it' }
  return { ...inactive, state: 'lost', stateReason: 'hostLost', recovery }
}

export function viewOf(record: SandboxRecord, status = record.status): Sandbox {
  const { id, settings, host, createdAtMs } = record
  return {
    id,
    ...settings,
    ...conditionOf(record, status),
    host: host?.name ?? null,
    durableAt: null,
    createdAt: toTime(createdAtMs),
  }
}

/** A sleeping sandbox sends no reports, so its time in standby is counted on from the last. */
export function usageOf({ status, lostAtMs }: SandboxRecord, nowMs: number): Usage {
  if (!status) return NO_USAGE
  const sleptMs = status.condition.state === 'standby' ? Math.max(0, (lostAtMs ?? nowMs) - status.atMs) : 0
  return { ...status.usage, standbyMs: status.usage.standbyMs + sleptMs, ...(lostAtMs !== null && { storedBytes: 0 }) }
}

export function machineSettings({
  version,
  networkVersion,
  settings,
  leases,
  previews,
}: SandboxRecord): MachineSettings {
  const { idleSeconds, onHostLoss, onIncompatible, network } = settings
  const awakeUntilMs = Math.max(0, ...leases.map(({ expiresAtMs }) => expiresAtMs))
  const [secrets, previewIds] = [Object.values(settings.secrets), previews.map(({ id }) => id)]
  return {
    version,
    idleSeconds,
    awakeUntilMs,
    onHostLoss,
    onIncompatible,
    network,
    networkVersion,
    secrets,
    previewIds,
  }
}

export function notFound(): ApiError {
  return new ApiError('not_found', 'This project has no sandbox with that id or name.')
}

function deleted(): ApiError {
  return new ApiError('not_found', 'The sandbox was deleted during the call.')
}

/** A Sandbox object's storage. Other requests run at every await, so read `record` afresh after one. */
export class RecordStore {
  readonly #storage: DurableObjectStorage
  readonly #sealer: Sealer
  #record: SandboxRecord | undefined
  #env: Promise<Record<string, string>> | undefined

  constructor(storage: DurableObjectStorage, sealer: Sealer) {
    this.#storage = storage
    this.#sealer = sealer
    this.#record = storage.kv.get('record')
  }

  get recordIfAny(): SandboxRecord | undefined {
    return this.#record
  }

  get record(): SandboxRecord {
    if (!this.#record) throw deleted()
    return this.#record
  }

  /** Writes the record and its variables together. `make` is called after the only await. */
  async saveWithEnv(env: Record<string, string>, make: () => SandboxRecord): Promise<void> {
    const sealed = await this.#sealer.seal(env)
    this.#record = make()
    this.#storage.kv.put('env', sealed)
    this.#env = Promise.resolve(env)
    this.update({})
  }

  update(change: Partial<SandboxRecord>): void {
    this.#record = { ...this.record, ...change }
    this.#storage.kv.put('record', this.#record)
  }

  env(): Promise<Record<string, string>> {
    const open = (sealed: Uint8Array | undefined): Promise<Record<string, string>> =>
      sealed ? this.#sealer.open(sealed) : Promise.reject(deleted())
    return (this.#env ??= open(this.#storage.kv.get('env')))
  }

  /** Takes a report in, unless it is an old one, without a write: the host's outbox brings it again. */
  observe(status: MachineStatus): void {
    const known = this.#record?.status
    if (!this.#record || (known && status.seq <= known.seq && status.atMs <= known.atMs)) return
    const usage = mergeUsage(known?.usage ?? NO_USAGE, status.usage)
    this.#record = {
      ...this.#record,
      status: { ...status, usage, condition: { ...status.condition, awakeBecause: [] } },
    }
  }

  async erase(): Promise<void> {
    this.#record = this.#env = undefined
    await this.#storage.deleteAlarm()
    await this.#storage.deleteAll()
  }
}
