import type { StatementSync } from 'node:sqlite'
import { z } from 'zod'

const Row = z.object({ id: z.number(), isExchange: z.number(), json: z.string() })
export type TraceRow = z.infer<typeof Row>
const Totals = z.object({ count: z.number(), exchangeLength: z.number(), lastId: z.number() })
export type TraceTotals = z.infer<typeof Totals>

export const TRACE_SCHEMA = `CREATE TABLE IF NOT EXISTS trace (
  sandbox TEXT NOT NULL, id INTEGER NOT NULL, isExchange INTEGER NOT NULL, json TEXT NOT NULL, UNIQUE (sandbox, id));`

type Prepare = (sql: string) => StatementSync

/** The trace events and recorded exchanges that the Worker has yet to fetch. */
export class TraceTable {
  readonly #prepare: Prepare

  constructor(prepare: Prepare) {
    this.#prepare = prepare
  }

  add(sandboxId: string, { id, isExchange, json }: TraceRow): void {
    this.#prepare('INSERT INTO trace VALUES (?, ?, ?, ?)').run(sandboxId, id, isExchange, json)
  }

  dropUpTo(sandboxId: string, id: number): void {
    this.#prepare('DELETE FROM trace WHERE sandbox = ? AND id <= ?').run(sandboxId, id)
  }

  *oldest(sandboxId: string): Generator<TraceRow> {
    const query = 'SELECT id, isExchange, json FROM trace WHERE sandbox = ? ORDER BY id'
    for (const row of this.#prepare(query).iterate(sandboxId)) yield Row.parse(row)
  }

  totals(sandboxId: string): TraceTotals {
    const query = `SELECT count(*) AS count, total(isExchange * octet_length(json)) AS exchangeLength,
      coalesce(max(id), 0) AS lastId FROM trace WHERE sandbox = ?`
    return Totals.parse(this.#prepare(query).get(sandboxId))
  }
}
