import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { randomText } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { CreateVolume, Mount, Volume } from '../../protocol/mounts.ts'
import { type Blob, distinct, totalBytes, VOLUME_SLOTS, type VolumeDisk } from '../../protocol/snapshots.ts'
import { requirePinned, setOf } from '../archive/archive.ts'
import type { References } from '../archive/references.ts'
import type { Stock } from '../billing/stock.ts'
import { toTime } from '../database/database.ts'
import { NamedTable } from '../projects/named-table.ts'
import type { AttachedVolume } from '../sandboxes/birth.ts'

const SANDBOX = "json ->> '$.attachedTo'"

interface StoredVolume extends Omit<Volume, 'storedBytes'> {
  /** As of its last detachment. While it is attached, its sandbox's snapshots have the rest. */
  layers: Blob[]
  attachment: string | null
  /** Whether this attachment was ever writable. If not, what it wrote all the same is dropped. */
  isWritten: boolean
}

/** What a sandbox leaves its volumes as. */
export interface Parting {
  disks: VolumeDisk[]
  recovery: Volume['recovery']
}

function viewOf({ layers, attachment: _, isWritten: __, ...volume }: StoredVolume): Volume {
  return { ...volume, storedBytes: totalBytes(layers) }
}

/** A project's volumes. Each is a name for a chain of disk layers, lent to one sandbox at a time. */
export class Volumes {
  readonly #table: NamedTable<StoredVolume>
  readonly #references: References
  readonly #stock: Stock

  constructor(sql: SqlStorage, references: References, stock: Stock) {
    this.#table = new NamedTable(sql, { noun: 'volume', missing: 'volume_not_found', limit: LIMITS.volumesPerProject })
    this.#references = references
    this.#stock = stock
    sql.exec(`CREATE INDEX IF NOT EXISTS volumes_by_sandbox ON ${this.#table.name} (${SANDBOX})`)
  }

  add(id: string, request: CreateVolume): Volume {
    const unused = { attachedTo: null, recovery: null, layers: [], attachment: null, isWritten: false }
    return viewOf(this.#table.add({ id, ...request, ...unused, createdAt: toTime(Date.now()) }))
  }

  get(reference: string): Volume {
    return viewOf(this.#table.get(reference))
  }

  list(query: PageQuery): Page<Volume> {
    const { items, nextCursor } = this.#table.list(query)
    return { items: items.map(viewOf), nextCursor }
  }

  delete(reference: string): void {
    const volume = this.#table.get(reference)
    this.#requireFree(volume, null)
    this.#table.delete(volume.id)
    this.#references.release(volume.id, Date.now())
    this.#stock.note('volume', volume, null)
  }

  #requireFree({ name, attachedTo }: StoredVolume, sandboxId: string | null): void {
    if (attachedTo === null || attachedTo === sandboxId) return
    const advice = 'Delete that sandbox, or stop it and change its mounts.'
    throw new ApiError('in_use', `The volume "${name}" is attached to the sandbox ${attachedTo}. ${advice}`)
  }

  /** Works out a sandbox's volumes, of which it has `held` already, and changes nothing. A copy is named as its volume was. */
  plan(
    sandboxId: string,
    mounts: Mount[],
    held: AttachedVolume[],
    { isEphemeral }: { isEphemeral: boolean },
  ): AttachedVolume[] {
    const wanted = mounts.flatMap(({ volume: reference, path, readOnly }) => {
      if (reference === undefined) return []
      const kept = held.find(({ name, volumeId }) => reference === name || reference === volumeId)
      return { kept, volume: kept ? null : this.#table.get(reference), path, readOnly }
    })
    const free = VOLUME_SLOTS.filter((slot) => !wanted.some(({ kept }) => kept?.slot === slot))
    const planned = wanted.flatMap(({ kept, volume, ...mount }): AttachedVolume[] => {
      if (!volume) return kept ? [{ ...kept, ...mount }] : []
      this.#requireFree(volume, sandboxId)
      const [{ id: volumeId, name, sizeMiB, layers }, slot] = [volume, free.shift()]
      if (!slot) throw new ApiError('invalid_request', `mounts: a sandbox may have ${VOLUME_SLOTS.length} volumes.`)
      return [{ volumeId, name, sizeMiB, layers, slot, attachment: volume.attachment ?? randomText(20), ...mount }]
    })
    if (new Set(planned.map(({ name }) => name)).size < planned.length)
      throw new ApiError('invalid_request', 'mounts: a volume can be mounted only once.')
    if (isEphemeral && planned.some(({ volumeId, readOnly }) => volumeId !== null && !readOnly))
      throw new ApiError(
        'invalid_request',
        'mounts: an ephemeral sandbox uploads nothing, so its volumes must be readOnly.',
      )
    return planned
  }

  /** For what `plan` has just returned. */
  attach(sandboxId: string, planned: AttachedVolume[]): void {
    for (const { volumeId, attachment, readOnly } of planned) {
      const volume = volumeId === null ? null : this.#table.get(volumeId)
      if (volume)
        this.#table.put({ ...volume, attachedTo: sandboxId, attachment, isWritten: volume.isWritten || !readOnly })
    }
  }

  /** Frees a sandbox's volumes but for those that it keeps, each with the content that it is left with. */
  async detach(sandboxId: string, kept: Pick<VolumeDisk, 'attachment'>[], { disks, recovery }: Parting): Promise<void> {
    const sets = await Promise.all(disks.map(({ layers }) => setOf(distinct(layers))))
    for (const volume of this.#attachedTo(sandboxId)) {
      if (kept.some(({ attachment }) => attachment === volume.attachment)) continue
      const index = volume.isWritten ? disks.findIndex(({ attachment }) => attachment === volume.attachment) : -1
      const [disk, set] = [disks[index], sets[index]]
      if (set) {
        requirePinned(this.#references, volume.id, set)
        this.#references.unpin(volume.id, set.key, Date.now())
        this.#stock.note('volume', volume, set.blobs)
      }
      this.#free({
        ...volume,
        layers: disk?.layers ?? volume.layers,
        recovery: volume.isWritten ? recovery : volume.recovery,
      })
    }
  }

  /** For a sandbox that is gone, or never came to be. */
  release(sandboxId: string): void {
    for (const volume of this.#attachedTo(sandboxId)) this.#free(volume)
  }

  #attachedTo(sandboxId: string): StoredVolume[] {
    return this.#table.where(`${SANDBOX} = ?`, sandboxId)
  }

  #free(volume: StoredVolume): void {
    this.#table.put({ ...volume, attachedTo: null, attachment: null, isWritten: false })
  }
}
