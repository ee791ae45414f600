import type { Hook } from '../../protocol/checkpoints.ts'
import { ApiError } from '../../protocol/errors.ts'
import type { MachineSettings, MachineStatus, Recipe } from '../../protocol/host-api.ts'
import { newId } from '../../protocol/ids.ts'
import type { Mount } from '../../protocol/mounts.ts'
import type { WatchedRun } from '../../protocol/run-watch.ts'
import type { Condition, Sandbox, Settled } from '../../protocol/sandboxes.ts'
import { hardwareNeeded, type Manifest, ownBytes, withoutExecs } from '../../protocol/snapshots.ts'
import { DEFAULT_WORKSPACE, shownSource } from '../../protocol/source.ts'
import { addCounters, mergeCounters, NO_COUNTERS, type Counters } from '../../protocol/counters.ts'
import { toTime, toTimeOrNull } from '../database/database.ts'
import type { StoredLease } from '../leases/leases.ts'
import { secretsGiven } from '../network/references.ts'
import type { StoredPreview } from '../previews/previews.ts'
import type { Sealer } from '../secrecy/sealer.ts'
import { type Attachments, type Birth, sizeOf } from './birth.ts'

export interface SandboxRecord extends Attachments {
  format: 1
  id: string
  projectId: string
  /** The certificate of the project's authority. */
  authority: string
  createdAtMs: number
  checkpoint: string | null
  forkedFrom: string | null
  stage: 'creating' | 'live' | 'deleting'
  /** What it is made from, until it is live. */
  recipe?: Recipe
  /** It is ephemeral, and yet uploads what a build asks of it. */
  isBuilder?: boolean
  /** Of `env`, the names alone. */
  settings: Omit<Settled, 'env'> & { env: string[] }
  /** Rises with each patch; `settledVersion` is the last that the project, the host and D1 all have. */
  version: number
  settledVersion: number
  /** Rises whenever the network policy is put. */
  networkVersion: number
  /** When its timeout ends, unless it is paused or stopped by then. */
  timeoutAtMs: number | null
  leases: StoredLease[]
  previews: StoredPreview[]
  /** The run that it is given over to. */
  watchedRun?: WatchedRun | null
  /** The run that it is billed to. */
  runId?: string | null
  /** The ledger has found it at a spend cap, and it has yet to be paused. */
  isPauseDue?: boolean
  /** The generation and version whose services the guest runs. Null if it was never told of any. */
  appliedPlan: string | null

  /** Null while it is in R2 alone, or lost. Until it `hasArrived`, nothing has run there. */
  host: { id: string; name: string; url: string; hasArrived: boolean } | null
  preferredHostId: string | null
  /** Rises whenever it parts from a host, which can then change nothing more. */
  epoch: number
  /** Its host's latest report, or without a host what it goes on from. */
  status: MachineStatus | null
  /** Its latest snapshot in R2. */
  durable: Manifest | null
  /** A fork's hook, for as long as the durable snapshot is from before it. */
  hook: (Hook & { processId: string; isDue: boolean; hasFailed: boolean }) | null
  /** Its latest stays, and what each had used as far as is known. A host that returns may know of more. */
  pastStays: { epoch: number; hostId: string; usage: Counters }[]
  lateUsage: Counters
  /** Whether Placement, the project and D1 have yet to hear that it has parted from a host. */
  isUntidy: boolean
  /** It was running when it parted from its host, and is to go on without being called. */
  isWakeDue: boolean
  /** The call that last rolled it back, whose repeat must not do so again. */
  lastRollback: string | null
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

export function hookOf(hook: Hook | null | undefined): SandboxRecord['hook'] {
  return hook ? { ...hook, processId: newId('process'), isDue: true, hasFailed: false } : null
}

function firstStatus(manifest: Manifest): MachineStatus {
  const { accelerator } = manifest.hardware
  return {
    epoch: 1,
    seq: -1,
    atMs: Date.now(),
    sinceMs: Date.now(),
    run: manifest.run,
    hardware: hardwareNeeded(manifest),
    condition: { ...NOT_STARTED, state: 'standby', tier: 'archive', stateReason: 'forked', accelerator },
    usage: { ...NO_COUNTERS, storedBytes: ownBytes(manifest) },
    traceId: 0,
  }
}

export function newRecord(birth: Birth): SandboxRecord {
  const { id, projectId, authority, volumes, drives, source, settings, recipe, isBuilder, runId } = birth
  return {
    format: 1,
    id,
    projectId,
    authority,
    createdAtMs: Date.now(),
    checkpoint: source?.checkpoint ?? null,
    forkedFrom: source?.forkedFrom ?? null,
    stage: 'creating',
    recipe,
    isBuilder,
    runId,
    settings: { ...settings, env: Object.keys(settings.env).toSorted() },
    volumes,
    drives,
    version: 1,
    settledVersion: 1,
    networkVersion: 1,
    timeoutAtMs: null,
    leases: [],
    previews: [],
    // A snapshot may have services of its own.
    appliedPlan: source ? '' : null,
    host: null,
    preferredHostId: source?.hostId ?? null,
    epoch: 1,
    status: source && firstStatus(source.manifest),
    durable: source && withoutExecs(source.manifest),
    hook: hookOf(source?.hook),
    pastStays: [],
    lateUsage: NO_COUNTERS,
    isUntidy: false,
    isWakeDue: false,
    lastRollback: null,
  }
}

export function conditionOf({ stage, status: stored }: SandboxRecord, status = stored): Condition {
  const condition = status?.condition ?? NOT_STARTED
  return stage === 'live' ? condition : { ...condition, state: stage, stateReason: null, tier: null, awakeBecause: [] }
}

export function isResting({ state }: Condition): boolean {
  return state === 'standby' || state === 'paused' || state === 'stopped'
}

/** Null while the clock stands still. A lost sandbox can still be deleted, but no longer be paused. */
export function timeoutAtMsOf(record: SandboxRecord, { state }: Condition = conditionOf(record)): number | null {
  const isCounting =
    state === 'running' || state === 'standby' || (state === 'lost' && record.settings.timeout?.action === 'delete')
  return isCounting ? record.timeoutAtMs : null
}

export function mountsOf({ volumes, drives }: Attachments): Mount[] {
  return [
    ...volumes.map(({ name: volume, path, readOnly }) => ({ volume, path, readOnly })),
    ...drives.map(({ name: drive, path, readOnly }) => ({ drive, path, readOnly })),
  ]
}

export function viewOf(record: SandboxRecord, status = record.status): Sandbox {
  const { id, settings, host, createdAtMs, checkpoint, forkedFrom, durable, volumes } = record
  const condition = conditionOf(record, status?.epoch === record.epoch ? status : record.status)
  return {
    id,
    ...settings,
    timeoutAt: toTimeOrNull(timeoutAtMsOf(record, condition)),
    source: settings.source && shownSource(settings.source),
    mounts: mountsOf(record),
    copiedVolumes: volumes.filter(({ volumeId }) => volumeId === null).map(({ name }) => name),
    checkpoint,
    forkedFrom,
    ...condition,
    host: host?.name ?? null,
    durableAt: settings.ephemeral ? null : (durable?.capturedAt ?? null),
    createdAt: toTime(createdAtMs),
  }
}

/** A sleeping sandbox sends no reports, so its time in standby is counted on from the last. */
export function usageAt({ usage, condition, atMs }: MachineStatus, nowMs: number): Counters {
  return { ...usage, standbyMs: usage.standbyMs + (isResting(condition) ? Math.max(0, nowMs - atMs) : 0) }
}

export function usageOf({ status, lateUsage }: SandboxRecord, nowMs: number): Counters {
  return status ? addCounters(usageAt(status, nowMs), lateUsage) : NO_COUNTERS
}

function workspaceOf({ id, settings: { source } }: SandboxRecord): MachineSettings['workspace'] {
  const autoCommit = source?.git?.autoCommit
  const { ref = `refs/catnap/${id}`, push = false } = typeof autoCommit === 'object' ? autoCommit : {}
  return source && { path: source.path ?? DEFAULT_WORKSPACE, sideRef: autoCommit ? ref : null, pushes: push }
}

export function machineSettings(record: SandboxRecord): MachineSettings {
  const { version, networkVersion, settings, leases, previews, volumes, drives } = record
  const { idleSeconds, maxRunSeconds, ephemeral, onHostLoss, onIncompatible, network } = settings
  return {
    version,
    size: sizeOf(settings),
    volumes,
    drives,
    ephemeral,
    idleSeconds,
    maxRunSeconds,
    awakeUntilMs: Math.max(0, ...leases.map(({ expiresAtMs }) => expiresAtMs)),
    onHostLoss,
    onIncompatible,
    network,
    networkVersion,
    secrets: secretsGiven(settings),
    sudo: settings.sudo,
    serviceNames: settings.services.map(({ name }) => name),
    watchedRun: record.watchedRun ?? null,
    workspace: workspaceOf(record),
    previewIds: previews.map(({ id }) => id),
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

  /** Takes a report in, unless it is an old one. A mere wake or sleep is not written: the host's outbox brings it again. */
  observe(status: MachineStatus): void {
    const known = this.#record?.status
    if (this.#record?.epoch !== status.epoch || (known && status.seq <= known.seq && status.atMs <= known.atMs)) return
    const usage = mergeCounters(known?.usage ?? NO_COUNTERS, status.usage)
    this.#record = {
      ...this.#record,
      status: { ...status, usage, condition: { ...status.condition, awakeBecause: [] } },
    }
    const lasting = ({ state, generation }: Condition): string =>
      `${state === 'running' ? 'standby' : state} ${generation}`
    if (known && lasting(known.condition) !== lasting(status.condition)) this.update({})
  }

  async erase(): Promise<void> {
    this.#record = this.#env = undefined
    await this.#storage.deleteAlarm()
    await this.#storage.deleteAll()
  }
}
