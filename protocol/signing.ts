import { base64url, decodeProtectedHeader, jwtVerify, SignJWT } from 'jose'
import { z } from 'zod'
import { ApiError, messageOf } from './errors.ts'

/** How far a request's time may be from the receiver's clock, either way. */
export const SIGNATURE_WINDOW_MS = 60_000

export interface SignedRequest {
  hostId: string
  /** Part of the signature, so that a request cannot be sent back to its sender. */
  to: 'host' | 'worker'
  method: string
  /** The path and query. */
  target: string
  /** Null for a streamed body, which only the transport protects. */
  body: Uint8Array<ArrayBuffer> | null
}

const Claims = z.object({ jti: z.string(), atMs: z.number(), epoch: z.int(), request: z.string() })
export type Claims = z.infer<typeof Claims>

export type SigningKey = Awaited<ReturnType<typeof crypto.subtle.importKey>>

export function importSigningKey(key: string): Promise<SigningKey> {
  const bytes = Uint8Array.from(base64url.decode(key))
  return crypto.subtle.importKey('raw', bytes, { name: 'HMAC', hash: 'SHA-256' }, false, ['sign', 'verify'])
}

export async function sha256(data: string | Uint8Array<ArrayBuffer>): Promise<string> {
  const bytes = typeof data === 'string' ? new TextEncoder().encode(data) : data
  return base64url.encode(new Uint8Array(await crypto.subtle.digest('SHA-256', bytes)))
}

/** Comparing hashes tells a timer nothing about either text. */
export async function isSameSecret(given: string, expected: string): Promise<boolean> {
  return (await sha256(given)) === (await sha256(expected))
}

// Hashed, so that a long path does not make the header long too.
async function fingerprint({ hostId, to, method, target, body }: SignedRequest): Promise<string> {
  return sha256(JSON.stringify([hostId, to, method, target, body && (await sha256(body))]))
}

/** Returns the value of the `Authorization` header. */
export async function sign(key: SigningKey, request: SignedRequest, epoch: number, atMs = Date.now()): Promise<string> {
  const claims: Claims = { jti: crypto.randomUUID(), atMs, epoch, request: await fingerprint(request) }
  return `Catnap ${await new SignJWT(claims).setProtectedHeader({ alg: 'HS256', kid: request.hostId }).sign(key)}`
}

function refuse(reason: string, cause?: unknown): ApiError {
  return new ApiError('unauthenticated', `The request's signature was refused: ${reason}.`, { cause })
}

function tokenOf(authorization: string | undefined): string {
  if (!authorization?.startsWith('Catnap ')) throw refuse('there is none')
  return authorization.slice('Catnap '.length)
}

/** Which host's key the request says that it was signed with. Unverified. */
export function claimedHostId(authorization: string | undefined): string {
  const token = tokenOf(authorization)
  try {
    return z.string().max(30).parse(decodeProtectedHeader(token).kid)
  } catch (error) {
    throw refuse('it names no host', error)
  }
}

/**
 * Checks the signature and its time before the body is read. Detecting a replay within the window
 * is left to the caller.
 */
export async function verify(
  key: SigningKey,
  authorization: string | undefined,
  readRequest: () => Promise<SignedRequest>,
): Promise<Claims> {
  const claims = await jwtVerify(tokenOf(authorization), key, { algorithms: ['HS256'] }).then(
    ({ payload }) => Claims.parse(payload),
    (error: unknown) => Promise.reject(refuse(messageOf(error), error)),
  )
  if (Math.abs(Date.now() - claims.atMs) > SIGNATURE_WINDOW_MS) throw refuse('it is too old, or a clock is wrong')
  if (claims.request !== (await fingerprint(await readRequest()))) throw refuse('it was made for another request')
  return claims
}
