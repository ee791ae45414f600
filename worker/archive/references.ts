import { randomText } from '../../protocol/ids.ts'
import type { Blob } from '../../protocol/snapshots.ts'

/** What a sandbox is uploading is kept for this long after its last sign of life. */
const UPLOAD_MS = 3_600_000
const SWEEP_BATCH = 200
/** Lists go in as JSON, since a statement may have only a hundred values. */
const LIST = '(SELECT value FROM json_each(?))'
const READABLE = "state IN ('stored', 'suspect')"
const UNNAMED = 'NOT EXISTS (SELECT 1 FROM members_v1 WHERE members_v1.sha256 = objects_v1.sha256)'

export interface StoredObject extends Blob {
  id: string
}

/** A set of blobs, and a key that is the same for the same set. */
export interface BlobSet {
  key: string
  blobs: Blob[]
}

function hashes(blobs: Blob[]): string {
  return JSON.stringify(blobs.map(({ sha256 }) => sha256))
}

/**
 * Which of a project's blobs are in R2, and who needs them. A holder pins sets of blobs. An object that no pinned
 * set names has a time at which it is swept. Every method is synchronous, and so atomic.
 */
export class References {
  readonly #sql: SqlStorage
  readonly #graceMs: number

  constructor(sql: SqlStorage, graceMs: number) {
    this.#sql = sql
    this.#graceMs = graceMs
    sql.exec(`
      CREATE TABLE IF NOT EXISTS objects_v1 (
        id TEXT PRIMARY KEY, sha256 TEXT NOT NULL, bytes INTEGER NOT NULL, state TEXT NOT NULL, uploader TEXT, sweep_at INTEGER
      ) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS objects_by_hash ON objects_v1 (sha256);
      CREATE INDEX IF NOT EXISTS objects_by_uploader ON objects_v1 (uploader) WHERE uploader IS NOT NULL;
      CREATE INDEX IF NOT EXISTS objects_by_sweep ON objects_v1 (sweep_at) WHERE sweep_at IS NOT NULL;
      CREATE TABLE IF NOT EXISTS pins_v1 (holder TEXT, key TEXT, PRIMARY KEY (holder, key)) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS pins_by_key ON pins_v1 (key);
      CREATE TABLE IF NOT EXISTS members_v1 (key TEXT, sha256 TEXT, PRIMARY KEY (key, sha256)) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS members_by_hash ON members_v1 (sha256);`)
  }

  #objects(where: string, ...values: SqlStorageValue[]): StoredObject[] {
    const query = `SELECT id, sha256, bytes FROM objects_v1 WHERE ${where}`
    return this.#sql.exec<{ id: string; sha256: string; bytes: number }>(query, ...values).toArray()
  }

  /** The objects from which these blobs can be read, as far as there are any. */
  locate(blobs: Blob[]): StoredObject[] {
    return this.#objects(`sha256 IN ${LIST} AND ${READABLE}`, hashes(blobs))
  }

  /** It can still be read, but counts as missing for the next upload, which replaces it. */
  suspect(ids: string[]): void {
    this.#sql.exec(
      `UPDATE objects_v1 SET state = 'suspect' WHERE id IN ${LIST} AND state = 'stored'`,
      JSON.stringify(ids),
    )
  }

  /** Takes in what has been uploaded, and returns a fresh object for each blob that is still missing. */
  offer(uploader: string, blobs: Blob[], uploaded: string[], nowMs: number): StoredObject[] {
    for (const object of this.#objects(`id IN ${LIST} AND state = 'pending'`, JSON.stringify(uploaded)))
      this.#confirm(object, nowMs)
    this.#abandon(uploader, nowMs)
    const keep = `UPDATE objects_v1 SET uploader = ?, sweep_at = ?
      WHERE sha256 IN ${LIST} AND state = 'stored' AND sweep_at IS NOT NULL`
    this.#sql.exec(keep, uploader, nowMs + UPLOAD_MS, hashes(blobs))
    const stored = new Set(
      this.#objects(`sha256 IN ${LIST} AND state = 'stored'`, hashes(blobs)).map(({ sha256 }) => sha256),
    )
    const fresh = blobs.filter(({ sha256 }) => !stored.has(sha256)).map((blob) => ({ ...blob, id: randomText(26) }))
    for (const { id, sha256, bytes } of fresh)
      this.#sql.exec(
        "INSERT INTO objects_v1 VALUES (?, ?, ?, 'pending', ?, ?)",
        id,
        sha256,
        bytes,
        uploader,
        nowMs + UPLOAD_MS,
      )
    return fresh
  }

  /** Of two uploads of one blob the first stays. */
  #confirm({ id, sha256 }: StoredObject, nowMs: number): void {
    if (this.#objects("sha256 = ? AND state = 'stored'", sha256).length > 0) return
    const replace = "UPDATE objects_v1 SET state = 'replaced', sweep_at = ? WHERE sha256 = ? AND state = 'suspect'"
    this.#sql.exec(replace, nowMs + this.#graceMs, sha256)
    this.#sql.exec("UPDATE objects_v1 SET state = 'stored' WHERE id = ?", id)
    this.#sql.exec(`UPDATE objects_v1 SET uploader = NULL, sweep_at = NULL WHERE id = ? AND NOT ${UNNAMED}`, id)
  }

  #abandon(uploader: string, nowMs: number): void {
    const query = 'UPDATE objects_v1 SET uploader = NULL, sweep_at = min(sweep_at, ?) WHERE uploader = ?'
    this.#sql.exec(query, nowMs + this.#graceMs, uploader)
  }

  /** The size of an object that is still being uploaded, whose time this extends. */
  expecting(id: string, nowMs: number): number | undefined {
    const query = `UPDATE objects_v1 SET sweep_at = iif(uploader IS NULL, ?, ?)
      WHERE id = ? AND state = 'pending' RETURNING bytes`
    return this.#sql.exec<{ bytes: number }>(query, nowMs + this.#graceMs, nowMs + UPLOAD_MS, id).toArray()[0]?.bytes
  }

  /** False once its sweep has begun. */
  isKept(id: string): boolean {
    return this.#objects("id = ? AND state != 'sweeping'", id).length > 0
  }

  /** False, and nothing is pinned, if a blob is not there or is being swept. */
  pin(holder: string, { key, blobs }: BlobSet): boolean {
    if (this.#sql.exec('SELECT 1 FROM pins_v1 WHERE key = ? LIMIT 1', key).toArray().length === 0) {
      if (this.locate(blobs).length < blobs.length) return false
      this.#sql.exec('INSERT INTO members_v1 SELECT ?, value FROM json_each(?)', key, hashes(blobs))
      const keep = `UPDATE objects_v1 SET uploader = NULL, sweep_at = NULL WHERE sha256 IN ${LIST} AND ${READABLE}`
      this.#sql.exec(keep, hashes(blobs))
    }
    this.#sql.exec('INSERT OR IGNORE INTO pins_v1 VALUES (?, ?)', holder, key)
    return true
  }

  /** Drops all of a holder's pins but one. */
  unpin(holder: string, keptKey: string | null, nowMs: number): void {
    const drop = 'DELETE FROM pins_v1 WHERE holder = ? AND key IS NOT ? RETURNING key'
    for (const { key } of this.#sql.exec<{ key: string }>(drop, holder, keptKey).toArray()) {
      const forget =
        'DELETE FROM members_v1 WHERE key = ?1 AND NOT EXISTS (SELECT 1 FROM pins_v1 WHERE key = ?1) RETURNING sha256'
      const freed = this.#sql.exec<{ sha256: string }>(forget, key).toArray()
      const doom = `UPDATE objects_v1 SET sweep_at = ? WHERE sha256 IN ${LIST} AND ${READABLE} AND ${UNNAMED}`
      this.#sql.exec(doom, nowMs + this.#graceMs, JSON.stringify(freed.map(({ sha256 }) => sha256)))
    }
  }

  /** For a holder that is gone. */
  release(holder: string, nowMs: number): void {
    this.unpin(holder, null, nowMs)
    this.#abandon(holder, nowMs)
  }

  /** Marks the objects that are due, after which nothing can name them. */
  beginSweep(nowMs: number): StoredObject[] {
    const due = this.#objects('sweep_at <= ? LIMIT ?', nowMs, SWEEP_BATCH)
    this.#sql.exec(
      `UPDATE objects_v1 SET state = 'sweeping' WHERE id IN ${LIST}`,
      JSON.stringify(due.map(({ id }) => id)),
    )
    return due
  }

  endSweep({ id }: StoredObject): void {
    this.#sql.exec('DELETE FROM objects_v1 WHERE id = ?', id)
  }

  nextSweepMs(): number | null {
    const query = 'SELECT min(sweep_at) AS first FROM objects_v1 WHERE sweep_at IS NOT NULL'
    return this.#sql.exec<{ first: number | null }>(query).one().first
  }
}
