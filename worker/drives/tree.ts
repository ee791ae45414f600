import { DRIVE_CHUNK_BYTES, type DriveChange, type DriveNode, ROOT_NODE } from '../../protocol/drives.ts'
import { randomText } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { countRows } from '../database/object-pages.ts'
import { DriveError } from './errno.ts'

const COLUMNS = 'id, name, type, mode, size, modifiedAtMs, version, target'
export const FOLDER_MODE = 0o755
const LIST = '(SELECT value FROM json_each(?))'
/** How long a chunk that was uploaded waits for the close of its file. */
const UNCLAIMED_MS = 24 * 3_600_000

type Change<Op> = Extract<DriveChange, { op: Op }>
type NodeRow = DriveNode & Record<string, SqlStorageValue>

export interface Totals {
  entries: number
  bytes: number
}

/** A drive's folders and files, and which chunks they are made of. Every method is synchronous. */
export class Tree {
  readonly #sql: SqlStorage
  readonly #graceMs: number

  /** A chunk that was replaced is kept for `graceMs`, for those who are still reading it. */
  constructor(sql: SqlStorage, graceMs: number) {
    this.#sql = sql
    this.#graceMs = graceMs
    // Numbers are never used again, since guests remember them.
    sql.exec(`
      CREATE TABLE IF NOT EXISTS nodes_v1 (
        id INTEGER PRIMARY KEY AUTOINCREMENT, parent INTEGER, name TEXT, type TEXT, mode INTEGER, size INTEGER,
        modifiedAtMs INTEGER, version INTEGER, target TEXT, chunks TEXT, UNIQUE (parent, name));
      CREATE TABLE IF NOT EXISTS chunks_v1 (id TEXT PRIMARY KEY, node INTEGER, sweep_at INTEGER) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS chunks_by_node ON chunks_v1 (node);
      CREATE INDEX IF NOT EXISTS chunks_by_sweep ON chunks_v1 (sweep_at) WHERE sweep_at IS NOT NULL;
      CREATE TABLE IF NOT EXISTS totals_v1 (id INTEGER PRIMARY KEY, entries INTEGER, bytes INTEGER);
      INSERT OR IGNORE INTO totals_v1 VALUES (1, 0, 0);
      INSERT OR IGNORE INTO nodes_v1 VALUES (${ROOT_NODE}, 0, '', 'directory', ${FOLDER_MODE}, 0, ${Date.now()}, 1, '', '[]');`)
  }

  #select(where: string, ...values: SqlStorageValue[]): DriveNode[] {
    return this.#sql.exec<NodeRow>(`SELECT ${COLUMNS} FROM nodes_v1 WHERE ${where}`, ...values).toArray()
  }

  get totals(): Totals {
    return this.#sql.exec<{ entries: number; bytes: number }>('SELECT entries, bytes FROM totals_v1').one()
  }

  #count(entries: number, bytes: number): void {
    const { totals } = this
    if (totals.entries + entries > LIMITS.driveEntries || totals.bytes + bytes > LIMITS.driveBytes)
      throw new DriveError('ENOSPC')
    this.#sql.exec('UPDATE totals_v1 SET entries = entries + ?, bytes = bytes + ?', entries, bytes)
  }

  stat(id: number): DriveNode {
    const [node] = this.#select('id = ?', id)
    if (!node) throw new DriveError('ENOENT')
    return node
  }

  find(parent: number, name: string): DriveNode | undefined {
    if (this.stat(parent).type !== 'directory') throw new DriveError('ENOTDIR')
    return this.#select('parent = ? AND name = ?', parent, name)[0]
  }

  lookup(parent: number, name: string): DriveNode {
    const node = this.find(parent, name)
    if (!node) throw new DriveError('ENOENT')
    return node
  }

  open(id: number): { node: DriveNode; chunks: string[] } {
    const node = this.stat(id)
    if (node.type !== 'file') throw new DriveError(node.type === 'directory' ? 'EISDIR' : 'ELOOP')
    return {
      node,
      chunks: JSON.parse(
        this.#sql.exec<{ chunks: string }>('SELECT chunks FROM nodes_v1 WHERE id = ?', id).one().chunks,
      ),
    }
  }

  list(id: number, after: string, limit: number): { entries: DriveNode[]; hasMore: boolean } {
    if (this.stat(id).type !== 'directory') throw new DriveError('ENOTDIR')
    const found = this.#select('parent = ? AND name > ? ORDER BY name LIMIT ?', id, after, limit + 1)
    return { entries: found.slice(0, limit), hasMore: found.length > limit }
  }

  /** Returns the node that it made, changed, removed or replaced. Run it in a transaction. */
  apply(change: DriveChange): DriveNode | undefined {
    switch (change.op) {
      case 'create':
        return this.create(change)
      case 'rename':
        return this.#rename(change)
      case 'touch':
        return this.touch(change)
      case 'commit':
        return this.commit(change)
      default:
        return this.#remove(change.parent, this.lookup(change.parent, change.name), change.op === 'rmdir')
    }
  }

  create({ parent, name, type, mode, target = '' }: Omit<Change<'create'>, 'op'>): DriveNode {
    if (this.find(parent, name)) throw new DriveError('EEXIST')
    const size = type === 'symlink' ? new TextEncoder().encode(target).length : 0
    this.#count(1, size)
    const values = [parent, name, type, mode, size, Date.now(), target]
    this.#sql.exec("INSERT INTO nodes_v1 VALUES (NULL, ?, ?, ?, ?, ?, ?, 1, ?, '[]')", ...values)
    this.touch({ id: parent, modifiedAtMs: Date.now() })
    return this.lookup(parent, name)
  }

  touch({ id, mode, modifiedAtMs }: Omit<Change<'touch'>, 'op'>): DriveNode {
    const query = 'UPDATE nodes_v1 SET mode = coalesce(?, mode), modifiedAtMs = coalesce(?, modifiedAtMs) WHERE id = ?'
    this.#sql.exec(query, mode ?? null, modifiedAtMs ?? null, id)
    return this.stat(id)
  }

  commit({ id, size, chunks, modifiedAtMs, ifVersion }: Omit<Change<'commit'>, 'op'>): DriveNode {
    const node = this.stat(id)
    if (node.type !== 'file') throw new DriveError('EISDIR')
    if (chunks.length !== Math.ceil(size / DRIVE_CHUNK_BYTES)) throw new DriveError('EINVAL')
    const named = JSON.stringify([...new Set(chunks)].filter(Boolean))
    const usable = countRows(this.#sql, `chunks_v1 WHERE id IN ${LIST} AND coalesce(node, ?) = ?`, named, id, id)
    if ((ifVersion ?? node.version) !== node.version || usable < JSON.parse(named).length)
      throw new DriveError('ESTALE')
    this.#count(0, size - node.size)
    this.#dropChunks(id)
    this.#sql.exec(`UPDATE chunks_v1 SET node = ?, sweep_at = NULL WHERE id IN ${LIST}`, id, named)
    const update = 'UPDATE nodes_v1 SET size = ?, chunks = ?, modifiedAtMs = ?, version = version + 1 WHERE id = ?'
    this.#sql.exec(update, size, JSON.stringify(chunks), modifiedAtMs, id)
    return this.stat(id)
  }

  #dropChunks(id: number): void {
    this.#sql.exec(
      'UPDATE chunks_v1 SET sweep_at = ? WHERE node = ? AND sweep_at IS NULL',
      Date.now() + this.#graceMs,
      id,
    )
  }

  #remove(parent: number, node: DriveNode, asFolder: boolean): DriveNode {
    if (asFolder !== (node.type === 'directory')) throw new DriveError(asFolder ? 'ENOTDIR' : 'EISDIR')
    if (this.#select('parent = ? LIMIT 1', node.id).length > 0) throw new DriveError('ENOTEMPTY')
    this.#sql.exec('DELETE FROM nodes_v1 WHERE id = ?', node.id)
    this.#dropChunks(node.id)
    this.#count(-1, -node.size)
    this.touch({ id: parent, modifiedAtMs: Date.now() })
    return node
  }

  /** Removes a node with all that is below it. */
  removeAll(parent: number, name: string): void {
    const { id } = this.lookup(parent, name)
    const below = `(WITH RECURSIVE below (id) AS (
      VALUES (${id}) UNION ALL SELECT nodes_v1.id FROM nodes_v1 JOIN below ON nodes_v1.parent = below.id) SELECT id FROM below)`
    const sum = `SELECT count(*) AS entries, total(size) AS bytes FROM nodes_v1 WHERE id IN ${below}`
    const { entries, bytes } = this.#sql.exec<{ entries: number; bytes: number }>(sum).one()
    this.#sql.exec(
      `UPDATE chunks_v1 SET sweep_at = ? WHERE node IN ${below} AND sweep_at IS NULL`,
      Date.now() + this.#graceMs,
    )
    this.#sql.exec(`DELETE FROM nodes_v1 WHERE id IN ${below}`)
    this.#count(-entries, -bytes)
    this.touch({ id: parent, modifiedAtMs: Date.now() })
  }

  #rename({ parent, name, toParent, toName, replace }: Change<'rename'>): DriveNode | undefined {
    const [node, other] = [this.lookup(parent, name), this.find(toParent, toName)]
    if (other && !replace) throw new DriveError('EEXIST')
    if (other?.id === node.id) return undefined
    for (let above = toParent; above !== ROOT_NODE;) {
      if (above === node.id) throw new DriveError('EINVAL')
      above = this.#sql.exec<{ parent: number }>('SELECT parent FROM nodes_v1 WHERE id = ?', above).one().parent
    }
    if (other) this.#remove(toParent, other, node.type === 'directory')
    this.#sql.exec('UPDATE nodes_v1 SET parent = ?, name = ? WHERE id = ?', toParent, toName, node.id)
    for (const id of [parent, toParent]) this.touch({ id, modifiedAtMs: Date.now() })
    return other
  }

  /** An id under which a chunk may be written. Unless a file claims it, it is swept. */
  reserveChunk(): string {
    const unclaimed = countRows(this.#sql, 'chunks_v1 WHERE node IS NULL')
    if (unclaimed * DRIVE_CHUNK_BYTES >= 4 * LIMITS.driveFileBytes) throw new DriveError('ENOSPC')
    const id = randomText(20)
    this.#sql.exec('INSERT INTO chunks_v1 VALUES (?, NULL, ?)', id, Date.now() + UNCLAIMED_MS)
    return id
  }

  /** Marks chunks that are due by that time, by giving them to a node that does not exist. */
  beginSweep(nowMs: number, limit: number): string[] {
    const query =
      'UPDATE chunks_v1 SET node = 0 WHERE id IN (SELECT id FROM chunks_v1 WHERE sweep_at <= ? LIMIT ?) RETURNING id'
    return Array.from(this.#sql.exec<{ id: string }>(query, nowMs, limit), ({ id }) => id)
  }

  endSweep(ids: string[]): void {
    this.#sql.exec(`DELETE FROM chunks_v1 WHERE id IN ${LIST}`, JSON.stringify(ids))
  }

  nextSweepMs(): number | null {
    return this.#sql
      .exec<{ first: number | null }>('SELECT min(sweep_at) AS first FROM chunks_v1 WHERE sweep_at IS NOT NULL')
      .one().first
  }
}
