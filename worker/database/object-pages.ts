import type { Page, PageQuery } from '../../protocol/fields.ts'
import { cursorAfter } from './database.ts'

/** One page, newest first, of a Durable Object's table that has the columns `id`, `createdAt` and `json`. */
export function readObjectPage<Item>(
  sql: SqlStorage,
  { table, where = '1', values = [] }: { table: string; where?: string; values?: SqlStorageValue[] },
  { cursor, limit }: PageQuery,
): Page<Item> {
  const [createdAt = Number.MAX_SAFE_INTEGER, id = ''] = cursor?.split('.') ?? []
  const query = `SELECT id, createdAt, json FROM ${table} WHERE ${where} AND (createdAt, id) < (?, ?)
    ORDER BY createdAt DESC, id DESC LIMIT ?`
  const rows = sql
    .exec<{ id: string; createdAt: number; json: string }>(query, ...values, Number(createdAt), id, limit + 1)
    .toArray()
  const last = rows.length > limit ? rows[limit - 1] : undefined
  return {
    items: rows.slice(0, limit).map(({ json }) => JSON.parse(json)),
    nextCursor: last ? cursorAfter(last) : null,
  }
}

export function countRows(sql: SqlStorage, from: string, ...values: SqlStorageValue[]): number {
  return sql.exec<{ count: number }>(`SELECT count(*) AS count FROM ${from}`, ...values).one().count
}
