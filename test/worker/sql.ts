import { DatabaseSync } from 'node:sqlite'

/** SQLite in memory, called as a Durable Object calls its own. */
export function newSql() {
  const database = new DatabaseSync(':memory:')
  const exec = (query, ...values) => {
    const rows = query.includes('CREATE') ? (database.exec(query) ?? []) : database.prepare(query).all(...values)
    return Object.assign(rows, { toArray: () => [...rows], one: () => rows[0] })
  }
  return { exec, databaseSize: 0 }
}
