import { and, eq, type SQL, sql } from 'drizzle-orm'
import type { Page } from '../../protocol/fields.ts'
import type { ListQuery } from '../../protocol/sandboxes.ts'
import { Serial } from '../../protocol/serial.ts'
import type { Usage } from '../../protocol/usage.ts'
import { NO_FIGURES, toUsage } from '../billing/figures.ts'
import { ledgerOf } from '../billing/ledger.ts'
import type { Receipt } from '../billing/ledger-object.ts'
import { cursorAfter, database, readPage } from '../database/database.ts'
import { sandboxes } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { readingOf } from './reading.ts'
import { type RecordStore, type SandboxRecord, viewOf } from './record.ts'

/** A page ends early here, since a thousand sandboxes with large policies would not fit a Worker's memory. */
const MAX_PAGE_LENGTH = 4 << 20

async function post(env: Env, record: SandboxRecord): Promise<Receipt | null> {
  const reading = readingOf(record, Date.now())
  return reading && ledgerOf({ env, projectId: record.projectId }).post(reading)
}

/** `heed` gets the ledger's answer even if D1 fails, so that a cap holds then too. */
export async function publishListing(
  env: Env,
  record: SandboxRecord,
  heed?: (receipt: Receipt | null) => void,
): Promise<void> {
  const view = viewOf(record)
  const hardware = record.status?.hardware ? JSON.stringify(record.status.hardware) : null
  const copy = { state: view.state, json: JSON.stringify(view), hardware }
  const row = { id: record.id, projectId: record.projectId, createdAt: record.createdAtMs, ...copy }
  const listing = database(env).insert(sandboxes).values(row).onConflictDoUpdate({ target: sandboxes.id, set: copy })
  await Promise.all([post(env, record).then(heed), listing])
}

/** One sandbox's row in D1 and its account in the ledger, whose writes it keeps in order. */
export class Listing {
  readonly #env: Env
  readonly #store: RecordStore
  readonly #followUp: () => void
  readonly #writes = new Serial()

  /** `followUp` has the alarm see to a pause that has become due. */
  constructor(env: Env, store: RecordStore, followUp: () => void) {
    this.#env = env
    this.#store = store
    this.#followUp = followUp
  }

  publish(change: Partial<SandboxRecord> = {}): Promise<void> {
    return this.#writes.add(async () => {
      const record = this.#store.recordIfAny
      if (record && record.stage !== 'deleting') await publishListing(this.#env, { ...record, ...change }, this.#heed)
    })
  }

  /** As of the latest status. */
  usage(): Promise<Usage> {
    return this.#writes.add(async () => {
      const { record } = this.#store
      // The delete itself closes the account, once it has the last counters.
      const receipt = await post(this.#env, { ...record, stage: 'live' })
      this.#heed(receipt)
      return receipt?.usage ?? toUsage(NO_FIGURES, 0)
    })
  }

  retract(record: SandboxRecord): Promise<void> {
    return this.#writes.add(async () => {
      await Promise.all([
        post(this.#env, record),
        database(this.#env).delete(sandboxes).where(eq(sandboxes.id, record.id)),
      ])
    })
  }

  readonly #heed = (receipt: Receipt | null): void => {
    const record = this.#store.recordIfAny
    if (!receipt?.mustPause || !record || record.stage === 'deleting') return
    this.#store.update({ isPauseDue: true })
    this.#followUp()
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
