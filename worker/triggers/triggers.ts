import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { mergePatch } from '../../protocol/json.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput } from '../../protocol/parse.ts'
import type { CreateRun } from '../../protocol/runs.ts'
import { Serial } from '../../protocol/serial.ts'
import { shownSource } from '../../protocol/source.ts'
import { CreateTrigger, isUnbound, type Trigger } from '../../protocol/triggers.ts'
import { toTime, toTimeOrNull } from '../database/database.ts'
import { countRows, readObjectPage } from '../database/object-pages.ts'
import type { Env } from '../env.ts'
import { admitRun } from '../runs/admission.ts'
import type { Shelf } from '../trace/shelf.ts'
import { hookOf, noTrigger } from './address.ts'
import { nextTimeMs } from './schedule.ts'

/** `json` is the id, for pages. The settings are sealed, on the shelf. */
const TABLE = `CREATE TABLE IF NOT EXISTS triggers_v1 (
  id TEXT PRIMARY KEY, name TEXT UNIQUE, createdAt INTEGER, json TEXT, dueMs INTEGER, lastRunId TEXT)`
/** Each is read whole to be shown. */
const MAX_PAGE = 100

export type TriggerRow = { id: string; createdAt: number; dueMs: number | null; lastRunId: string | null }

function shownRun({ sandbox, env, files, input: _, webhook, guardrails, ...rest }: CreateRun): Trigger['run'] {
  const { source } = sandbox
  const shown = source && shownSource(source)
  const git = isUnbound(source?.git?.url) ? { ...shown?.git, url: undefined } : shown?.git
  return {
    ...rest,
    sandbox: { ...sandbox, env: Object.keys(sandbox.env), source: shown && { ...shown, git } },
    env: Object.keys(env),
    files: Object.keys(files),
    guardrails: { ...guardrails, validator: guardrails.validator && { ...guardrails.validator, stdin: undefined } },
    // Its path is often a secret too.
    webhook: webhook && { origin: new URL(webhook.url).origin },
  }
}

/** A project's triggers. */
export class Triggers {
  readonly #env: Env
  readonly #sql: SqlStorage
  readonly #shelf: Shelf
  readonly #projectId: () => string
  readonly #changes = new Serial()

  constructor(env: Env, sql: SqlStorage, shelf: Shelf, projectId: () => string) {
    this.#env = env
    this.#sql = sql
    this.#shelf = shelf
    this.#projectId = projectId
    sql.exec(TABLE)
  }

  #find(reference: string): TriggerRow | undefined {
    return this.#sql
      .exec<TriggerRow>('SELECT * FROM triggers_v1 WHERE id = ? OR name = ?', reference, reference)
      .toArray()[0]
  }

  /** Takes an id or a name. */
  resolve(reference: string): string {
    const row = this.#find(reference)
    if (!row) throw noTrigger()
    return row.id
  }

  async settings(id: string): Promise<CreateTrigger> {
    const stored = await this.#shelf.recall<{ format: 1; trigger: CreateTrigger }>(`trigger/${this.resolve(id)}`)
    if (!stored) throw noTrigger()
    return stored.trigger
  }

  /** May be repeated. */
  create(id: string, trigger: CreateTrigger): Promise<void> {
    return this.#changes.add(async () => {
      if (this.#find(id)) return
      if (countRows(this.#sql, 'triggers_v1') >= LIMITS.triggersPerProject)
        throw new ApiError(
          'quota_exceeded',
          `The project has ${LIMITS.triggersPerProject} triggers, which is its limit.`,
        )
      await admitRun(this.#env, this.#projectId(), trigger.run)
      await this.#store(id, trigger)
    })
  }

  patch(id: string, patch: Record<string, unknown>): Promise<void> {
    return this.#changes.add(async () => {
      const trigger = parseInput(CreateTrigger, mergePatch(await this.settings(id), patch))
      // Only then, so that one whose template has gone can still be disabled.
      if ('run' in patch) await admitRun(this.#env, this.#projectId(), trigger.run)
      await this.#store(id, trigger)
    })
  }

  async #store(id: string, trigger: CreateTrigger): Promise<void> {
    const { name, schedule, enabled } = trigger
    const nextMs = schedule ? nextTimeMs(schedule, Date.now()) : null
    if (schedule && nextMs === null) throw new ApiError('invalid_request', 'schedule.cron: no day fits it.')
    if (name !== null && (this.#find(name)?.id ?? id) !== id)
      throw new ApiError('name_taken', `This project has a trigger "${name}" already.`)
    await this.#shelf.keep(`trigger/${id}`, { format: 1, trigger })
    const upsert = `INSERT INTO triggers_v1 VALUES (?, ?, ?, ?, ?, NULL)
      ON CONFLICT (id) DO UPDATE SET name = excluded.name, dueMs = excluded.dueMs`
    this.#sql.exec(upsert, id, name, Date.now(), JSON.stringify(id), enabled ? nextMs : null)
  }

  delete(id: string): Promise<void> {
    return this.#changes.add(() => {
      this.#sql.exec('DELETE FROM triggers_v1 WHERE id = ?', id)
      return this.#shelf.drop(`trigger/${id}`)
    })
  }

  /** `origin` is that of the API, as the caller reached it. */
  async view(id: string, origin: string): Promise<Trigger> {
    const {
      name,
      enabled,
      verify = null,
      schedule = null,
      filter = null,
      bind = null,
      cancelOlder,
      closeOn = null,
      run,
    } = await this.settings(id)
    const url = verify && `${origin}/v1/hooks/${await hookOf(this.#env, this.#projectId(), id)}`
    const { createdAt = 0, dueMs = null } = this.#find(id) ?? {}
    const times = { nextRunAt: toTimeOrNull(dueMs), createdAt: toTime(createdAt) }
    return {
      id,
      name,
      url,
      enabled,
      verify,
      schedule,
      filter,
      bind,
      cancelOlder,
      closeOn,
      run: shownRun(run),
      ...times,
    }
  }

  async list({ cursor, limit }: PageQuery, origin: string): Promise<Page<Trigger>> {
    const page = readObjectPage<string>(
      this.#sql,
      { table: 'triggers_v1' },
      { cursor, limit: Math.min(limit, MAX_PAGE) },
    )
    const items: Trigger[] = []
    for (const id of page.items) if (this.#find(id)) items.push(await this.view(id, origin))
    return { ...page, items }
  }

  nextDueMs(): number | null {
    return this.#sql.exec<{ next: number | null }>('SELECT min(dueMs) AS next FROM triggers_v1').one().next
  }

  due(limit: number): TriggerRow[] {
    return this.#sql.exec<TriggerRow>('SELECT * FROM triggers_v1 WHERE dueMs <= ? LIMIT ?', Date.now(), limit).toArray()
  }

  /** Its next time stays if a patch has set it meanwhile. */
  noteFired({ id, dueMs }: TriggerRow, nextMs: number | null, runId: string | null): void {
    const update =
      'UPDATE triggers_v1 SET dueMs = iif(dueMs = ?, ?, dueMs), lastRunId = coalesce(?, lastRunId) WHERE id = ?'
    this.#sql.exec(update, dueMs, nextMs, runId, id)
  }
}
