import { base64url } from 'jose'
import { ApiError } from '../../protocol/errors.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { sha256 } from '../../protocol/signing.ts'
import { type Reply, toResponse } from '../http/outcome.ts'
import type { Input } from '../http/route.ts'
import { deriveKey } from '../secrecy/derived-keys.ts'
import type { Call } from './calls.ts'

function sortKeys(_: string, value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value
  return Object.fromEntries(Object.entries(value).toSorted(([a], [b]) => (a < b ? -1 : 1)))
}

/** Two bodies are the same if they mean the same, whatever their spacing and order. */
export async function callOf({ c, env, query, body }: Omit<Input, 'projectId' | 'actor'>): Promise<Call> {
  const key = c.req.method === 'POST' ? c.req.header('Idempotency-Key') : undefined
  if (key !== undefined && (key.length === 0 || key.length > LIMITS.idempotencyKeyLength)) {
    throw new ApiError('invalid_request', `An Idempotency-Key has 1 to ${LIMITS.idempotencyKeyLength} characters.`)
  }
  if (key === undefined) return { id: newId('call'), hasKey: false, bodyHash: '' }
  // Keyed, so that a weak idempotency key gives away neither the call's URL nor, to a guess, its body.
  const digest = async (value: unknown): Promise<string> =>
    base64url.encode(await deriveKey(env, `call ${await sha256(JSON.stringify(value, sortKeys))}`))
  return { id: await digest([c.req.path, key]), hasKey: true, bodyHash: await digest([query, body]) }
}

/** The call's reply, or a 202 that says where to wait for it. */
export function replyOrPending({ c }: Pick<Input, 'c'>, reply: Reply | null, pendingPath: string): Response {
  if (reply) return toResponse(reply)
  const pending = new URL(pendingPath, c.req.url).href
  return Response.json({ pending }, { status: 202, headers: { Location: pending } })
}
