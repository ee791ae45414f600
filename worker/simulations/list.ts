import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { SimulationSummary } from '../../protocol/simulations.ts'
import { countRows, readObjectPage } from '../database/object-pages.ts'

/** A project's copy of what its simulations last said of themselves. */
export class SimulationList {
  readonly #sql: SqlStorage

  constructor(sql: SqlStorage) {
    this.#sql = sql
    sql.exec(
      'CREATE TABLE IF NOT EXISTS simulations_v1 (id TEXT PRIMARY KEY, createdAt INTEGER, state TEXT, json TEXT)',
    )
  }

  requireRoom(id: string): void {
    if (countRows(this.#sql, "simulations_v1 WHERE state = 'running' AND id != ?", id) >= LIMITS.simulationsAtOnce)
      throw new ApiError(
        'quota_exceeded',
        `${LIMITS.simulationsAtOnce} simulations are running, which is the project's limit.`,
      )
  }

  note(id: string, summary: SimulationSummary | null): void {
    if (!summary) return void this.#sql.exec('DELETE FROM simulations_v1 WHERE id = ?', id)
    const row = [id, Date.parse(summary.createdAt), summary.state, JSON.stringify(summary)]
    this.#sql.exec('INSERT OR REPLACE INTO simulations_v1 VALUES (?, ?, ?, ?)', ...row)
  }

  list(query: PageQuery): Page<SimulationSummary> {
    return readObjectPage(this.#sql, { table: 'simulations_v1' }, query)
  }
}
