import { ApiError } from '../../protocol/errors.ts'
import type { Commit, Grant, Part } from '../../protocol/host-archive.ts'
import { Serial } from '../../protocol/serial.ts'
import { type Blob, blobsOf, layersOf, type Manifest, withoutMemory } from '../../protocol/snapshots.ts'
import type { Env } from '../env.ts'
import { faultPoint } from '../fault-point.ts'
import { unwrap } from '../http/outcome.ts'
import type { ProjectObject } from '../projects/project-object.ts'
import type { RecordStore, SandboxRecord } from './record.ts'

const BLOBS_OF: Record<Part, (manifest: Manifest) => Blob[]> = {
  whole: blobsOf,
  disks: (manifest) => blobsOf(withoutMemory(manifest)),
  volumes: (manifest) => layersOf(manifest.volumes),
  image: ({ image }) => [image],
}

export function isTenant(record: SandboxRecord | undefined, hostId: string, epoch: number): boolean {
  return record?.host?.id === hostId && record.epoch === epoch
}

export function requireTenant(record: SandboxRecord, hostId: string, epoch: number): void {
  if (!isTenant(record, hostId, epoch))
    throw new ApiError('stale_epoch', 'This host does not have the sandbox in its present epoch.')
}

export function requireUploads({ settings }: SandboxRecord, what: string): void {
  if (settings.ephemeral)
    throw new ApiError('wrong_state', `The sandbox is ephemeral and uploads nothing, so it cannot ${what}.`)
}

/** Keeps a sandbox's durable snapshot. Its blobs are pinned before the record names them, and the old ones let go after. */
export class Durability {
  readonly #env: Env
  readonly #store: RecordStore
  readonly #turns = new Serial()

  constructor(env: Env, store: RecordStore) {
    this.#env = env
    this.#store = store
  }

  get #project(): DurableObjectStub<ProjectObject> {
    return this.#env.PROJECTS.getByName(this.#store.record.projectId)
  }

  commit(hostId: string, { epoch, manifest, part, uploaded, status }: Commit): Promise<Grant[]> {
    const store = this.#store
    return this.#turns.add(async () => {
      requireTenant(store.record, hostId, epoch)
      const { id, durable, isBuilder } = store.record
      const pins = part === 'whole'
      if (pins || !isBuilder) requireUploads(store.record, 'be made durable')
      if (pins && durable && manifest.capturedAt < durable.capturedAt)
        throw new ApiError('stale_epoch', 'A later snapshot is durable already.')
      const grants = unwrap(await this.#project.offerBlobs(id, BLOBS_OF[part](manifest), uploaded, { pins }))
      if (grants.length > 0 || !pins) return grants
      await faultPoint(this.#env, 'commit.pinned')
      requireTenant(store.record, hostId, epoch)
      store.observe(status)
      store.update({ durable: manifest, hook: store.record.hook?.isDue ? store.record.hook : null })
      await this.#trim()
      return []
    })
  }

  /** `write` is to make the record name this snapshot. */
  adopt<Result>(manifest: Manifest, write: () => Result): Promise<Result> {
    return this.#turns.add(async () => {
      unwrap(await this.#project.pinBlobs(this.#store.record.id, blobsOf(manifest)))
      return write()
    })
  }

  trim(): Promise<void> {
    return this.#turns.add(() => this.#trim())
  }

  #trim(): Promise<void> {
    const { id, durable } = this.#store.record
    return this.#project.keepOnlyBlobs(id, durable && blobsOf(durable))
  }
}
