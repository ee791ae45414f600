import { DatabaseSync } from 'node:sqlite'
import { progress } from './shell.ts'

const SQLITE_BUSY = 5
const PATIENCE_MS = 3_600_000

/** Waits for a lock, which the kernel frees when its holder dies, however that happens. */
export function lock(file: string): Disposable {
  const database = new DatabaseSync(file)
  const take = (waitMs: number): void =>
    database.exec(`PRAGMA busy_timeout = ${waitMs}; PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE`)
  try {
    take(2000)
  } catch (error) {
    if (!(error instanceof Error && 'errcode' in error && error.errcode === SQLITE_BUSY)) throw error
    progress('waiting for another set-up')
    take(PATIENCE_MS)
  }
  return { [Symbol.dispose]: () => database.close() }
}
