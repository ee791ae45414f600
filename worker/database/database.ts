import { asc, desc, type SQL, sql } from 'drizzle-orm'
import { drizzle, type DrizzleD1Database } from 'drizzle-orm/d1'
import type { SQLiteColumn } from 'drizzle-orm/sqlite-core'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import type { Env } from '../env.ts'

export function database(env: Env): DrizzleD1Database {
  return drizzle(env.DATABASE)
}

export function toTime(ms: number): string {
  return new Date(ms).toISOString()
}

export function toTimeOrNull(ms: number | null): string | null {
  return ms === null ? null : toTime(ms)
}

interface Paging {
  after: SQL | undefined
  order: SQL[]
  limit: number
}

export function cursorAfter({ createdAt, id }: { id: string; createdAt: number }): string {
  return `${createdAt}.${id}`
}

/** Reads one page, by default newest first. The cursor is the last row's place, so rows that come and go shift nothing. */
export async function readPage<Row extends { id: string; createdAt: number }>(
  table: { id: SQLiteColumn; createdAt: SQLiteColumn },
  { cursor, limit, isOldestFirst }: PageQuery & { isOldestFirst?: boolean },
  select: (paging: Paging) => Promise<Row[]>,
): Promise<Page<Row>> {
  const [createdAt, id] = cursor?.split('.') ?? []
  const [beyond, by] = isOldestFirst ? [sql`>`, asc] : [sql`<`, desc]
  const after = cursor ? sql`(${table.createdAt}, ${table.id}) ${beyond} (${Number(createdAt)}, ${id})` : undefined
  const rows = await select({ after, order: [by(table.createdAt), by(table.id)], limit: limit + 1 })
  const last = rows.length > limit ? rows[limit - 1] : undefined
  return { items: rows.slice(0, limit), nextCursor: last ? cursorAfter(last) : null }
}
