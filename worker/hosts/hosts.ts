import { and, eq, gt, isNull, or, sql } from 'drizzle-orm'
import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import type { Joined } from '../../protocol/host-api.ts'
import type { CreateHost, Host, NewHost } from '../../protocol/hosts.ts'
import { newId, randomText } from '../../protocol/ids.ts'
import { sha256 } from '../../protocol/signing.ts'
import { OPERATOR } from '../auth/authorize.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { database, readPage, toTime, toTimeOrNull } from '../database/database.ts'
import { hosts } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { hostKey } from './host-keys.ts'
import type { LeasedHost } from './standing.ts'

const TOKEN_LIFETIME_MS = 3_600_000

export type HostRow = typeof hosts.$inferSelect

/** A host and token that have been chosen but not stored, so that storing them can be repeated. */
export interface HostDraft extends CreateHost {
  id: string
  joinToken: string
  draftedAt: number
}

export function draftHost({ name, region }: CreateHost, id = newId('host')): HostDraft {
  return { id, name, region, joinToken: `catnap_join_${randomText(40)}`, draftedAt: Date.now() }
}

function stateOf(lease: LeasedHost | undefined): Host['state'] {
  if (!lease) return 'joining'
  if (lease.expiresAtMs <= Date.now()) return lease.isLost ? 'lost' : 'unreachable'
  return lease.isDraining ? 'draining' : 'ready'
}

export function toHost({ id, name, region, createdAt }: HostRow, lease: LeasedHost | undefined): Host {
  const { url = null, repertoire, capacity = null, expiresAtMs = null } = lease ?? {}
  return {
    id,
    name,
    region,
    state: stateOf(lease),
    url,
    accelerator: repertoire?.accelerator ?? null,
    capacity,
    leaseExpiresAt: toTimeOrNull(expiresAtMs),
    createdAt: toTime(createdAt),
  }
}

async function tokenColumns({
  joinToken,
  draftedAt,
}: HostDraft): Promise<Pick<HostRow, 'tokenHash' | 'tokenExpiresAt' | 'tokenUsedBy'>> {
  return { tokenHash: await sha256(joinToken), tokenExpiresAt: draftedAt + TOKEN_LIFETIME_MS, tokenUsedBy: null }
}

export function findHost(env: Env, idOrName: string): Promise<HostRow | undefined> {
  return database(env)
    .select()
    .from(hosts)
    .where(or(eq(hosts.id, idOrName), eq(hosts.name, idOrName)))
    .get()
}

export async function auditHost(
  env: Env,
  type: 'host.token_issued' | 'host.removed',
  { id, name, region }: Pick<HostRow, 'id' | 'name' | 'region'>,
  once?: string,
): Promise<void> {
  const entry = { type, actor: OPERATOR, target: id, details: { name, region } }
  await ledgerOf({ env, projectId: OPERATOR }).audit(entry, once)
}

export async function addHost(env: Env, draft: HostDraft): Promise<NewHost> {
  const { id, name, region, joinToken } = draft
  const row = { id, name, region, createdAt: draft.draftedAt, ...(await tokenColumns(draft)) }
  await database(env).insert(hosts).values(row).onConflictDoNothing()
  if (!(await findHost(env, id)))
    throw new ApiError('name_taken', `A host named "${name}" exists. Choose another, or get it a new token.`)
  await auditHost(env, 'host.token_issued', draft, row.tokenHash)
  return { ...toHost(row, undefined), joinToken }
}

export async function renewHostToken(env: Env, draft: HostDraft): Promise<NewHost> {
  const columns = await tokenColumns(draft)
  const isOtherToken = sql`${hosts.tokenHash} != ${columns.tokenHash}`
  await database(env)
    .update(hosts)
    .set(columns)
    .where(and(eq(hosts.id, draft.id), isOtherToken))
  await auditHost(env, 'host.token_issued', draft, columns.tokenHash)
  const lease = await env.PLACEMENTS.getByName(draft.region).host(draft.id)
  return { ...toHost(await requireHost(env, draft.id), lease), joinToken: draft.joinToken }
}

export async function requireHost(env: Env, idOrName: string): Promise<HostRow> {
  const row = await findHost(env, idOrName)
  if (!row) throw new ApiError('not_found', 'There is no host with that id or name.')
  return row
}

export async function withLeases(env: Env, rows: HostRow[]): Promise<Host[]> {
  const leases = new Map<string, LeasedHost>()
  for (const region of new Set(rows.map((row) => row.region))) {
    for (const lease of await env.PLACEMENTS.getByName(region).hosts()) leases.set(lease.id, lease)
  }
  return rows.map((row) => toHost(row, leases.get(row.id)))
}

export async function listHosts(env: Env, query: PageQuery): Promise<Page<Host>> {
  const page = await readPage(hosts, query, ({ after, order, limit }) =>
    database(env)
      .select()
      .from(hosts)
      .where(after)
      .orderBy(...order)
      .limit(limit),
  )
  return { ...page, items: await withLeases(env, page.items) }
}

/** A token serves one host. That host may repeat the call, which it proves by its nonce. */
export async function join(env: Env, token: string, nonce: string): Promise<Joined> {
  const usedBy = await sha256(nonce)
  const isOpen = or(isNull(hosts.tokenUsedBy), eq(hosts.tokenUsedBy, usedBy))
  const [host] = await database(env)
    .update(hosts)
    .set({ tokenUsedBy: usedBy })
    .where(and(eq(hosts.tokenHash, await sha256(token)), gt(hosts.tokenExpiresAt, Date.now()), isOpen))
    .returning({ id: hosts.id })
  if (!host)
    throw new ApiError('unauthenticated', 'The join token is unknown, used or more than an hour old. Get a new one.')
  return { hostId: host.id, key: await hostKey(env, host.id) }
}
