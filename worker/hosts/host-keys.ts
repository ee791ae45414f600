import { base64url } from 'jose'
import { importSigningKey, type SigningKey } from '../../protocol/signing.ts'
import type { Env } from '../env.ts'
import { ExpiringCache } from '../http/expiring-cache.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'

/** Derived, not stored, so that the wake path needs no look-up to sign. */
export async function hostKey(env: Env, hostId: string): Promise<string> {
  return base64url.encode(await deriveKey(env, `host ${hostId}`))
}

const signingKeys = new ExpiringCache<SigningKey>(3_600_000)

export function signingKey(env: Env, hostId: string): Promise<SigningKey> {
  return signingKeys.getOrLoad(hostId, async () => importSigningKey(await hostKey(env, hostId)))
}
