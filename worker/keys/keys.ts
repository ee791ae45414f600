import { and, count, eq, isNull, sql } from 'drizzle-orm'
import type { CreateKey, Key, NewKey } from '../../protocol/accounts.ts'
import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { newId, randomText } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { sha256 } from '../../protocol/signing.ts'
import { forgetKeys, type Identity } from '../auth/authorize.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { database, readPage, toTime, toTimeOrNull } from '../database/database.ts'
import { keys } from '../database/tables.ts'
import type { Env } from '../env.ts'

/** A key that has been chosen but not stored, so that storing it can be repeated. */
export interface KeyDraft extends CreateKey {
  id: string
  projectId: string
  actor: string
  apiKey: string
  createdAt: number
}

export function draftKey({ projectId, actor }: Identity, request: CreateKey): KeyDraft {
  // 200 random bits cannot be guessed, so a fast hash protects them as well as a slow one would.
  return { ...request, id: newId('key'), projectId, actor, apiKey: `catnap_${randomText(40)}`, createdAt: Date.now() }
}

function toKey({ id, name, role, hint, createdAt, revokedAt }: typeof keys.$inferSelect): Key {
  return { id, name, role, hint, createdAt: toTime(createdAt), revokedAt: toTimeOrNull(revokedAt) }
}

export async function storeKey(env: Env, { apiKey, actor, ...draft }: KeyDraft): Promise<NewKey> {
  const inUse = await database(env)
    .select({ count: count() })
    .from(keys)
    .where(and(eq(keys.projectId, draft.projectId), isNull(keys.revokedAt), sql`${keys.id} != ${draft.id}`))
    .get()
  if ((inUse?.count ?? 0) >= LIMITS.keysPerProject) {
    throw new ApiError(
      'quota_exceeded',
      `The project has ${LIMITS.keysPerProject} keys, which is its limit. Revoke one.`,
    )
  }
  const row = { ...draft, hash: await sha256(apiKey), hint: `…${apiKey.slice(-4)}`, revokedAt: null }
  await database(env).insert(keys).values(row).onConflictDoNothing()
  const { id, projectId, name, role } = draft
  await ledgerOf({ env, projectId }).audit({ type: 'key.created', actor, target: id, details: { name, role } }, id)
  return { ...toKey(row), apiKey }
}

export async function listKeys(env: Env, projectId: string, query: PageQuery): Promise<Page<Key>> {
  const page = await readPage(keys, query, ({ after, order, limit }) =>
    database(env)
      .select()
      .from(keys)
      .where(and(eq(keys.projectId, projectId), after))
      .orderBy(...order)
      .limit(limit),
  )
  return { ...page, items: page.items.map(toKey) }
}

export async function revokeKey(env: Env, { projectId, actor }: Identity, id: string): Promise<void> {
  const [revoked] = await database(env)
    .update(keys)
    .set({ revokedAt: sql`coalesce(${keys.revokedAt}, ${Date.now()})` })
    .where(and(eq(keys.projectId, projectId), eq(keys.id, id)))
    .returning({ name: keys.name, role: keys.role })
  if (!revoked) throw new ApiError('not_found', 'This project has no key with that id.')
  forgetKeys()
  await ledgerOf({ env, projectId }).audit({ type: 'key.revoked', actor, target: id, details: revoked }, id)
}
