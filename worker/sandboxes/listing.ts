import { and, eq, type SQL, sql } from 'drizzle-orm'
import type { Page } from '../../protocol/fields.ts'
import type { ListQuery } from '../../protocol/sandboxes.ts'
import { Serial } from '../../protocol/serial.ts'
import { cursorAfter, database, readPage } from '../database/database.ts'
import { sandboxes } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { upsertUsage } from '../usage/usage.ts'
import { type RecordStore, type SandboxRecord, viewOf } from './record.ts'

/** A page ends early here, since a thousand sandboxes with large policies would not fit a Worker's memory. */
const MAX_PAGE_LENGTH = 4 << 20

export async function publishListing(env: Env, record: SandboxRecord): Promise<void> {
  const view = viewOf(record)
  const hardware = record.status?.hardware ? JSON.stringify(record.status.hardware) : null
  const copy = { state: view.state, json: JSON.stringify(view), hardware }
  const row = { id: record.id, projectId: record.projectId, createdAt: record.createdAtMs, ...copy }
  await database(env).batch([
    database(env).insert(sandboxes).values(row).onConflictDoUpdate({ target: sandboxes.id, set: copy }),
    upsertUsage(env, record, null),
  ])
}

/** A sandbox that never started has used nothing, and leaves no usage row either. */
async function retractListing(env: Env, record: SandboxRecord): Promise<void> {
  const removal = database(env).delete(sandboxes).where(eq(sandboxes.id, record.id))
  await database(env).batch(record.status ? [removal, upsertUsage(env, record, Date.now())] : [removal])
}

/** One sandbox's row in D1, whose writes it keeps in order. */
export class Listing {
  readonly #env: Env
  readonly #store: RecordStore
  readonly #writes = new Serial()

  constructor(env: Env, store: RecordStore) {
    this.#env = env
    this.#store = store
  }

  publish(change: Partial<SandboxRecord> = {}): Promise<void> {
    return this.#writes.add(async () => {
      const record = this.#store.recordIfAny
      if (record && record.stage !== 'deleting') await publishListing(this.#env, { ...record, ...change })
    })
  }

  retract(record: SandboxRecord): Promise<void> {
    return this.#writes.add(() => retractListing(this.#env, record))
  }
}

export async function listSandboxes(
  env: Env,
  projectId: string,
  query: ListQuery & { isOldestFirst?: boolean; where?: SQL },
): Promise<Page<{ id: string; json: string }>> {
  const filters = [
    eq(sandboxes.projectId, projectId),
    query.where,
    query.state && eq(sandboxes.state, query.state),
    ...query.label.map(
      ({ key, value }) =>
        sql`EXISTS (SELECT 1 FROM json_each(${sandboxes.json}, '$.labels') WHERE key = ${key} AND value = ${value})`,
    ),
  ]
  const page = await readPage(sandboxes, query, ({ after, order, limit }) => {
    const { id, createdAt, json } = sandboxes
    const lengthSoFar = sql`sum(length(${json})) OVER (ORDER BY ${sql.join(order, sql`, `)} ROWS UNBOUNDED PRECEDING)`
    return database(env)
      .select({ id, createdAt, json: sql<string>`iif(${lengthSoFar} <= ${MAX_PAGE_LENGTH}, ${json}, '')` })
      .from(sandboxes)
      .where(and(...filters, after))
      .orderBy(...order)
      .limit(limit)
  })
  const items = page.items.filter(({ json }) => json !== '')
  const last = items.at(-1)
  return last && items.length < page.items.length ? { items, nextCursor: cursorAfter(last) } : page
}
