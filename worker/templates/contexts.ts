// A build context that was uploaded: an archive in parts, each encrypted, which waits in R2 for its build.
import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { UploadedContext } from '../../protocol/templates.ts'
import { toTime } from '../database/database.ts'
import { countRows } from '../database/object-pages.ts'
import { putBlob } from '../database/blobs.ts'
import type { Env } from '../env.ts'
import { Sealer } from '../secrecy/sealer.ts'

/** After its last part, or after its build must have ended. */
const KEPT_MS = 3_600_000

function prefixOf(id: string): string {
  return `contexts/v1/${id}/`
}

function sealerOf(env: Env, id: string): Sealer {
  return new Sealer(env, env.BUILDS.idFromName(id))
}

export async function writePart(env: Env, id: string, index: number, bytes: Uint8Array): Promise<void> {
  await putBlob(env.BLOBS, prefixOf(id) + index, await sealerOf(env, id).sealBytes(bytes))
}

export async function readPart(env: Env, id: string, index: number): Promise<Uint8Array | null> {
  const stored = await env.BLOBS.get(prefixOf(id) + index)
  return stored && sealerOf(env, id).openBytes(await stored.bytes())
}

/** Which contexts a project has. Each serves one build. */
export class Contexts {
  readonly #sql: SqlStorage

  constructor(sql: SqlStorage) {
    this.#sql = sql
    sql.exec(
      'CREATE TABLE IF NOT EXISTS contexts_v1 (id TEXT PRIMARY KEY, parts INTEGER, build TEXT, expires_at INTEGER)',
    )
  }

  /** May be repeated. */
  create(id: string): UploadedContext {
    if (countRows(this.#sql, 'contexts_v1 WHERE id != ?', id) >= LIMITS.contextsPerProject)
      throw new ApiError(
        'quota_exceeded',
        `A project may have ${LIMITS.contextsPerProject} build contexts. An unused one lasts an hour.`,
      )
    this.#sql.exec('INSERT OR IGNORE INTO contexts_v1 VALUES (?, 0, NULL, ?)', id, Date.now() + KEPT_MS)
    return { id, expiresAt: toTime(Date.now() + KEPT_MS) }
  }

  /** Returns how many parts it has. */
  require(id: string, build: string | null): number {
    const query = 'SELECT parts FROM contexts_v1 WHERE id = ? AND expires_at > ? AND (build IS NULL OR build = ?)'
    const [row] = this.#sql.exec<{ parts: number }>(query, id, Date.now(), build)
    if (!row)
      throw new ApiError(
        'context_not_found',
        `There is no build context "${id.slice(0, 80)}". Each serves one build, within an hour.`,
      )
    return row.parts
  }

  admitPart(id: string, index: number): void {
    const parts = Math.max(this.require(id, null), index + 1)
    this.#sql.exec('UPDATE contexts_v1 SET parts = ?, expires_at = ? WHERE id = ?', parts, Date.now() + KEPT_MS, id)
  }

  claim(id: string, build: string, untilMs: number): void {
    this.#sql.exec('UPDATE contexts_v1 SET build = ?, expires_at = ? WHERE id = ?', build, untilMs + KEPT_MS, id)
  }

  release(build: string): void {
    this.#sql.exec('UPDATE contexts_v1 SET expires_at = 0 WHERE build = ?', build)
  }

  /** Call it from the alarm. */
  async sweep(env: Env): Promise<void> {
    const due = 'SELECT id, parts FROM contexts_v1 WHERE expires_at <= ?'
    for (const { id, parts } of this.#sql.exec<{ id: string; parts: number }>(due, Date.now()).toArray()) {
      if (parts > 0) await env.BLOBS.delete(Array.from({ length: parts }, (_, index) => prefixOf(id) + index))
      this.#sql.exec('DELETE FROM contexts_v1 WHERE id = ?', id)
    }
  }

  nextSweepMs(): number | null {
    return this.#sql.exec<{ first: number | null }>('SELECT min(expires_at) AS first FROM contexts_v1').one().first
  }
}
