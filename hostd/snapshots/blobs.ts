// A blob is an immutable file named by its hash. Every folder that needs one has a hard link to it, so
// the filesystem counts the references, and removing one owner's folder harms no other.
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import type { Blob } from '../../protocol/snapshots.ts'
import { addToHash, flush, hasErrno, linkIfAbsent, scratch } from '../durable-files.ts'

const MAX_REMEMBERED = 200_000

/** The hashes of the files that this process has read. Any write to a file gives it another fingerprint. */
const hashes = new Map<string, Promise<string>>()

export function fingerprintOf(file: string): string | null {
  const status = fs.statSync(file, { throwIfNoEntry: false, bigint: true })
  return status ? `${status.ino} ${status.size} ${status.mtimeNs}` : null
}

function remember(fingerprint: string, hash: Promise<string>): Promise<string> {
  if (hashes.size >= MAX_REMEMBERED) hashes.delete(hashes.keys().next().value ?? '')
  hashes.set(fingerprint, hash)
  // Whoever waits gets the error; the next caller reads afresh.
  hash.catch(() => hashes.delete(fingerprint))
  return hash
}

async function hashOf(file: string): Promise<string> {
  return (await addToHash(createHash('sha256'), file)).digest('hex')
}

export function blobPath(folder: string, blob: Blob): string {
  return path.join(folder, blob.sha256)
}

export function isIntact(folder: string, blob: Blob): Promise<boolean> {
  return isIntactAs(blobPath(folder, blob), blob)
}

export async function isIntactAs(file: string, blob: Blob): Promise<boolean> {
  const fingerprint = fingerprintOf(file)
  if (fingerprint === null) return false
  try {
    return (await (hashes.get(fingerprint) ?? remember(fingerprint, hashOf(file)))) === blob.sha256
  } catch (error) {
    if (hasErrno(error, 'EIO', 'ENOENT')) return false
    throw error
  }
}

export async function findDamaged(folder: string, blobs: Blob[]): Promise<Blob[]> {
  const verdicts = await Promise.all(blobs.map((blob) => isIntact(folder, blob)))
  return blobs.filter((_, index) => !verdicts[index])
}

export function linkBlobs(blobs: Blob[], from: string, to: string): void {
  for (const blob of blobs) linkIfAbsent(blobPath(from, blob), blobPath(to, blob))
}

/** Takes a finished file back from any VMM and adds it to the folder. Its old name stays. */
export async function sealFile(file: string, folder: string): Promise<Blob> {
  const { uid, gid } = fs.statSync(folder)
  fs.chownSync(file, uid, gid)
  fs.chmodSync(file, 0o444)
  const sha256 = await remember(fingerprintOf(file) ?? '', hashOf(file))
  await flush(file)
  const blob = { sha256, bytes: fs.statSync(file).size }
  if (!(await isIntact(folder, blob))) fs.rmSync(blobPath(folder, blob), { force: true })
  linkIfAbsent(file, blobPath(folder, blob))
  return blob
}

export async function sealBytes(bytes: Buffer, folder: string): Promise<Blob> {
  await using draft = scratch(folder)
  await fs.promises.writeFile(draft.path, bytes)
  return await sealFile(draft.path, folder)
}
