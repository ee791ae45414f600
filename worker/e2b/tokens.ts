// The two tokens that E2B's clients hold for a sandbox. They are derived, and so last as long as it does.
import { desc, eq, isNotNull } from 'drizzle-orm'
import { base64url } from 'jose'
import { toBase64, toBytes } from '../../protocol/bytes.ts'
import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { isSameSecret } from '../../protocol/signing.ts'
import { TokenBucket } from '../../protocol/token-bucket.ts'
import { database } from '../database/database.ts'
import { sandboxes } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'

/** `access` is for all that is done in the sandbox. `traffic` is for its ports, and its interpreter's list of contexts. */
export type TokenKind = 'access' | 'traffic'

export interface Holder {
  projectId: string
  id: string
}

export type TokenOf = (kind: TokenKind, holder: Holder) => Promise<string>

export async function tokenMaker(env: Env): Promise<TokenOf> {
  const secret = await deriveKey(env, 'e2b tokens')
  const key = await crypto.subtle.importKey('raw', secret, { name: 'HMAC', hash: 'SHA-256' }, false, ['sign'])
  return async (kind, { projectId, id }) => {
    const mac = await crypto.subtle.sign('HMAC', key, toBytes(`${kind} ${projectId} ${id}`))
    // The digit is the format's version.
    return `catnap-e2b-1.${projectId}.${base64url.encode(new Uint8Array(mac))}`
  }
}

async function digestOf(text: string): Promise<string> {
  return toBase64(new Uint8Array(await crypto.subtle.digest('SHA-256', toBytes(text))))
}

/** Null unless the token is that sandbox's. */
export async function holderOf(env: Env, kind: TokenKind, id: string, token: string): Promise<Holder | null> {
  const holder = { projectId: token.split('.')[1] ?? '', id }
  const expected = await (await tokenMaker(env))(kind, holder)
  return (await isSameSecret(token, expected)) ? holder : null
}

export async function noteTokenGiven(env: Env, id: string): Promise<void> {
  await database(env).update(sandboxes).set({ e2bTokenAt: Date.now() }).where(eq(sandboxes.id, id))
}

export interface SignedUrl {
  path: string
  operation: 'read' | 'write'
  username: string
  expiration: string | undefined
  signature: string
}

const NEWEST_SIGNERS = 50
/** Anyone can cause one, with a wrong signature. */
const longSearches = new TokenBucket(1, 10)

/** A signature is a hash of the access token, so without a sandbox's id each that was lately given out is tried. */
export async function signerOf(env: Env, id: string | undefined, url: SignedUrl): Promise<Holder | null> {
  const { path, operation, username, expiration } = url
  const [tokenOf, given] = await Promise.all([tokenMaker(env), digestOf(url.signature)])
  // Nearly always it is one of the newest.
  for (const limit of id === undefined ? [NEWEST_SIGNERS, LIMITS.e2bSigners] : [1]) {
    if (limit > NEWEST_SIGNERS && !longSearches.tryTake(Date.now()))
      throw new ApiError(
        'rate_limited',
        'Too many signed URLs name no sandbox. Try again, or add &sandbox=ID to the URL.',
      )
    const holders = await database(env)
      .select({ id: sandboxes.id, projectId: sandboxes.projectId })
      .from(sandboxes)
      .where(id === undefined ? isNotNull(sandboxes.e2bTokenAt) : eq(sandboxes.id, id))
      .orderBy(desc(sandboxes.e2bTokenAt))
      .limit(limit)
    for (const holder of holders) {
      const signed = [path, operation, username, await tokenOf('access', holder), expiration ?? []].flat().join(':')
      if ((await digestOf(`v1_${(await digestOf(signed)).replace(/=+$/, '')}`)) === given) return holder
    }
    if (holders.length < limit) break
  }
  return null
}
