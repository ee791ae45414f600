import { type Blob, distinct, totalBytes } from '../../protocol/snapshots.ts'
import type { AccountKind } from '../../protocol/usage.ts'
import { countRows } from '../database/object-pages.ts'
import type { Reading } from './account.ts'

const BATCH = 200

export interface StockItem {
  id: string
  name: string | null
}

/** For something that only stores. Null says that it is gone. */
export function stockReading(kind: AccountKind, { id, name }: StockItem, content: Blob[] | number | null): Reading {
  const layers = Array.isArray(content) ? distinct(content) : []
  const storedBytes = typeof content === 'number' ? content : totalBytes(layers)
  return {
    id,
    kind,
    name,
    labels: {},
    createdAtMs: Date.now(),
    isDeleted: content === null,
    storedBytes,
    layers,
    activity: null,
  }
}

/** What the ledger has yet to hear of a project's checkpoints, volumes and templates. A note commits with its change. */
export class Stock {
  readonly #sql: SqlStorage

  constructor(sql: SqlStorage) {
    this.#sql = sql
    sql.exec('CREATE TABLE IF NOT EXISTS stock_v1 (seq INTEGER PRIMARY KEY AUTOINCREMENT, json TEXT)')
  }

  get hasNews(): boolean {
    return countRows(this.#sql, '(SELECT 1 FROM stock_v1 LIMIT 1)') > 0
  }

  note(kind: AccountKind, item: StockItem, layers: Blob[] | null): void {
    this.#sql.exec('INSERT INTO stock_v1 (json) VALUES (?)', JSON.stringify(stockReading(kind, item, layers)))
  }

  /** One batch. Call it from the alarm. */
  async hand(post: (readings: Reading[]) => Promise<void>): Promise<void> {
    const rows = this.#sql
      .exec<{ seq: number; json: string }>('SELECT * FROM stock_v1 ORDER BY seq LIMIT ?', BATCH)
      .toArray()
    const last = rows.at(-1)
    if (!last) return
    await post(rows.map(({ json }) => JSON.parse(json)))
    this.#sql.exec('DELETE FROM stock_v1 WHERE seq <= ?', last.seq)
  }
}
