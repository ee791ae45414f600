import { and, eq, isNull } from 'drizzle-orm'
import type { DashboardIdentity } from '../../protocol/dashboard.ts'
import { ApiError } from '../../protocol/errors.ts'
import { isSameSecret, sha256 } from '../../protocol/signing.ts'
import { database } from '../database/database.ts'
import { keys, projects } from '../database/tables.ts'
import type { Env } from '../env.ts'
import type { Pass } from './passes.ts'

export type Keys = Pick<Pass, 'apiKey' | 'operatorKey'>

async function isOperatorKey(env: Env, key: string): Promise<boolean> {
  return Boolean(env.OPERATOR_KEY) && isSameSecret(key, env.OPERATOR_KEY)
}

export async function toKeys(env: Env, key: string): Promise<Keys> {
  return (await isOperatorKey(env, key)) ? { operatorKey: key } : { apiKey: key }
}

/** Whose keys these are. Throws a 401 unless all of them are good. */
export async function identify(env: Env, { apiKey, operatorKey }: Keys): Promise<DashboardIdentity> {
  const isOperator = operatorKey !== undefined
  if (isOperator && !(await isOperatorKey(env, operatorKey)))
    throw new ApiError('unauthenticated', "The operator's key is wrong, or has been changed.")
  if (apiKey === undefined) return { project: null, isOperator }
  const key = await database(env)
    .select({ id: keys.projectId, keyId: keys.id, keyName: keys.name, role: keys.role, name: projects.name })
    .from(keys)
    .innerJoin(projects, eq(projects.id, keys.projectId))
    .where(and(eq(keys.hash, await sha256(apiKey)), isNull(keys.revokedAt)))
    .get()
  if (!key) throw new ApiError('unauthenticated', 'The key is unknown or was revoked.')
  return { project: key, isOperator }
}
