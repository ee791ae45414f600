// How the Worker knows a request from a host.
import type { Context } from 'hono'
import type { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import { parseInput, parseJson, readLimited } from '../../protocol/parse.ts'
import { claimedHostId, verify } from '../../protocol/signing.ts'
import { ExpiringCache } from '../http/expiring-cache.ts'
import type { AppEnv } from '../http/route.ts'
import { signingKey } from './host-keys.ts'
import { findHost, type HostRow } from './hosts.ts'

const MAX_BODY_BYTES = 8 << 20

const knownHosts = new ExpiringCache<HostRow>(30_000)

interface Signed {
  host: HostRow
  sentAtMs: number
}

/** Without `readBody`, the body is no part of the signature. */
export async function verifyHost(
  c: Context<AppEnv>,
  readBody?: () => Promise<Uint8Array<ArrayBuffer>>,
): Promise<Signed> {
  const authorization = c.req.header('Authorization')
  const hostId = claimedHostId(authorization)
  const { atMs } = await verify(await signingKey(c.env, hostId), authorization, async () => ({
    hostId,
    to: 'worker',
    method: c.req.method,
    target: c.req.path,
    body: (await readBody?.()) ?? null,
  }))
  const host = await knownHosts.getOrLoad(hostId, () => findHost(c.env, hostId))
  if (!host) throw new ApiError('unauthenticated', 'This host is not known here.')
  return { host, sentAtMs: atMs }
}

export async function readSigned<Schema extends z.ZodType>(
  c: Context<AppEnv>,
  schema: Schema,
): Promise<Signed & { payload: z.infer<Schema> }> {
  let body = new Uint8Array()
  const signed = await verifyHost(c, async () => (body = await readLimited(c.req.raw.body, MAX_BODY_BYTES)))
  return { ...signed, payload: parseInput(schema, parseJson(body)) }
}
