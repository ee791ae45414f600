import { type Checkpoint, type CreateCheckpoint, Diff, type DiffQuery } from '../../protocol/checkpoints.ts'
import { ApiError, lost } from '../../protocol/errors.ts'
import type { MachineStatus } from '../../protocol/host-api.ts'
import { Captured, type DiffSide, type MachineDiff } from '../../protocol/host-archive.ts'
import { type Manifest, reshaped, withoutExecs, withoutMemory } from '../../protocol/snapshots.ts'
import type { Env } from '../env.ts'
import { type Reply, unwrap } from '../http/outcome.ts'
import type { ProjectObject } from '../projects/project-object.ts'
import { describeSize, type Likeness, sizeOf } from '../sandboxes/birth.ts'
import { requireUploads } from '../sandboxes/durability.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import type { Lifecycle } from '../sandboxes/lifecycle.ts'
import type { Moves } from '../sandboxes/moves.ts'
import { adrift } from '../sandboxes/parting.ts'
import { conditionOf, hookOf, type RecordStore, type SandboxRecord } from '../sandboxes/record.ts'
import type { Collector } from '../trace/collector.ts'
import type { ForkOrder } from './forks.ts'

interface Parts {
  env: Env
  store: RecordStore
  link: HostLink
  moves: Moves
  lifecycle: Lifecycle
  collector: Collector
}

function requireSameShape({ settings, volumes }: SandboxRecord, likeness: Likeness): void {
  const [has, had] = [describeSize(settings), describeSize(likeness.manifest.size)]
  if (has !== had)
    throw new ApiError(
      'wrong_state',
      `The checkpoint has ${had}, and the sandbox has ${has}. Create a sandbox from it instead.`,
    )
  const odd = [...volumes, ...likeness.volumes].find(
    ({ attachment }, _, all) => all.filter((each) => each.attachment === attachment).length < 2,
  )
  if (!odd) return
  const cause = `The volume "${odd.name}" has not been attached to this sandbox from the checkpoint until now`
  throw new ApiError('wrong_state', `${cause}, so it cannot be rewound. Create a sandbox from the checkpoint instead.`)
}

function sideOf({ manifest, volumes }: Likeness): DiffSide {
  return { manifest, volumePaths: Object.fromEntries(volumes.map(({ attachment, path }) => [attachment, path])) }
}

/** What a sandbox does with checkpoints: taking them, going back to them, comparing them and being copied. */
export class History {
  readonly #parts: Parts

  constructor(parts: Parts) {
    this.#parts = parts
  }

  get #project(): DurableObjectStub<ProjectObject> {
    return this.#parts.env.PROJECTS.getByName(this.#parts.store.record.projectId)
  }

  /** One in R2 alone needs no host for this, unless its disks are wanted and lack its last writes. */
  async #capture(diskOnly: boolean): Promise<Manifest> {
    const { store, link } = this.#parts
    const { durable } = store.record
    const { state, recovery } = conditionOf(store.record)
    if (state === 'lost') throw lost(recovery?.reason)
    if (durable && !link.line.isThere && (durable.isSynced || !diskOnly)) return durable
    const json = { part: diskOnly ? 'disks' : 'whole' }
    const { manifest, status } = await link.call('host', { method: 'POST', path: '/capture', json }, Captured)
    store.observe(status)
    if (!manifest) throw new Error('a capture came without its manifest')
    return manifest
  }

  async #likeness(diskOnly: boolean): Promise<Likeness> {
    const { store } = this.#parts
    const pendingHook = store.record.hook?.isDue ? store.record.hook : null
    const captured = await this.#capture(diskOnly)
    const env = await store.env()
    const { id: sandboxId, settings, volumes, drives, host, preferredHostId } = store.record
    const hasMemory = !diskOnly && conditionOf(store.record).state !== 'stopped'
    const manifest = reshaped(hasMemory ? captured : withoutMemory(captured), { size: sizeOf(settings), volumes })
    const hostId = host?.id ?? preferredHostId
    return {
      format: 1,
      sandboxId,
      settings: { ...settings, env },
      volumes,
      drives,
      manifest,
      hostId,
      hook: pendingHook,
    }
  }

  checkpoint({ diskOnly, ...draft }: CreateCheckpoint & { id: string }): Promise<Checkpoint> {
    const { store, lifecycle, collector } = this.#parts
    requireUploads(store.record, 'be checkpointed')
    return lifecycle.inTurn(async () => {
      const known = unwrap(await this.#project.admitCheckpoint(draft))
      if (known) return known
      const checkpoint = unwrap(await this.#project.addCheckpoint(draft, await this.#likeness(diskOnly)))
      await collector.collect()
      collector.add({ type: 'checkpoint', checkpointId: checkpoint.id, diskOnly: checkpoint.diskOnly })
      return checkpoint
    })
  }

  async fork(order: ForkOrder): Promise<Reply> {
    const { store, lifecycle } = this.#parts
    requireUploads(store.record, 'be forked')
    return unwrap(await this.#project.fork(order, await lifecycle.inTurn(() => this.#likeness(false))))
  }

  rollback({ callId, checkpoint }: { callId: string; checkpoint: string }): Promise<MachineStatus> {
    const { store, moves, lifecycle, collector } = this.#parts
    const goBack = async (): Promise<MachineStatus> => {
      if (store.record.lastRollback === callId) return lifecycle.goOn()
      const likeness = unwrap(await this.#project.openCheckpoint(checkpoint))
      requireSameShape(store.record, likeness)
      await lifecycle.settleFirst()
      const durable = withoutExecs(likeness.manifest)
      await moves.replace(durable, (record) => {
        const condition = {
          state: 'standby',
          stateReason: 'rollback',
          generation: conditionOf(record).generation + 1,
        } as const
        const parted = adrift(record, Date.now(), { condition, durable })
        const { template, templateVersion } = likeness.settings
        const settings = { ...record.settings, template, templateVersion }
        return {
          ...parted,
          settings,
          hook: hookOf(likeness.hook),
          appliedPlan: '',
          isWakeDue: false,
          lastRollback: callId,
        }
      })
      collector.add({ type: 'rollback', checkpointId: likeness.checkpointId })
      return lifecycle.goOn()
    }
    return lifecycle.inTurn(() => lifecycle.requireFunds().then(() => lifecycle.renewingTimeout(goBack)))
  }

  async diff({ from, to, ...options }: DiffQuery & { callId: string }): Promise<Diff> {
    const open = async (reference: string): Promise<DiffSide> =>
      sideOf(unwrap(await this.#project.openCheckpoint(reference)))
    const json: MachineDiff = { ...options, from: await open(from), to: to === undefined ? null : await open(to) }
    return this.#parts.link.call('host', { method: 'POST', path: '/diff', json }, Diff)
  }
}
