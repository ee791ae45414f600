import { and, eq, isNull } from 'drizzle-orm'
import { Role } from '../../protocol/accounts.ts'
import { ApiError } from '../../protocol/errors.ts'
import { sha256 } from '../../protocol/signing.ts'
import { database } from '../database/database.ts'
import { keys, projects } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { ExpiringCache } from '../http/expiring-cache.ts'
import { MinuteRate } from './minute-rate.ts'

/** Stands where a project's id or a key's would, for what the operator does. */
export const OPERATOR = 'operator'

/** The least role that a route needs. `any` is a project's key of any role, or the operator's. */
export type Access = Role | typeof OPERATOR | 'any' | 'admin or operator'

export interface Identity {
  projectId: string
  /** The key's id, for the audit log. */
  actor: string
}

/** So also the longest that a revoked key works, or a changed rate limit does not, in another isolate. */
const KEY_CACHE_MS = 30_000
const verified = new ExpiringCache<Identity & { role: Role; requestsPerMinute: number }>(KEY_CACHE_MS)
/** By project. Each isolate counts alone, since a wake must wait for no shared counter. */
const rates = new ExpiringCache<MinuteRate>(24 * 3_600_000)

export function forgetKeys(): void {
  verified.clear()
}

/** Says who calls, or throws a 401 or a 403. */
export async function identify(
  env: Env,
  authorization: string | undefined,
  access: Access,
): Promise<Identity & { requestsPerMinute?: number }> {
  const token = /^Bearer +(\S{1,500})$/i.exec(authorization ?? '')?.[1]
  if (!token) throw new ApiError('unauthenticated', 'Send an API key in the header "Authorization: Bearer KEY".')
  const hash = await sha256(token)

  // Comparing hashes tells a timer nothing about the key.
  if (!verified.get(hash) && env.OPERATOR_KEY && hash === (await sha256(env.OPERATOR_KEY))) {
    if (!Role.safeParse(access).success) return { projectId: OPERATOR, actor: OPERATOR }
    throw new ApiError('forbidden', "The operator's key manages projects and hosts. This route needs a project's key.")
  }
  const key = await verified.getOrLoad(hash, () =>
    database(env)
      .select({
        projectId: keys.projectId,
        actor: keys.id,
        role: keys.role,
        requestsPerMinute: projects.requestsPerMinute,
      })
      .from(keys)
      .innerJoin(projects, eq(projects.id, keys.projectId))
      .where(and(eq(keys.hash, hash), isNull(keys.revokedAt)))
      .get(),
  )
  if (!key) throw new ApiError('unauthenticated', 'The API key is unknown or was revoked.')
  if (access === OPERATOR) throw new ApiError('forbidden', "This route needs the operator's key.")
  const least = access === 'any' ? 'viewer' : access === 'admin or operator' ? 'admin' : access
  if (Role.options.indexOf(key.role) < Role.options.indexOf(least)) {
    throw new ApiError('forbidden', `This route needs a key with the role ${least}, and this one is a ${key.role}.`)
  }
  return key
}

/** As `identify`, and it counts the request against its project's rate. So call it once for each. */
export async function authorize(env: Env, authorization: string | undefined, access: Access): Promise<Identity> {
  const { projectId, actor, requestsPerMinute } = await identify(env, authorization, access)
  if (requestsPerMinute !== undefined)
    (await rates.getOrLoad(projectId, async () => new MinuteRate('requests'))).take(requestsPerMinute, Date.now())
  return { projectId, actor }
}
