import fs from 'node:fs'
import path from 'node:path'
import { hasCode } from '../../protocol/errors.ts'
import { type BlobRequest, chunkPath, type Grant, Grants, type Tenancy } from '../../protocol/host-archive.ts'
import { type Blob, CHUNK_BYTES, chunkCount, LAYER_IN_R2 } from '../../protocol/snapshots.ts'
import type { WorkerClient } from '../control/worker-client.ts'
import { hasErrno, linkIfAbsent, scratch } from '../durable-files.ts'
import { faultPoint } from '../fault-point.ts'
import { blobPath, findDamaged, isIntact, sealFile } from '../snapshots/blobs.ts'
import { damaged } from '../snapshots/manifest.ts'
import { openChunk } from './chunks.ts'
import { Transfers } from './transfers.ts'

export interface Borrower extends Tenancy {
  projectId: string
  signal: AbortSignal
}

/** The folders of this host that may have a blob, for a sandbox of this project. */
export type Neighbours = (projectId: string, blob: Blob) => Iterable<string>

async function linkFrom(source: string, blob: Blob, folder: string): Promise<boolean> {
  if (path.resolve(source) === path.resolve(folder)) return false
  fs.rmSync(blobPath(folder, blob), { force: true })
  try {
    linkIfAbsent(blobPath(source, blob), blobPath(folder, blob))
  } catch (error) {
    if (hasErrno(error, 'ENOENT', 'EMLINK')) return false
    throw error
  }
  return isIntact(folder, blob)
}

/** Gets blobs from elsewhere on this host, or else from R2. It checks each against its hash. */
export class Fetcher {
  /** Set once the fleet exists. */
  neighbours: Neighbours = () => []
  readonly #worker: WorkerClient
  readonly #transfers = new Transfers()
  /** By project and hash, so that forks which arrive together fetch a blob once. Each resolves to its folder. */
  readonly #underWay = new Map<string, Promise<string>>()

  constructor(worker: WorkerClient) {
    this.#worker = worker
  }

  /** Makes sure that the folder has these blobs, intact. */
  async gather(borrower: Borrower, blobs: Blob[], folder: string): Promise<void> {
    const remote: Blob[] = []
    for (const blob of await findDamaged(folder, blobs))
      if (!(await this.#linkNearby(borrower, blob, folder))) remote.push(blob)
    if (remote.length === 0) return
    const { grants } = await this.#ask(borrower, { blobs: remote, damaged: [] })
    const fetching = remote.map((blob) =>
      this.#fetchOnce(
        borrower,
        blob,
        grants.find(({ sha256 }) => sha256 === blob.sha256),
        folder,
      ),
    )
    // Settled first, since the caller may remove the folder.
    await Promise.allSettled(fetching)
    await Promise.all(fetching)
  }

  #ask({ sandboxId, epoch }: Borrower, request: Omit<BlobRequest, keyof Tenancy>): Promise<{ grants: Grant[] }> {
    return this.#worker.post('/internal/hosts/blobs', { sandboxId, epoch, ...request }, Grants)
  }

  async #linkNearby({ projectId }: Borrower, blob: Blob, folder: string): Promise<boolean> {
    for (const source of this.neighbours(projectId, blob)) if (await linkFrom(source, blob, folder)) return true
    return false
  }

  async #fetchOnce(borrower: Borrower, blob: Blob, grant: Grant | undefined, folder: string): Promise<void> {
    const key = `${borrower.projectId} ${blob.sha256}`
    // Another's failure is its own sandbox's.
    const source = await this.#underWay.get(key)?.catch(() => null)
    if (source && (await linkFrom(source, blob, folder))) return
    if (!grant) throw damaged('a layer is neither intact on its host nor in R2')
    const fetching = this.#fetch(borrower, blob, grant, folder).finally(() => this.#underWay.delete(key))
    this.#underWay.set(key, fetching)
    await fetching
  }

  async #fetch(borrower: Borrower, blob: Blob, { object, key }: Grant, folder: string): Promise<string> {
    const { projectId, signal } = borrower
    await using draft = scratch(folder)
    try {
      {
        await using file = await fs.promises.open(draft.path, 'wx')
        await this.#transfers.each(chunkCount(blob.bytes), signal, async (index) => {
          const sealed = await this.#worker.transfer('GET', chunkPath(projectId, object, index), null, signal)
          const plain = await openChunk(sealed, key, index)
          if (!plain) throw damaged(`${LAYER_IN_R2} fails its check`)
          const { bytesWritten } = await file.write(plain, 0, plain.length, index * CHUNK_BYTES)
          if (bytesWritten < plain.length) throw new Error("the host's disk is full")
          await faultPoint('fetch.chunk')
        })
      }
      if ((await sealFile(draft.path, folder)).sha256 === blob.sha256) return folder
      throw damaged(`${LAYER_IN_R2} does not match its hash`)
    } catch (error) {
      // A host that still has the blob then sends it again.
      if (hasCode(error, 'snapshot_damaged')) await this.#ask(borrower, { blobs: [], damaged: [object] })
      throw error
    }
  }
}
