import { and, eq, type SQL, sql } from 'drizzle-orm'
import type { BatchItem } from 'drizzle-orm/batch'
import type { SQLiteColumn } from 'drizzle-orm/sqlite-core'
import type { PageQuery } from '../../protocol/fields.ts'
import type { MachineEvent } from '../../protocol/host-api.ts'
import { NO_USAGE, type Usage, type UsageReport } from '../../protocol/usage.ts'
import { database, readPage, toTime, toTimeOrNull } from '../database/database.ts'
import { usage } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { conditionOf, isResting, type SandboxRecord, usageOf } from '../sandboxes/record.ts'

/** The counters of time awake, merged by maximum so that a repeated or late report counts once. */
function atLeast(counters: Usage): Record<'runningMs' | 'activeCpuMs' | 'memoryMiBMs', SQL> {
  return {
    runningMs: sql`max(${usage.runningMs}, ${counters.runningMs})`,
    activeCpuMs: sql`max(${usage.activeCpuMs}, ${counters.activeCpuMs})`,
    memoryMiBMs: sql`max(${usage.memoryMiBMs}, ${counters.memoryMiBMs})`,
  }
}

export function upsertUsage(env: Env, record: SandboxRecord, deletedAt: number | null): BatchItem<'sqlite'> {
  const nowMs = Date.now()
  const counters = { ...usageOf(record, nowMs), ...(deletedAt !== null && { storedBytes: 0 }) }
  const standbySince = isResting(conditionOf(record)) ? nowMs : null
  const change = { ...counters, hostId: record.host?.id ?? null, standbySince, deletedAt }
  return database(env)
    .insert(usage)
    .values({ id: record.id, projectId: record.projectId, createdAt: record.createdAtMs, ...change })
    .onConflictDoUpdate({ target: usage.id, set: { ...change, ...atLeast(counters) } })
}

/** A host's last word on a sandbox, which may come long after the delete if the host was away. */
export async function recordLastUsage(env: Env, hostId: string, { sandboxId, status }: MachineEvent): Promise<void> {
  await database(env)
    .update(usage)
    .set(atLeast(status.usage))
    .where(and(eq(usage.id, sandboxId), eq(usage.hostId, hostId)))
}

export async function reportUsage(env: Env, projectId: string, query: PageQuery): Promise<UsageReport> {
  const standbyMs = sql<number>`${usage.standbyMs} + coalesce(max(0, ${Date.now()} - ${usage.standbySince}), 0)`
  const sum = (column: SQLiteColumn | SQL): SQL<number> => sql`total(${column})`
  const { id, createdAt, deletedAt, runningMs, activeCpuMs, memoryMiBMs, storedBytes } = usage
  const ofProject = eq(usage.projectId, projectId)
  const [page, total] = await Promise.all([
    readPage(usage, query, ({ after, order, limit }) =>
      database(env)
        .select({ id, createdAt, deletedAt, runningMs, standbyMs, activeCpuMs, memoryMiBMs, storedBytes })
        .from(usage)
        .where(and(ofProject, after))
        .orderBy(...order)
        .limit(limit),
    ),
    database(env)
      .select({
        runningMs: sum(runningMs),
        standbyMs: sum(standbyMs),
        activeCpuMs: sum(activeCpuMs),
        memoryMiBMs: sum(memoryMiBMs),
        storedBytes: sum(storedBytes),
      })
      .from(usage)
      .where(ofProject)
      .get(),
  ])
  const items = page.items.map(({ id: sandboxId, ...row }) => ({
    sandboxId,
    ...row,
    createdAt: toTime(row.createdAt),
    deletedAt: toTimeOrNull(row.deletedAt),
  }))
  return { total: total ?? NO_USAGE, items, nextCursor: page.nextCursor }
}
