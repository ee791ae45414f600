import { base64url } from 'jose'
import { ApiError } from '../../protocol/errors.ts'
import type { Grant } from '../../protocol/host-archive.ts'
import { sha256 } from '../../protocol/signing.ts'
import { type Blob, chunkCount } from '../../protocol/snapshots.ts'
import type { Env } from '../env.ts'
import { faultPoint } from '../fault-point.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'
import type { BlobSet, References, StoredObject } from './references.ts'

/** The most that one call to R2 can delete. */
const DELETE_BATCH = 1000

export function chunkKey(projectId: string, object: string, index: number): string {
  return `snapshots/v1/${projectId}/${object}/${index}`
}

export async function setOf(blobs: Blob[]): Promise<BlobSet> {
  const hashes = blobs.map((blob) => blob.sha256).toSorted()
  return { key: await sha256(hashes.join()), blobs }
}

export function requirePinned(references: References, holder: string, set: BlobSet): void {
  if (!references.pin(holder, set))
    throw new ApiError('unavailable', 'A part of the snapshot was cleared away just before it was needed. Try again.')
}

/** Each object has a key of its own, so a host that was lent one learns nothing of the others. */
export function grantsFor(env: Env, projectId: string, objects: StoredObject[]): Promise<Grant[]> {
  return Promise.all(
    objects.map(async ({ id, sha256: hash }) => ({
      sha256: hash,
      object: id,
      key: base64url.encode(await deriveKey(env, `blob ${projectId} ${id}`)),
    })),
  )
}

async function deleteKeys(bucket: R2Bucket, keys: string[]): Promise<void> {
  for (let start = 0; start < keys.length; start += DELETE_BATCH)
    await bucket.delete(keys.slice(start, start + DELETE_BATCH))
}

/** One batch. The alarm comes again for the rest. */
export async function sweep(env: Env, projectId: string, references: References): Promise<void> {
  const due = references.beginSweep(Date.now())
  if (due.length === 0) return
  await faultPoint(env, 'sweep.marked')
  const keysOf = ({ id, bytes }: StoredObject): string[] =>
    Array.from({ length: chunkCount(bytes) }, (_, index) => chunkKey(projectId, id, index))
  await deleteKeys(env.BLOBS, due.flatMap(keysOf))
  for (const object of due) references.endSweep(object)
}
