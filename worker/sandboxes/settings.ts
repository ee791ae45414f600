import { ApiError, hasCode } from '../../protocol/errors.ts'
import { MachineStatus } from '../../protocol/host-api.ts'
import type { Network } from '../../protocol/network.ts'
import type { PatchSandbox } from '../../protocol/sandboxes.ts'
import { Serial } from '../../protocol/serial.ts'
import { ledgerOf } from '../billing/ledger.ts'
import type { Env } from '../env.ts'
import { logFailure, unwrap } from '../http/outcome.ts'
import { changeLeases, type LeaseChange, type StoredLease } from '../leases/leases.ts'
import { outlineOfPolicy } from '../network/outlines.ts'
import { recordingsNamed, type References, requireApart, secretsNamed } from '../network/references.ts'
import { applyPlan, isPlanDue } from '../services/plan.ts'
import { QUICK_TIMEOUT_MS } from './host-line.ts'
import type { HostLink } from './host-link.ts'
import type { Listing } from './listing.ts'
import { applyPatch, reshape } from './patch.ts'
import { machineSettings, type RecordStore, type SandboxRecord } from './record.ts'
import { startClock } from './timeout.ts'

interface Parts {
  env: Env
  store: RecordStore
  link: HostLink
  listing: Listing
  /** Makes sure that `settle` is called again. */
  retryLater: () => Promise<void>
}

/** Changes a sandbox's settings one at a time, and hands them to all who hold a copy. */
export class Settings {
  readonly #parts: Parts
  readonly #changes = new Serial()

  constructor(parts: Parts) {
    this.#parts = parts
  }

  patch(makePatch: (current: SandboxRecord) => PatchSandbox): Promise<void> {
    const { store, env: bindings, retryLater } = this.#parts
    return this.#changes.add(async () => {
      const { id, projectId, settings } = store.record
      const patch = makePatch(store.record)
      const { env, ...changed } = applyPatch({ ...settings, env: await store.env() }, patch)
      const { size, mounts } = reshape(store.record, patch)
      requireApart(env, changed.secrets)
      const added = Object.entries(changed.secrets).filter(([variable, name]) => settings.secrets[variable] !== name)
      await this.#check({ secrets: Object.fromEntries(added) })
      // Marked first: should the Worker die after a name or a volume is claimed, the alarm frees it again.
      store.update({ settledVersion: 0 })
      await retryLater()
      const project = bindings.PROJECTS.getByName(projectId)
      if (changed.name !== null && changed.name !== settings.name) unwrap(await project.claimName(id, changed.name))
      const attachments =
        mounts && unwrap(await project.claimMounts(id, mounts, store.record.volumes, settings.ephemeral))
      await store.saveWithEnv(env, () => ({
        ...store.record,
        ...attachments,
        ...(patch.timeout !== undefined && startClock(changed.timeout)),
        settings: { ...settings, ...changed, ...size, env: Object.keys(env).toSorted() },
        version: store.record.version + 1,
      }))
      await this.#settle()
    })
  }

  /** For what needs no look-up. `revise` may throw, and then nothing changes. */
  change(revise: (record: SandboxRecord) => Partial<SandboxRecord>): Promise<void> {
    return this.#changes.add(async () => {
      await this.#store(revise(this.#parts.store.record))
      await this.#settle()
    })
  }

  async changeLease(change: LeaseChange): Promise<StoredLease[]> {
    let leases: StoredLease[] = []
    await this.change((record) => ({ leases: (leases = changeLeases(record.leases, change, Date.now())) }))
    return leases
  }

  /** Resolves once the host enforces it. */
  putNetwork(network: Network, actor: string): Promise<void> {
    const { env, store } = this.#parts
    return this.#changes.add(async () => {
      await this.#check({ network })
      const { id: target, projectId, settings, networkVersion } = store.record
      await this.#store({ settings: { ...settings, network }, networkVersion: networkVersion + 1 })
      await ledgerOf({ env, projectId }).audit({
        type: 'policy.replaced',
        actor,
        target,
        details: outlineOfPolicy(network),
      })
      await this.deliver().catch((error: unknown) => {
        if (!hasCode(error, 'unavailable')) throw error
        throw new ApiError(
          'unavailable',
          `The policy is stored, and not in force until its host has it. ${error.message}`,
        )
      })
      await this.#settle()
    })
  }

  /** Resolves once its host has the settings. A sandbox without one takes them along when it arrives. */
  async deliver(): Promise<void> {
    const { store, link } = this.#parts
    if (!link.line.isThere) return
    try {
      store.observe(
        await link.line.call({ method: 'PUT', path: '/settings', json: machineSettings(store.record) }, MachineStatus),
      )
    } catch (error) {
      if (!hasCode(error, 'moving')) throw error
    }
  }

  async #check(references: References): Promise<void> {
    const { env, store } = this.#parts
    const { projectId } = store.record
    if (secretsNamed(references).length + recordingsNamed(references).length > 0)
      unwrap(await env.PROJECTS.getByName(projectId).checkReferences(projectId, references))
  }

  async #store(change: Partial<SandboxRecord>): Promise<void> {
    const { store, retryLater } = this.#parts
    store.update({ ...change, version: store.record.version + 1 })
    await retryLater()
  }

  settle(): Promise<void> {
    return this.#changes.add(() => this.#settle())
  }

  /** For a host that has just reported. It may have been away, and its guest may have older services than it should. */
  catchUp(): void {
    const { record } = this.#parts.store
    if (record.stage !== 'live' || this.#changes.length > 0) return
    if (record.settledVersion !== record.version)
      this.settle().catch((error: unknown) => logFailure('settings were not handed on', error))
    else if (record.status?.condition.state === 'running' && isPlanDue(record)) void this.applyPlan()
  }

  /** A host that is away gets the settings from the alarm. */
  async #settle(): Promise<void> {
    const { env, store, link, listing } = this.#parts
    const { record } = store
    const kept = { name: record.settings.name, volumes: record.volumes, drives: record.drives }
    const parting = { disks: record.durable?.volumes ?? [], recovery: null }
    const [outcome] = await Promise.all([
      env.PROJECTS.getByName(record.projectId).keepOnly(record.id, kept, parting),
      listing.publish(),
    ])
    unwrap(outcome)
    try {
      const request = { method: 'PUT', path: '/settings', json: machineSettings(record), timeoutMs: QUICK_TIMEOUT_MS }
      if (link.line.isThere) await link.line.send(request, MachineStatus)
      await this.#applyPlan()
    } catch (error) {
      if (hasCode(error, 'unavailable')) {
        await link.line.refresh()
        return
      }
      if (!hasCode(error, 'moving')) throw error
    }
    store.update({ settledVersion: record.version })
  }

  applyPlan(): Promise<void> {
    return this.#changes.add(() => this.#applyPlan())
  }

  /** A failure that may pass leaves the plan due, so the guest's next report brings another try. */
  async #applyPlan(): Promise<void> {
    await applyPlan(this.#parts.store, this.#parts.link).catch((error: unknown) => {
      if (!hasCode(error, 'unavailable', 'not_found', 'wrong_state', 'moving'))
        logFailure('services were not applied', error)
    })
  }
}
