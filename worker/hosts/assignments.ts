import { INVENTORY_BATCH, type Stay } from '../../protocol/host-api.ts'
import { countRows } from '../database/object-pages.ts'

type StayRow = Stay & Record<string, SqlStorageValue>

/**
 * Which host has which sandbox. A stay is `live`, or `lost` with its host until its sandbox has been told, and then
 * `ended` until the host has removed its copy.
 */
export class Assignments {
  readonly #sql: SqlStorage

  constructor(sql: SqlStorage) {
    this.#sql = sql
    sql.exec(`
      CREATE TABLE IF NOT EXISTS stays_v1 (
        id TEXT, host TEXT, epoch INTEGER NOT NULL, state TEXT NOT NULL, PRIMARY KEY (id, host)) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS stays_by_host ON stays_v1 (host, state, id);`)
  }

  assign({ id, epoch }: Stay, hostId: string): void {
    this.end({ id, epoch })
    this.#sql.exec("INSERT OR REPLACE INTO stays_v1 VALUES (?, ?, ?, 'live')", id, hostId, epoch)
  }

  isLive({ id, epoch }: Stay, hostId: string): boolean {
    return (
      countRows(this.#sql, "stays_v1 WHERE id = ? AND host = ? AND epoch = ? AND state = 'live'", id, hostId, epoch) > 0
    )
  }

  count(hostId: string, state: 'live' | 'lost'): number {
    return countRows(this.#sql, 'stays_v1 WHERE host = ? AND state = ?', hostId, state)
  }

  list(hostId: string, state: 'live' | 'lost' | 'ended', after = ''): Stay[] {
    const query = 'SELECT id, epoch FROM stays_v1 WHERE host = ? AND state = ? AND id > ? ORDER BY id LIMIT ?'
    return this.#sql.exec<StayRow>(query, hostId, state, after, INVENTORY_BATCH).toArray()
  }

  /** Ends the sandbox's stays up to this epoch. */
  end({ id, epoch }: Stay): void {
    this.#sql.exec("UPDATE stays_v1 SET state = 'ended' WHERE id = ? AND epoch <= ?", id, epoch)
  }

  /** For a copy that its host has removed. */
  forget({ id, epoch }: Stay, hostId: string): void {
    this.#sql.exec(
      "DELETE FROM stays_v1 WHERE id = ? AND host = ? AND epoch <= ? AND state = 'ended'",
      id,
      hostId,
      epoch,
    )
  }

  loseAll(hostId: string): void {
    this.#sql.exec("UPDATE stays_v1 SET state = 'lost' WHERE host = ? AND state = 'live'", hostId)
  }

  forgetAll(hostId: string): void {
    this.#sql.exec('DELETE FROM stays_v1 WHERE host = ?', hostId)
  }
}
