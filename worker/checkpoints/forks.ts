import type { Copy, Fork } from '../../protocol/checkpoints.ts'
import { ApiError } from '../../protocol/errors.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Timeout } from '../../protocol/sandboxes.ts'
import { blobsOf } from '../../protocol/snapshots.ts'
import { requirePinned, setOf } from '../archive/archive.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { faultPoint } from '../fault-point.ts'
import { fanOut } from '../http/fan-out.ts'
import { type Outcome, type Reply, unwrap } from '../http/outcome.ts'
import type { Holdings } from '../projects/holdings.ts'
import { type Birth, type Likeness, privateCopies, settingsOfCopy } from '../sandboxes/birth.ts'
import { RemoteSandbox } from '../sandboxes/remote.ts'

/** As long as its call is kept. */
const REMEMBERED_MS = 24 * 3_600_000
const RECHECK_MS = 20_000
const PLAIN_COPY: Copy = { name: null, env: {}, labels: {} }

export interface ForkOrder extends Fork {
  /** The same in each repeat. */
  batchId: string
  /** In place of the parent's. */
  timeout?: Timeout
}

interface Batch {
  ids: string[]
  isDone: boolean
}

function listOf(replies: Reply[]): Reply {
  return { status: 201, json: `{"items":[${replies.map(({ json }) => json).join()}]}` }
}

/** Makes all the copies of a fork, or none. A batch that nobody is working on is cleared away. */
export class Forks {
  readonly #holdings: Holdings
  readonly #underWay = new Map<string, Promise<Reply>>()

  constructor(holdings: Holdings) {
    this.#holdings = holdings
    holdings.sql.exec(`
      CREATE TABLE IF NOT EXISTS forks_v1 (id TEXT PRIMARY KEY, sandboxes TEXT NOT NULL, done_at INTEGER);
      CREATE INDEX IF NOT EXISTS forks_by_end ON forks_v1 (done_at);`)
  }

  #find(key: string): Batch | undefined {
    const query = 'SELECT sandboxes, done_at AS at FROM forks_v1 WHERE id = ?'
    const [row] = this.#holdings.sql.exec<{ sandboxes: string; at: number | null }>(query, key).toArray()
    return row && { ids: row.sandboxes.split(','), isDone: row.at !== null }
  }

  make(order: ForkOrder, likeness: Likeness, checkpoint: string | null): Promise<Reply> {
    const key = order.batchId
    const work =
      this.#underWay.get(key) ?? this.#make(key, order, likeness, checkpoint).finally(() => this.#underWay.delete(key))
    this.#underWay.set(key, work)
    return work
  }

  async #make(key: string, order: ForkOrder, likeness: Likeness, checkpoint: string | null): Promise<Reply> {
    const { env, sql, registry } = this.#holdings
    const earlier = this.#find(key)
    if (earlier?.isDone) return this.#viewsOf(earlier.ids.filter((id) => registry.has(id)))
    if (earlier) await this.#undo(key, earlier.ids)
    const births = await this.#reserve(key, order, likeness, checkpoint)
    const ids = births.map(({ id }) => id)
    const replies = new Map<string, Reply>()
    const failures: unknown[] = []
    await fanOut(births, async (birth) => {
      try {
        if (failures.length === 0) replies.set(birth.id, unwrap(await env.SANDBOXES.getByName(birth.id).create(birth)))
        await faultPoint(env, 'fork.created')
      } catch (error) {
        failures.push(error)
      }
    })
    if (failures.length > 0) {
      await this.#undo(key, ids)
      throw failures[0]
    }
    sql.exec('UPDATE forks_v1 SET done_at = ? WHERE id = ?', Date.now(), key)
    return listOf(ids.flatMap((id) => replies.get(id) ?? []))
  }

  async #reserve(key: string, order: ForkOrder, likeness: Likeness, checkpoint: string | null): Promise<Birth[]> {
    const { sql, registry, references, drives, vault, projectId, rearm } = this.#holdings
    const { count = 1, copies = Array.from({ length: count }, () => PLAIN_COPY) } = order
    if (JSON.stringify(likeness.settings).length * copies.length > LIMITS.forkBytes) {
      const limit = `The settings and variables of one fork's copies may have ${LIMITS.forkBytes} bytes together.`
      throw new ApiError('too_large', `${limit} Make fewer copies at a time.`)
    }
    unwrap(await ledgerOf(this.#holdings).requireFunds())
    const { manifest, hostId, sandboxId: forkedFrom } = likeness
    const [{ certificate: authority }, set] = await Promise.all([vault.authority(projectId), setOf(blobsOf(manifest))])
    const shared = {
      projectId,
      authority,
      volumes: privateCopies(likeness.volumes),
      drives: drives.resolve(likeness.drives.map(({ id, path, readOnly }) => ({ drive: id, path, readOnly }))),
      source: { manifest, hostId, hook: order.hook ?? likeness.hook, checkpoint, forkedFrom },
      beginsInStandby: order.standby,
    }
    const births = copies.map((copy) => ({
      ...shared,
      id: newId('sandbox'),
      settings: settingsOfCopy({ ...likeness.settings, ...(order.timeout && { timeout: order.timeout }) }, copy),
    }))
    registry.requireRoom(copies.map(({ name }) => name))
    registry.countCall()
    for (const { id, settings } of births) {
      requirePinned(references, id, set)
      registry.reserve(id, settings.name)
      registry.confirm(id)
      drives.mount(id, shared.drives)
    }
    sql.exec('INSERT INTO forks_v1 VALUES (?, ?, NULL)', key, births.map(({ id }) => id).join())
    await rearm()
    return births
  }

  async #viewsOf(ids: string[]): Promise<Reply> {
    const { env, projectId } = this.#holdings
    const views = new Map<string, Outcome<Reply>>()
    await fanOut(ids, async (id) => views.set(id, await env.SANDBOXES.getByName(id).get({ projectId, name: null })))
    return listOf(ids.flatMap((id) => views.get(id) ?? []).map(unwrap))
  }

  async #undo(key: string, ids: string[]): Promise<void> {
    const { env, sql, projectId, release } = this.#holdings
    await fanOut(ids, async (id) => {
      await new RemoteSandbox({ env, projectId }, id).delete()
      release(id)
    })
    sql.exec('DELETE FROM forks_v1 WHERE id = ? AND sandboxes = ?', key, ids.join())
  }

  /** Call it from the alarm. */
  async tidy(): Promise<void> {
    const { sql } = this.#holdings
    sql.exec('DELETE FROM forks_v1 WHERE done_at <= ?', Date.now() - REMEMBERED_MS)
    for (const { id } of sql.exec<{ id: string }>('SELECT id FROM forks_v1 WHERE done_at IS NULL').toArray()) {
      const batch = this.#find(id)
      if (batch && !batch.isDone && !this.#underWay.has(id)) await this.#undo(id, batch.ids)
    }
  }

  nextCheckMs(): number | null {
    const [first] = this.#holdings.sql.exec<{ at: number | null }>(
      'SELECT done_at AS at FROM forks_v1 ORDER BY done_at LIMIT 1',
    )
    if (!first) return null
    return first.at === null ? Date.now() + RECHECK_MS : first.at + REMEMBERED_MS
  }
}
