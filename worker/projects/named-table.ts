import { ApiError, type ErrorCode } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { countRows, readObjectPage } from '../database/object-pages.ts'

export interface Named {
  id: string
  name: string
  createdAt: string
}

interface Kind {
  noun: string
  missing: ErrorCode
  limit: number
}

/** Things of one kind that a project knows by id and by name, each stored as JSON. */
export class NamedTable<Item extends Named> {
  readonly name: string
  readonly #sql: SqlStorage
  readonly #kind: Kind

  constructor(sql: SqlStorage, kind: Kind) {
    this.name = `${kind.noun}s_v1`
    this.#sql = sql
    this.#kind = kind
    sql.exec(`
      CREATE TABLE IF NOT EXISTS ${this.name} (id TEXT PRIMARY KEY, name TEXT UNIQUE, createdAt INTEGER, json TEXT);
      CREATE INDEX IF NOT EXISTS ${kind.noun}s_by_age ON ${this.name} (createdAt, id);`)
  }

  where(condition: string, ...values: SqlStorageValue[]): Item[] {
    const rows = this.#sql.exec<{ json: string }>(`SELECT json FROM ${this.name} WHERE ${condition}`, ...values)
    return Array.from(rows, ({ json }) => JSON.parse(json))
  }

  get(reference: string): Item {
    const { noun, missing } = this.#kind
    const [item] = this.where('id = ?1 OR name = ?1', reference)
    if (!item) throw new ApiError(missing, `This project has no ${noun} "${reference.slice(0, 80)}".`)
    return item
  }

  list(query: PageQuery): Page<Item> {
    return readObjectPage(this.#sql, { table: this.name }, query)
  }

  /** May be repeated. */
  add(item: Item): Item {
    const { noun, limit } = this.#kind
    const [other] = this.where('name = ?', item.name)
    if (other?.id === item.id) return other
    if (other) throw new ApiError('name_taken', `A ${noun} named "${item.name}" exists. Choose another name.`)
    if (countRows(this.#sql, this.name) >= limit)
      throw new ApiError('quota_exceeded', `A project may have ${limit} ${noun}s. Delete one.`)
    this.put(item)
    return item
  }

  put(item: Item): void {
    const values = [item.id, item.name, Date.parse(item.createdAt), JSON.stringify(item)]
    this.#sql.exec(`INSERT OR REPLACE INTO ${this.name} VALUES (?, ?, ?, ?)`, ...values)
  }

  delete(id: string): void {
    this.#sql.exec(`DELETE FROM ${this.name} WHERE id = ?`, id)
  }
}
