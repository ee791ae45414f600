import path from 'node:path'
import { z } from 'zod'
import { Joined } from '../../protocol/host-api.ts'
import { randomText } from '../../protocol/ids.ts'
import { importSigningKey, sha256 } from '../../protocol/signing.ts'
import { readIfPresent, replaceFile } from '../durable-files.ts'
import type { HostIdentity, WorkerClient } from './worker-client.ts'

const IdentityFile = z.object({ format: z.literal(1), nonce: z.string(), joined: Joined.nullable() })

/**
 * Reads the host's identity, or trades a join token for one. The nonce is stored first, so that this
 * host alone can repeat a join whose reply was lost.
 */
export async function loadOrJoin(
  folder: string,
  worker: WorkerClient,
  token: string | undefined,
): Promise<HostIdentity> {
  const file = path.join(folder, 'identity.json')
  const text = readIfPresent(file)
  const stored = text ? IdentityFile.parse(JSON.parse(text)) : { format: 1, nonce: randomText(32), joined: null }
  let { joined } = stored
  if (!joined) {
    if (!token) throw new Error('this host has not joined yet: set CATNAP_JOIN_TOKEN to a token from `catnap host add`')
    await replaceFile(file, JSON.stringify(stored))
    joined = await worker.post('/internal/hosts/join', { token, nonce: stored.nonce }, Joined, { isSigned: false })
    await replaceFile(file, JSON.stringify({ ...stored, joined }))
  }
  const incarnation = await sha256(`incarnation ${stored.nonce}`)
  return { hostId: joined.hostId, key: await importSigningKey(joined.key), incarnation }
}
