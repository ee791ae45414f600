import fs from 'node:fs'
import { promisify } from 'node:util'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import type { MachineStatus } from '../../protocol/host-api.ts'
import { chunkPath, type Commit, type Grant, Grants, type Part } from '../../protocol/host-archive.ts'
import { type Blob, blobsOf, CHUNK_BYTES, chunkCount, type Manifest } from '../../protocol/snapshots.ts'
import type { WorkerClient } from '../control/worker-client.ts'
import { hasErrno } from '../durable-files.ts'
import { faultPoint } from '../fault-point.ts'
import { isIntactAs } from '../snapshots/blobs.ts'
import { damaged } from '../snapshots/manifest.ts'
import type { SnapshotStore } from '../snapshots/store.ts'
import { sealChunk } from './chunks.ts'
import { Transfers } from './transfers.ts'

/** A blob goes missing again only if it was swept, or another's upload of it failed. */
const MAX_ROUNDS = 6

const read = promisify(fs.read)

export interface Upload {
  sandboxId: string
  projectId: string
  epoch: number
  store: Pick<SnapshotStore, 'manifest' | 'pathOf'>
  part: Part
  status: () => MachineStatus
  signal: AbortSignal
}

interface OpenBlob extends Blob {
  descriptor: number
}

/** Open files stay readable when a later save drops them, and take no room on a full disk. */
function openBlobs(store: Upload['store'], opened: DisposableStack): OpenBlob[] {
  return blobsOf(store.manifest).flatMap((blob) => {
    try {
      return { ...blob, descriptor: opened.adopt(fs.openSync(store.pathOf(blob), 'r'), fs.closeSync) }
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return []
      throw error
    }
  })
}

/** Sends R2 what it lacks of a snapshot. */
export class Uploader {
  readonly #worker: WorkerClient
  readonly #transfers = new Transfers()
  /** By project and hash, so that sandboxes which share a blob send it once. Each resolves to its object. */
  readonly #underWay = new Map<string, Promise<string>>()

  constructor(worker: WorkerClient) {
    this.#worker = worker
  }

  /** Returns the store's present snapshot, once the Worker has taken it. */
  async upload(upload: Upload): Promise<Manifest> {
    const { sandboxId, epoch, store, part, signal } = upload
    const { manifest } = store
    using opened = new DisposableStack()
    const blobs = openBlobs(store, opened)
    let uploaded: string[] = []
    for (let round = 0; round < MAX_ROUNDS; round++) {
      signal.throwIfAborted()
      const commit: Commit = { sandboxId, epoch, manifest, part, uploaded, status: upload.status() }
      const { grants } = await this.#worker.post('/internal/hosts/commit', commit, Grants)
      await faultPoint(grants.length === 0 ? 'upload.committed' : 'upload.granted')
      if (grants.length === 0) return manifest
      // Settled first, since the files are closed when this ends.
      const sending = grants.map((grant) => this.#send(upload, grant, blobs))
      await Promise.allSettled(sending)
      uploaded = (await Promise.all(sending)).flat()
    }
    throw new ApiError('unavailable', "The snapshot's upload keeps being undone. Try again.")
  }

  /** Returns the object that holds the blob, or nothing if the Worker is to be asked again. */
  async #send(upload: Upload, grant: Grant, blobs: OpenBlob[]): Promise<string[]> {
    const key = `${upload.projectId} ${grant.sha256}`
    const another = this.#underWay.get(key)
    // Its failure is its own sandbox's.
    if (another) return another.then((object) => [object]).catch(() => [])
    const blob = blobs.find(({ sha256 }) => sha256 === grant.sha256)
    const sending = this.#put(upload, grant, blob).finally(() => this.#underWay.delete(key))
    this.#underWay.set(key, sending)
    return sending.then(
      (object) => [object],
      (error: unknown) => (hasCode(error, 'result_expired') ? [] : Promise.reject(error)),
    )
  }

  async #put({ projectId, signal }: Upload, { object, key }: Grant, blob: OpenBlob | undefined): Promise<string> {
    if (!blob || !(await isIntactAs(`/proc/self/fd/${blob.descriptor}`, blob)))
      throw damaged('a layer on its host does not match its hash')
    await this.#transfers.each(chunkCount(blob.bytes), signal, async (index) => {
      const plain = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, blob.bytes - index * CHUNK_BYTES))
      const { bytesRead } = await read(blob.descriptor, plain, 0, plain.length, index * CHUNK_BYTES)
      if (bytesRead < plain.length) throw damaged('a layer on its host was cut short')
      await this.#worker.transfer(
        'PUT',
        chunkPath(projectId, object, index),
        await sealChunk(plain, key, index),
        signal,
      )
      await faultPoint('upload.chunk')
    })
    return object
  }
}
