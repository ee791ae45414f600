import { DurableObject } from 'cloudflare:workers'
import { type DriveChange, type DriveNode, type DriveRead, ROOT_NODE } from '../../protocol/drives.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { stockReading } from '../billing/stock.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import type { Env } from '../env.ts'
import { chunkPrefix } from './chunks.ts'
import { type Answer, DriveError } from './errno.ts'
import { FOLDER_MODE, type Totals, Tree } from './tree.ts'

const ID = 'drive_v1/id'
const ACCOUNT = 'drive_v1/account'
/** A change of its size reaches the ledger this much later. */
const POST_AFTER_MS = 5000
const IS_ERASED = 'drive_v1/isErased'
/** A replaced version can be read on for this many times as long as a snapshot's blob is kept. */
const READER_GRACE = 10
const GUEST_PAGE = 500
const BATCH = 1000
const RETRY_MS = 20_000
/** Well past the time for which a guest repeats a change. */
const CHANGES_KEPT_MS = 600_000

interface DriveAccount {
  projectId: string
  name: string
  /** As the ledger has it. Null once that has been told of the drive's end. */
  bytes: number | null
}

interface Content {
  size: number
  chunks: string[]
  mode?: number
}

/** Owns one drive's tree of files. It stores nothing until the drive is created. */
export class DriveObject extends DurableObject<Env> {
  #opened: Tree | null = null

  get #tree(): Tree {
    const { kv, sql } = this.ctx.storage
    if (!this.#opened && (!kv.get(ID) || kv.get(IS_ERASED))) throw new DriveError('ENOENT')
    return (this.#opened ??= new Tree(sql, READER_GRACE * Number(this.env.SWEEP_SECONDS) * 1000))
  }

  #answer<Value>(work: (tree: Tree) => Value & { errno?: undefined }): Answer<Value> {
    try {
      const tree = this.#tree
      return this.ctx.storage.transactionSync(() => work(tree))
    } catch (error) {
      if (error instanceof DriveError) return { errno: error.errno }
      throw error
    }
  }

  async #change<Value>(work: (tree: Tree) => Value & { errno?: undefined }): Promise<Answer<Value>> {
    const answer = this.#answer<Value>(work)
    await setAlarmBy(this.ctx.storage, this.#opened && this.#nextAlarmMs(this.#opened))
    return answer
  }

  #nextAlarmMs(tree: Tree): number | null {
    const posted = this.ctx.storage.kv.get<DriveAccount>(ACCOUNT)
    if (!posted || posted.bytes === tree.totals.bytes) return tree.nextSweepMs()
    return Math.min(tree.nextSweepMs() ?? Infinity, Date.now() + POST_AFTER_MS)
  }

  async #post(id: string, bytes: number | null): Promise<void> {
    const account = this.ctx.storage.kv.get<DriveAccount>(ACCOUNT)
    if (!account || account.bytes === bytes) return
    await ledgerOf({ env: this.env, ...account }).postStock([stockReading('drive', { id, ...account }, bytes)])
    this.ctx.storage.kv.put<DriveAccount>(ACCOUNT, { ...account, bytes })
  }

  create(id: string, owner: Omit<DriveAccount, 'bytes'>): void {
    this.ctx.storage.kv.put(ID, id)
    this.ctx.storage.kv.put<DriveAccount>(ACCOUNT, { ...owner, bytes: 0 })
    this.ctx.storage.sql.exec(`
      CREATE TABLE IF NOT EXISTS changes_v1 (id TEXT PRIMARY KEY, at INTEGER, json TEXT) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS changes_by_age ON changes_v1 (at);`)
  }

  totals(): Answer<Totals> {
    return this.#answer((tree) => tree.totals)
  }

  /** For a guest, as is the next. */
  read(request: DriveRead): Answer<object> {
    return this.#answer<object>((tree) => {
      if (request.op === 'lookup') return { node: tree.lookup(request.parent, request.name) }
      if (request.op === 'list') return tree.list(request.id, request.after, GUEST_PAGE)
      return request.op === 'open' ? tree.open(request.id) : { node: tree.stat(request.id) }
    })
  }

  /** A repeat of a change whose answer was lost gets that answer again. */
  change(once: string, change: DriveChange): Promise<Answer<{ node?: DriveNode }>> {
    const { sql } = this.ctx.storage
    return this.#change<{ node?: DriveNode }>((tree) => {
      const [known] = sql.exec<{ json: string }>('SELECT json FROM changes_v1 WHERE id = ?', once).toArray()
      if (known) return JSON.parse(known.json)
      const answer = { node: tree.apply(change) }
      sql.exec('DELETE FROM changes_v1 WHERE at < ?', Date.now() - CHANGES_KEPT_MS)
      sql.exec('INSERT INTO changes_v1 VALUES (?, ?, ?)', once, Date.now(), JSON.stringify(answer))
      return answer
    })
  }

  reserveChunk(): Promise<Answer<{ id: string }>> {
    return this.#change((tree) => ({ id: tree.reserveChunk() }))
  }

  exists(): boolean {
    return this.totals().errno === undefined
  }

  /** For the API, as are the next three. A path is its names from the root down. */
  openPath(names: string[]): Answer<{ node: DriveNode; chunks: string[] }> {
    return this.#answer((tree) => tree.open(walk(tree, names)))
  }

  listPath(names: string[], after: string, limit: number): Answer<{ entries: DriveNode[]; hasMore: boolean }> {
    return this.#answer((tree) => tree.list(walk(tree, names), after, limit))
  }

  writePath(names: string[], { mode, ...content }: Content): Promise<Answer<object>> {
    return this.#change<object>((tree) => {
      const id = names.reduce((parent, name, index) => {
        const kind =
          index === names.length - 1
            ? ({ type: 'file', mode: 0o644 } as const)
            : ({ type: 'directory', mode: FOLDER_MODE } as const)
        return (tree.find(parent, name) ?? tree.create({ parent, name, ...kind })).id
      }, ROOT_NODE)
      if (tree.stat(id).type === 'symlink') throw new DriveError('ELOOP')
      tree.commit({ id, ...content, modifiedAtMs: Date.now() })
      tree.touch({ id, mode })
      return {}
    })
  }

  removePath(names: string[], recursive: boolean): Promise<Answer<object>> {
    return this.#change<object>((tree) => {
      const [parent, name] = [walk(tree, names.slice(0, -1)), names.at(-1)]
      if (name === undefined) throw new DriveError('EINVAL')
      if (recursive) tree.removeAll(parent, name)
      else tree.apply({ op: tree.lookup(parent, name).type === 'directory' ? 'rmdir' : 'unlink', parent, name })
      return {}
    })
  }

  /** The alarm removes the chunks, and then the rest. */
  async erase(): Promise<void> {
    if (!this.ctx.storage.kv.get(ID)) return
    this.#opened = null
    this.ctx.storage.kv.put(IS_ERASED, true)
    await this.ctx.storage.setAlarm(Date.now())
  }

  override async alarm(): Promise<void> {
    const { storage } = this.ctx
    const id = storage.kv.get<string>(ID)
    if (!id) return
    // First, so that a failure below does not end the work.
    await storage.setAlarm(Date.now() + RETRY_MS)
    await this.#post(id, storage.kv.get(IS_ERASED) ? null : this.#tree.totals.bytes)
    await (storage.kv.get(IS_ERASED) ? this.#eraseSome(chunkPrefix(id)) : this.#sweep(chunkPrefix(id)))
  }

  async #sweep(prefix: string): Promise<void> {
    const tree = this.#tree
    const due = tree.beginSweep(Date.now(), BATCH)
    if (due.length > 0) await this.env.BLOBS.delete(due.map((id) => prefix + id))
    tree.endSweep(due)
    const nextMs = this.#opened ? this.#nextAlarmMs(tree) : Date.now()
    await (nextMs === null ? this.ctx.storage.deleteAlarm() : this.ctx.storage.setAlarm(nextMs))
  }

  async #eraseSome(prefix: string): Promise<void> {
    const { objects } = await this.env.BLOBS.list({ prefix, limit: BATCH })
    if (objects.length > 0) {
      await this.env.BLOBS.delete(objects.map(({ key }) => key))
      return this.ctx.storage.setAlarm(Date.now())
    }
    await this.ctx.storage.deleteAlarm()
    await this.ctx.storage.deleteAll()
  }
}

function walk(tree: Tree, names: string[]): number {
  return names.reduce((parent, name) => tree.lookup(parent, name).id, ROOT_NODE)
}
