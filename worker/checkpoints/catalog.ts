import { inArray } from 'drizzle-orm'
import type { Checkpoint, CheckpointQuery, PatchCheckpoint } from '../../protocol/checkpoints.ts'
import { ApiError } from '../../protocol/errors.ts'
import type { Page } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { blobsOf, ownBytes, ownLayers } from '../../protocol/snapshots.ts'
import { requirePinned, setOf } from '../archive/archive.ts'
import type { References } from '../archive/references.ts'
import type { Stock } from '../billing/stock.ts'
import { database, toTime } from '../database/database.ts'
import { countRows, readObjectPage } from '../database/object-pages.ts'
import { checkpoints } from '../database/tables.ts'
import type { Env } from '../env.ts'
import type { Likeness } from '../sandboxes/birth.ts'
import type { Sealer } from '../secrecy/sealer.ts'

const DAY_MS = 86_400_000
/** For this long an expired checkpoint answers 410, and after that 404. */
const REMEMBERED_MS = 90 * DAY_MS
/** D1 takes a hundred values. */
const RETIRE_BATCH = 90

export interface CheckpointDraft extends PatchCheckpoint {
  id: string
}

interface Row extends Record<string, SqlStorageValue> {
  id: string
  expiresAt: number | null
  json: string
  sealed: ArrayBuffer | null
}

interface Parts {
  env: Env
  sql: SqlStorage
  sealer: Sealer
  references: References
  stock: Stock
}

function toMs(time: string | null): number | null {
  return time === null ? null : Date.parse(time)
}

/** A project's checkpoints. One that has expired or was deleted keeps its row until `retire` has dealt with it. */
export class Catalog {
  readonly #parts: Parts

  constructor(parts: Parts) {
    this.#parts = parts
    parts.sql.exec(`
      CREATE TABLE IF NOT EXISTS checkpoints_v1 (
        id TEXT PRIMARY KEY, name TEXT UNIQUE, sandbox TEXT, createdAt INTEGER, expiresAt INTEGER, json TEXT, sealed BLOB);
      CREATE INDEX IF NOT EXISTS checkpoints_by_age ON checkpoints_v1 (createdAt, id);
      CREATE INDEX IF NOT EXISTS checkpoints_by_expiry ON checkpoints_v1 (sealed IS NULL, expiresAt);`)
  }

  /** A deleted one is stored as having expired at time 0. */
  #find(reference: string): Row | undefined {
    const query =
      'SELECT id, expiresAt, json, sealed FROM checkpoints_v1 WHERE (id = ?1 OR name = ?1) AND expiresAt IS NOT 0'
    return this.#parts.sql.exec<Row>(query, reference).toArray()[0]
  }

  #require(reference: string): Row & { sealed: ArrayBuffer } {
    const row = this.#find(reference)
    if (!row) throw new ApiError('checkpoint_not_found', `This project has no checkpoint "${reference.slice(0, 80)}".`)
    if (row.sealed && (row.expiresAt ?? Infinity) > Date.now()) return { ...row, sealed: row.sealed }
    throw new ApiError('checkpoint_expired', `The checkpoint "${reference}" expired at ${toTime(row.expiresAt ?? 0)}.`)
  }

  #requireFree(id: string, name: string | null | undefined): void {
    const other = name ? this.#find(name) : undefined
    if (other && other.id !== id && (other.expiresAt ?? Infinity) > Date.now())
      throw new ApiError('name_taken', `A checkpoint named "${name}" exists. Choose another name, or delete that one.`)
  }

  #takeName(id: string, name: string | null): void {
    this.#requireFree(id, name)
    this.#parts.sql.exec('UPDATE checkpoints_v1 SET name = NULL WHERE name = ?', name)
  }

  /** The checkpoint if an earlier try has made it, or else null if it can be made. */
  admit({ id, name }: CheckpointDraft): Checkpoint | null {
    if (this.#find(id)) return this.get(id)
    this.#requireFree(id, name)
    if (countRows(this.#parts.sql, 'checkpoints_v1 WHERE (sealed IS NULL) = 0') < LIMITS.checkpointsPerProject)
      return null
    throw new ApiError('quota_exceeded', `A project may have ${LIMITS.checkpointsPerProject} checkpoints. Delete some.`)
  }

  async add(draft: CheckpointDraft, likeness: Likeness): Promise<Checkpoint> {
    const { env, sql, sealer, references, stock } = this.#parts
    const { manifest, settings, sandboxId, volumes } = likeness
    const [sealed, set] = await Promise.all([sealer.seal(likeness), setOf(blobsOf(manifest))])
    const { id, name = null, expiresAt = toTime(Date.now() + LIMITS.checkpointDays * DAY_MS) } = draft
    const checkpoint: Checkpoint = this.admit(draft) ?? {
      id,
      name,
      sandboxId,
      diskOnly: manifest.memory === null,
      ...manifest.size,
      region: settings.region,
      volumes: volumes.map((volume) => volume.name),
      storedBytes: ownBytes(manifest),
      capturedAt: manifest.capturedAt,
      createdAt: toTime(Date.now()),
      expiresAt: expiresAt && toTime(Date.parse(expiresAt)),
    }
    if (!this.#find(id)) {
      requirePinned(references, id, set)
      this.#takeName(id, name)
      const values = [
        id,
        name,
        sandboxId,
        toMs(checkpoint.createdAt),
        toMs(expiresAt),
        JSON.stringify(checkpoint),
        sealed,
      ]
      sql.exec('INSERT OR REPLACE INTO checkpoints_v1 VALUES (?, ?, ?, ?, ?, ?, ?)', ...values)
      stock.note('checkpoint', checkpoint, ownLayers(manifest))
    }
    const need = { id, region: settings.region, hardware: JSON.stringify(manifest.hardware) }
    if (manifest.memory) await database(env).insert(checkpoints).values(need).onConflictDoNothing()
    return checkpoint
  }

  get(reference: string): Checkpoint {
    return JSON.parse(this.#require(reference).json)
  }

  async open(reference: string): Promise<Likeness & { checkpointId: string }> {
    const { id, sealed } = this.#require(reference)
    return { ...(await this.#parts.sealer.open<Likeness>(new Uint8Array(sealed))), checkpointId: id }
  }

  list({ sandbox = null, ...page }: Omit<CheckpointQuery, 'sandbox'> & { sandbox?: string | null }): Page<Checkpoint> {
    const where = 'coalesce(expiresAt > ?, 1) AND coalesce(sandbox = ?, 1)'
    return readObjectPage(this.#parts.sql, { table: 'checkpoints_v1', where, values: [Date.now(), sandbox] }, page)
  }

  update(reference: string, patch: PatchCheckpoint): Checkpoint {
    const old = this.get(reference)
    const { name = old.name, expiresAt = old.expiresAt } = patch
    const checkpoint = { ...old, name, expiresAt: expiresAt && toTime(Date.parse(expiresAt)) }
    this.#takeName(old.id, name)
    const query = 'UPDATE checkpoints_v1 SET name = ?, expiresAt = ?, json = ? WHERE id = ?'
    this.#parts.sql.exec(query, name, toMs(expiresAt), JSON.stringify(checkpoint), old.id)
    return checkpoint
  }

  /** One that has expired can be deleted too. */
  delete(reference: string): void {
    const { id } = this.#find(reference) ?? this.#require(reference)
    this.#parts.sql.exec('UPDATE checkpoints_v1 SET name = NULL, expiresAt = 0 WHERE id = ?', id)
  }

  /** Frees what has expired. Call it from the alarm. */
  async retire(): Promise<void> {
    const { env, sql, references, stock } = this.#parts
    const due = 'SELECT id FROM checkpoints_v1 WHERE (sealed IS NULL) = 0 AND expiresAt <= ? LIMIT ?'
    const ids = Array.from(sql.exec<{ id: string }>(due, Date.now(), RETIRE_BATCH), ({ id }) => id)
    if (ids.length > 0) await database(env).delete(checkpoints).where(inArray(checkpoints.id, ids))
    for (const id of ids) {
      references.release(id, Date.now())
      stock.note('checkpoint', { id, name: null }, null)
      sql.exec("UPDATE checkpoints_v1 SET sealed = NULL, sandbox = NULL, json = '' WHERE id = ?", id)
    }
    sql.exec('DELETE FROM checkpoints_v1 WHERE (sealed IS NULL) = 1 AND expiresAt <= ?', Date.now() - REMEMBERED_MS)
  }

  nextExpiryMs(): number | null {
    const query = 'SELECT min(expiresAt) AS first FROM checkpoints_v1 WHERE (sealed IS NULL) = 0'
    return this.#parts.sql.exec<{ first: number | null }>(query).one().first
  }
}
