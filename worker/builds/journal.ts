import { LIMITS } from '../../protocol/limits.ts'
import { Steps } from '../calls/steps.ts'

const READ_LENGTH = 256 << 10

/** A build's log, and the results of its steps, by which it goes on after its object has been reset. */
export class Journal extends Steps {
  readonly #storage: DurableObjectStorage
  #grown = Promise.withResolvers<void>()

  constructor(storage: DurableObjectStorage) {
    super(storage.kv)
    this.#storage = storage
  }

  open(): void {
    this.#storage.sql.exec('CREATE TABLE IF NOT EXISTS log_v1 (finish INTEGER PRIMARY KEY, text TEXT NOT NULL)')
  }

  get #isOpen(): boolean {
    return this.#storage.sql.exec("SELECT 1 FROM sqlite_master WHERE name = 'log_v1'").toArray().length > 0
  }

  get length(): number {
    return this.#storage.sql.exec<{ last: number | null }>('SELECT max(finish) AS last FROM log_v1').one().last ?? 0
  }

  /** Resolves at the next change. */
  get grown(): Promise<void> {
    return this.#grown.promise
  }

  wakeReaders(): void {
    this.#grown.resolve()
    this.#grown = Promise.withResolvers()
  }

  /** The oldest text makes way. */
  write(text: string): void {
    if (text === '') return
    const finish = this.length + text.length
    this.#storage.sql.exec('INSERT INTO log_v1 VALUES (?, ?)', finish, JSON.stringify(text))
    this.#storage.sql.exec('DELETE FROM log_v1 WHERE finish <= ?', finish - LIMITS.buildLogLength)
    this.wakeReaders()
  }

  /** Starts later than asked if that text is no longer kept. */
  read(from: number): { offset: number; text: string } {
    let [text, end] = ['', from]
    const query = 'SELECT finish, text FROM log_v1 WHERE finish > ? ORDER BY finish'
    for (const row of this.#isOpen ? this.#storage.sql.exec<{ finish: number; text: string }>(query, from) : []) {
      text += String(JSON.parse(row.text)).slice(from - row.finish)
      end = row.finish
      if (text.length >= READ_LENGTH) break
    }
    return { offset: end - text.length, text }
  }
}
