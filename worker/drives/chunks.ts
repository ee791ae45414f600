// The bytes of a drive's files. They pass through the Worker alone, and never through the drive's object.
import type { Env } from '../env.ts'
import { ExpiringCache } from '../http/expiring-cache.ts'
import { Sealer } from '../secrecy/sealer.ts'
import type { Answer } from './errno.ts'

const sealers = new ExpiringCache<Sealer>(3_600_000)

function sealerOf(env: Env, driveId: string): Promise<Sealer> {
  return sealers.getOrLoad(driveId, async () => new Sealer(env, env.DRIVES.idFromName(driveId)))
}

export function chunkPrefix(driveId: string): string {
  return `drives/v1/${driveId}/`
}

export async function putChunk(env: Env, driveId: string, bytes: Uint8Array): Promise<Answer<{ chunks: string[] }>> {
  const drive = env.DRIVES.getByName(driveId)
  const reserved = await drive.reserveChunk()
  if (reserved.errno) return { errno: reserved.errno }
  const key = chunkPrefix(driveId) + reserved.id
  await env.BLOBS.put(key, await (await sealerOf(env, driveId)).sealBytes(bytes))
  if (await drive.exists()) return { chunks: [reserved.id] }
  // The drive was erased before this write.
  await env.BLOBS.delete(key)
  return { errno: 'ENOENT' }
}

/** Null if it has been swept. */
export async function getChunk(env: Env, driveId: string, id: string): Promise<Uint8Array | null> {
  const object = await env.BLOBS.get(chunkPrefix(driveId) + id)
  return object && (await sealerOf(env, driveId)).openBytes(await object.bytes())
}
