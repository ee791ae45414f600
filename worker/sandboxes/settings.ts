import { hasCode } from '../../protocol/errors.ts'
import { MachineStatus } from '../../protocol/host-api.ts'
import type { PatchSandbox } from '../../protocol/sandboxes.ts'
import { Serial } from '../../protocol/serial.ts'
import type { Env } from '../env.ts'
import { logFailure, unwrap } from '../http/outcome.ts'
import { changeLeases, type LeaseChange, type StoredLease } from '../leases/leases.ts'
import { applyPlan, isPlanDue } from '../services/plan.ts'
import { type HostLink, QUICK_TIMEOUT_MS } from './host-link.ts'
import type { Listing } from './listing.ts'
import { applyPatch } from './patch.ts'
import { machineSettings, type RecordStore, type SandboxRecord } from './record.ts'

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

  patch(makePatch: (current: SandboxRecord['settings']) => PatchSandbox): Promise<void> {
    const { store, env: bindings, retryLater } = this.#parts
    return this.#changes.add(async () => {
      const { id, projectId, settings } = store.record
      const { env, ...changed } = applyPatch({ ...settings, env: await store.env() }, makePatch(settings))
      // Marked first: should the Worker die after the name is claimed, the alarm frees it again.
      store.update({ settledVersion: 0 })
      await retryLater()
      if (changed.name !== null && changed.name !== settings.name)
        unwrap(await bindings.PROJECTS.getByName(projectId).claimName(id, changed.name))
      await store.saveWithEnv(env, () => ({
        ...store.record,
        settings: { ...settings, ...changed, env: Object.keys(env).toSorted() },
        version: store.record.version + 1,
      }))
      await this.#settle()
    })
  }

  changeLease(change: LeaseChange): Promise<StoredLease[]> {
    const { store, retryLater } = this.#parts
    return this.#changes.add(async () => {
      const leases = changeLeases(store.record.leases, change, Date.now())
      store.update({ leases, version: store.record.version + 1 })
      await retryLater()
      await this.#settle()
      return leases
    })
  }

  settle(): Promise<void> {
    return this.#changes.add(() => this.#settle())
  }

  /** For a guest that has just reported: it may have woken, or booted, with older services than it should have. */
  catchUp(): void {
    const { record } = this.#parts.store
    if (
      record.stage === 'live' &&
      record.status?.condition.state === 'running' &&
      isPlanDue(record) &&
      this.#changes.length === 0
    )
      void this.#changes.add(() => this.#applyPlan())
  }

  /** A host that is away gets the settings from the alarm. */
  async #settle(): Promise<void> {
    const { env, store, link, listing } = this.#parts
    const { record } = store
    await Promise.all([
      env.PROJECTS.getByName(record.projectId).keepOnlyName(record.id, record.settings.name),
      listing.publish(),
    ])
    try {
      await link.send(
        { method: 'PUT', path: '/settings', json: machineSettings(record), timeoutMs: QUICK_TIMEOUT_MS },
        MachineStatus,
      )
      await this.#applyPlan()
    } catch (error) {
      if (hasCode(error, 'unavailable')) {
        await link.refresh()
        return
      }
      if (!hasCode(error, 'wrong_state')) throw error
    }
    store.update({ settledVersion: record.version })
  }

  /** A failure that may pass leaves the plan due, so the guest's next report brings another try. */
  async #applyPlan(): Promise<void> {
    await applyPlan(this.#parts.store, this.#parts.link).catch((error: unknown) => {
      if (!hasCode(error, 'unavailable', 'not_found', 'wrong_state')) logFailure('services were not applied', error)
    })
  }
}
