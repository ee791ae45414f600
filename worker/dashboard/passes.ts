// A pass holds keys, encrypted, for a while. It is what a sign-in link and the cookie are made of.
import { EncryptJWT, errors, jwtDecrypt } from 'jose'
import { z } from 'zod'
import type { Env } from '../env.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'

const Pass = z.object({
  apiKey: z.string().optional(),
  operatorKey: z.string().optional(),
  /** In a cookie, the hash of the proof that it counts with. */
  proofHash: z.string().optional(),
  expiresAtMs: z.number(),
})
export type Pass = z.infer<typeof Pass>

type Kind = 'link' | 'cookie'

/** The digit is the format's version. */
function prefixOf(kind: Kind): string {
  return `catnap-${kind}-1.`
}

export async function sealPass(env: Env, kind: Kind, pass: Pass): Promise<string> {
  const jwt = new EncryptJWT(pass).setProtectedHeader({ alg: 'dir', enc: 'A256GCM' })
  return prefixOf(kind) + (await jwt.encrypt(await deriveKey(env, `dashboard ${kind}`)))
}

/** Null for one that has expired, was altered, or is of the other kind. */
export async function openPass(env: Env, kind: Kind, sealed: string): Promise<Pass | null> {
  if (!sealed.startsWith(prefixOf(kind))) return null
  try {
    const { payload } = await jwtDecrypt(
      sealed.slice(prefixOf(kind).length),
      await deriveKey(env, `dashboard ${kind}`),
      {
        keyManagementAlgorithms: ['dir'],
        contentEncryptionAlgorithms: ['A256GCM'],
      },
    )
    const pass = Pass.parse(payload)
    return pass.expiresAtMs > Date.now() ? pass : null
  } catch (error) {
    if (error instanceof errors.JOSEError) return null
    throw error
  }
}
