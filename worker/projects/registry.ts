import type { CreateProject } from '../../protocol/accounts.ts'
import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { MinuteRate } from '../auth/minute-rate.ts'

const LIMITS_KEY = 'limits_v1'

type Limits = Pick<CreateProject, 'maxSandboxes' | 'createsPerMinute'>

/** A project's sandboxes and their names. Every method is synchronous, and so atomic. */
export class Registry {
  readonly #storage: DurableObjectStorage
  readonly #creates = new MinuteRate('creates and forks')
  #count: number | null = null

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage
    storage.sql.exec(`
      CREATE TABLE IF NOT EXISTS sandboxes_v1 (id TEXT PRIMARY KEY, unconfirmed_since INTEGER) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS unconfirmed ON sandboxes_v1 (unconfirmed_since) WHERE unconfirmed_since IS NOT NULL;
      CREATE TABLE IF NOT EXISTS names_v1 (name TEXT PRIMARY KEY, id TEXT NOT NULL) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS names_by_id ON names_v1 (id);`)
  }

  #ids(query: string, ...values: SqlStorageValue[]): string[] {
    return this.#storage.sql
      .exec<{ id: string }>(query, ...values)
      .toArray()
      .map(({ id }) => id)
  }

  setLimits({ maxSandboxes, createsPerMinute }: CreateProject): void {
    this.#storage.kv.put<Limits>(LIMITS_KEY, { maxSandboxes, createsPerMinute })
  }

  get #limits(): Partial<Limits> {
    return this.#storage.kv.get<Limits>(LIMITS_KEY) ?? {}
  }

  /** Counts a create or a fork against the project's rate. */
  countCall(): void {
    this.#creates.take(this.#limits.createsPerMinute ?? LIMITS.createsPerMinute.byDefault, Date.now())
  }

  has(id: string): boolean {
    return this.#ids('SELECT id FROM sandboxes_v1 WHERE id = ?', id).length > 0
  }

  resolve(name: string): string | undefined {
    return this.#ids('SELECT id FROM names_v1 WHERE name = ?', name)[0]
  }

  /** Throws unless sandboxes with all these names could be reserved. */
  requireRoom(names: (string | null)[]): void {
    const { sql } = this.#storage
    const quota = this.#limits.maxSandboxes ?? LIMITS.defaultSandboxesPerProject
    this.#count ??= sql.exec<{ count: number }>('SELECT count(*) AS count FROM sandboxes_v1').one().count
    for (const [index, name] of names.entries()) {
      if (name === null) continue
      if (names.indexOf(name) < index)
        throw new ApiError('invalid_request', `The name "${name}" is given to two copies.`)
      this.#requireFree(name, '')
    }
    if (this.#count + names.length > quota) {
      throw new ApiError(
        'quota_exceeded',
        `The project's quota is ${quota} sandboxes, and it has ${this.#count}. Delete some, or ask the operator for more.`,
      )
    }
  }

  /** Takes a place in the quota, and the name. It is unconfirmed until the sandbox is known to exist. */
  reserve(id: string, name: string | null): void {
    this.requireRoom([name])
    this.#storage.sql.exec('INSERT INTO sandboxes_v1 VALUES (?, ?)', id, Date.now())
    if (this.#count !== null) this.#count++
    if (name !== null) this.claimName(id, name)
  }

  #requireFree(name: string, id: string): void {
    if ((this.resolve(name) ?? id) === id) return
    throw new ApiError(
      'name_taken',
      `A sandbox named "${name}" exists. Choose another name, or create with existing=reuse.`,
    )
  }

  claimName(id: string, name: string): void {
    this.#requireFree(name, id)
    if (this.has(id)) this.#storage.sql.exec('INSERT OR IGNORE INTO names_v1 VALUES (?, ?)', name, id)
  }

  keepOnlyName(id: string, name: string | null): void {
    this.#storage.sql.exec('DELETE FROM names_v1 WHERE id = ? AND name IS NOT ?', id, name)
  }

  renew(id: string): void {
    this.#storage.sql.exec(
      'UPDATE sandboxes_v1 SET unconfirmed_since = ? WHERE id = ? AND unconfirmed_since IS NOT NULL',
      Date.now(),
      id,
    )
  }

  confirm(id: string): void {
    this.#storage.sql.exec('UPDATE sandboxes_v1 SET unconfirmed_since = NULL WHERE id = ?', id)
  }

  unconfirmed(sinceBeforeMs: number): string[] {
    return this.#ids('SELECT id FROM sandboxes_v1 WHERE unconfirmed_since <= ? LIMIT 100', sinceBeforeMs)
  }

  release(id: string): void {
    this.keepOnlyName(id, null)
    const removed = this.#ids('DELETE FROM sandboxes_v1 WHERE id = ? RETURNING id', id)
    if (this.#count !== null) this.#count -= removed.length
  }
}
