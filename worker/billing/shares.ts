import type { Blob } from '../../protocol/snapshots.ts'

/** Which accounts hold each layer. The one that has held it longest pays for it. */
export class Shares {
  readonly #sql: SqlStorage

  constructor(sql: SqlStorage) {
    this.#sql = sql
    sql.exec(`
      CREATE TABLE IF NOT EXISTS shares_v1 (account TEXT, sha256 TEXT, bytes INTEGER, pays INTEGER, UNIQUE (account, sha256));
      CREATE INDEX IF NOT EXISTS shares_by_layer ON shares_v1 (sha256);`)
  }

  /** Returns the accounts that now pay for a layer which this one has given up. */
  hold(account: string, layers: Blob[]): Set<string> {
    const json = JSON.stringify(layers)
    const drop = `DELETE FROM shares_v1 WHERE account = ? AND sha256 NOT IN (SELECT value ->> 'sha256' FROM json_each(?))
      RETURNING sha256, pays`
    const passOn =
      'UPDATE shares_v1 SET pays = 1 WHERE rowid = (SELECT min(rowid) FROM shares_v1 WHERE sha256 = ?) RETURNING account'
    const dropped = this.#sql.exec<{ sha256: string; pays: number }>(drop, account, json).toArray()
    const heirs = dropped.flatMap(({ sha256, pays }) =>
      pays ? this.#sql.exec<{ account: string }>(passOn, sha256).toArray() : [],
    )
    const add = `INSERT OR IGNORE INTO shares_v1 SELECT ?, value ->> 'sha256', value ->> 'bytes',
      NOT EXISTS (SELECT 1 FROM shares_v1 WHERE sha256 = value ->> 'sha256') FROM json_each(?)`
    if (layers.length > 0) this.#sql.exec(add, account, json)
    return new Set(heirs.map((heir) => heir.account))
  }

  /** R2 keeps a layer until the next upload, also one that its host has merged away, so those that it pays for always count. */
  billedBytes(account: string, storedBytes: number): number {
    const query =
      'SELECT total(bytes * pays) AS paid, total(bytes * (1 - pays)) AS lent FROM shares_v1 WHERE account = ?'
    const { paid, lent } = this.#sql.exec<{ paid: number; lent: number }>(query, account).one()
    return Math.max(paid, storedBytes - lent)
  }
}
