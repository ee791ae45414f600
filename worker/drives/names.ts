import type { Drive } from '../../protocol/drives.ts'
import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Mount } from '../../protocol/mounts.ts'
import { countRows } from '../database/object-pages.ts'
import type { Env } from '../env.ts'
import { NamedTable } from '../projects/named-table.ts'
import type { AttachedDrive } from '../sandboxes/birth.ts'

/** A project's drives, and which sandboxes mount them. Their files are in objects of their own. */
export class DriveNames extends NamedTable<Drive> {
  readonly #sql: SqlStorage

  constructor(sql: SqlStorage) {
    super(sql, { noun: 'drive', missing: 'drive_not_found', limit: LIMITS.drivesPerProject })
    this.#sql = sql
    sql.exec(`
      CREATE TABLE IF NOT EXISTS drive_mounts_v1 (sandbox TEXT, drive TEXT, PRIMARY KEY (sandbox, drive)) WITHOUT ROWID;
      CREATE INDEX IF NOT EXISTS mounts_by_drive ON drive_mounts_v1 (drive);
      CREATE TABLE IF NOT EXISTS deleted_drives_v1 (id TEXT PRIMARY KEY) WITHOUT ROWID;`)
  }

  /** Its object comes first, so that a drive which has a name can always be used. */
  async create({ env, projectId }: { env: Env; projectId: string }, drive: Drive): Promise<Drive> {
    const object = env.DRIVES.getByName(drive.id)
    await object.create(drive.id, { projectId, name: drive.name })
    try {
      return this.add(drive)
    } catch (error) {
      await object.erase()
      throw error
    }
  }

  countMounts(id: string): number {
    return countRows(this.#sql, 'drive_mounts_v1 WHERE drive = ?', id)
  }

  resolve(mounts: Mount[]): AttachedDrive[] {
    const drives = mounts.flatMap(({ drive: reference, path, readOnly }) => {
      const { id, name } = reference === undefined ? { id: null, name: '' } : this.get(reference)
      return id === null ? [] : { id, name, path, readOnly }
    })
    if (new Set(drives.map(({ id }) => id)).size === drives.length) return drives
    throw new ApiError('invalid_request', 'mounts: a drive can be mounted only once in a sandbox.')
  }

  mount(sandboxId: string, drives: AttachedDrive[]): void {
    for (const { id } of drives) this.#sql.exec('INSERT OR IGNORE INTO drive_mounts_v1 VALUES (?, ?)', sandboxId, id)
  }

  keepOnly(sandboxId: string, drives: AttachedDrive[]): void {
    this.#sql.exec('DELETE FROM drive_mounts_v1 WHERE sandbox = ?', sandboxId)
    this.mount(sandboxId, drives)
  }

  /** Its name is free at once. `eraseDeleted` removes its files. */
  retire(reference: string): void {
    const { id, name } = this.get(reference)
    const count = this.countMounts(id)
    if (count > 0) {
      const advice = 'Delete them, or stop them and change their mounts.'
      throw new ApiError(
        'in_use',
        `The drive "${name}" is mounted in ${count} ${count === 1 ? 'sandbox' : 'sandboxes'}. ${advice}`,
      )
    }
    this.delete(id)
    this.#sql.exec('INSERT INTO deleted_drives_v1 VALUES (?)', id)
  }

  get hasDeleted(): boolean {
    return countRows(this.#sql, 'deleted_drives_v1') > 0
  }

  async eraseDeleted(env: Env): Promise<void> {
    for (const { id } of this.#sql.exec<{ id: string }>('SELECT id FROM deleted_drives_v1').toArray()) {
      await env.DRIVES.getByName(id).erase()
      this.#sql.exec('DELETE FROM deleted_drives_v1 WHERE id = ?', id)
    }
  }
}
