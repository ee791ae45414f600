import { errors, jwtVerify, SignJWT } from 'jose'
import { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import { SessionAccess, type Token } from '../../protocol/session.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'

/** The digit is the format's version. */
export const TOKEN_PREFIX = 'catnap-session-1.'
const PURPOSE = 'session tokens'

export const Rights = z.object({ access: SessionAccess, name: z.string().nullable(), expiresAtMs: z.number() })
export type Rights = z.infer<typeof Rights>

const Grant = Rights.extend({ sandboxId: z.string(), projectId: z.string() })
export type Grant = z.infer<typeof Grant>

export async function issueToken(
  env: Env,
  { id: sandboxId, projectId }: { id: string; projectId: string },
  { access, name, expiresAtMs }: Rights,
): Promise<Token> {
  const grant: Grant = { sandboxId, projectId, access, name, expiresAtMs }
  const signed = await new SignJWT(grant).setProtectedHeader({ alg: 'HS256' }).sign(await deriveKey(env, PURPOSE))
  return { token: TOKEN_PREFIX + signed, sandboxId, access, expiresAt: toTime(expiresAtMs) }
}

export async function verifyToken(env: Env, token: string): Promise<Grant> {
  if (!token.startsWith(TOKEN_PREFIX))
    throw new ApiError(
      'unauthenticated',
      '"token" takes a token from POST …/tokens. An API key goes in the Authorization header alone.',
    )
  const { payload } = await jwtVerify(token.slice(TOKEN_PREFIX.length), await deriveKey(env, PURPOSE), {
    algorithms: ['HS256'],
  }).catch((cause: unknown) => {
    throw cause instanceof errors.JOSEError
      ? new ApiError('unauthenticated', 'The token is not one of ours, or is not whole.', { cause })
      : cause
  })
  const grant = Grant.parse(payload)
  if (grant.expiresAtMs <= Date.now())
    throw new ApiError('unauthenticated', 'The token has expired. Ask for a new one.')
  return grant
}
