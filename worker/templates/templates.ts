import { BUILT_INS, type BuiltIn, isBuiltIn } from '../../protocol/built-ins.ts'
import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import type { Recipe } from '../../protocol/host-api.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { DEFAULT_SIZE } from '../../protocol/sandboxes.ts'
import { type Blob, distinct, totalBytes } from '../../protocol/snapshots.ts'
import type { BuildError, Template } from '../../protocol/templates.ts'
import type { BlobSet, References } from '../archive/references.ts'
import type { Stock } from '../billing/stock.ts'
import { toTime } from '../database/database.ts'
import { countRows, readObjectPage } from '../database/object-pages.ts'

export type BuiltRecipe = Extract<Recipe, { kind: 'built' }>

/** A version as sandboxes are made from it. */
export interface Chosen {
  template: Template
  recipe: Recipe
}

/** Null `warnings` leaves those that the request got. */
export type Ending = { warnings: string[] | null } & (
  { error: BuildError } | { error: null; digest: string; tags: string[]; cache: Blob[] }
)

interface Row extends Record<string, SqlStorageValue> {
  json: string
  recipe: string | null
}

/** A deleted version keeps its row until its build's object has been erased. */
const LIVE = "due IS NOT 'erase'"

export function blobsOfRecipe(recipe: Recipe): Blob[] {
  return recipe.kind === 'built' ? distinct([recipe.image, ...recipe.disk]) : []
}

function cacheHolder(name: string): string {
  return `cache ${name}`
}

export function builtIn(name: BuiltIn): Chosen {
  const epoch = toTime(0)
  const none = { version: null, tags: [], error: null, warnings: [], digest: null, storedBytes: 0 }
  const template: Template = {
    id: name,
    name,
    kind: 'builtIn',
    state: 'ready',
    ...none,
    ...DEFAULT_SIZE,
    createdAt: epoch,
    finishedAt: epoch,
  }
  return { template, recipe: { kind: 'builtIn', name } }
}

/** A project's templates: their versions, tags and layer caches. Every method is synchronous, and so atomic. */
export class Templates {
  readonly #sql: SqlStorage
  readonly #references: References
  readonly #stock: Stock

  constructor(sql: SqlStorage, references: References, stock: Stock) {
    this.#sql = sql
    this.#references = references
    this.#stock = stock
    sql.exec(`
      CREATE TABLE IF NOT EXISTS templates_v1 (name TEXT PRIMARY KEY, last_version INTEGER NOT NULL, cache TEXT);
      CREATE TABLE IF NOT EXISTS versions_v1 (
        id TEXT PRIMARY KEY, name TEXT, number INTEGER, createdAt INTEGER, state TEXT, json TEXT, recipe TEXT, due TEXT, sealed BLOB);
      CREATE INDEX IF NOT EXISTS versions_by_name ON versions_v1 (name, number);
      CREATE INDEX IF NOT EXISTS versions_due ON versions_v1 (due) WHERE due IS NOT NULL;
      CREATE TABLE IF NOT EXISTS tags_v1 (name TEXT, tag TEXT, number INTEGER, PRIMARY KEY (name, tag)) WITHOUT ROWID;`)
  }

  #newest(where: string, ...values: SqlStorageValue[]): Row | undefined {
    const query = `SELECT json, recipe FROM versions_v1 WHERE ${where} AND ${LIVE} ORDER BY number DESC LIMIT 1`
    return this.#sql.exec<Row>(query, ...values).toArray()[0]
  }

  readonly #withTags = (template: Template): Template => {
    const query = 'SELECT tag FROM tags_v1 WHERE name = ? AND number = ? ORDER BY tag'
    return {
      ...template,
      tags: Array.from(this.#sql.exec<{ tag: string }>(query, template.name, template.version), ({ tag }) => tag),
    }
  }

  /** A bare name is its newest version, whatever its state. */
  #find(reference: string): Row | undefined {
    const [name = '', which] = reference.split(/:(.*)/)
    if (which === undefined) return this.#newest('(id = ?1 OR name = ?1)', name)
    if (/^\d+$/.test(which)) return this.#newest('name = ? AND number = ?', name, Number(which))
    return this.#newest('name = ?1 AND number = (SELECT number FROM tags_v1 WHERE name = ?1 AND tag = ?2)', name, which)
  }

  #require(reference: string): Row {
    const row = this.#find(reference)
    if (row) return row
    const advice = `The built-in ones are ${BUILT_INS.join(', ')}.`
    throw new ApiError('template_not_found', `This project has no template "${reference.slice(0, 200)}". ${advice}`)
  }

  get(reference: string): Template {
    return isBuiltIn(reference)
      ? builtIn(reference).template
      : this.#withTags(JSON.parse(this.#require(reference).json))
  }

  #own(reference: string): Template {
    if (isBuiltIn(reference))
      throw new ApiError('invalid_request', `The template "${reference}" is built in, and cannot be changed.`)
    return this.get(reference)
  }

  /** For a sandbox, to which a bare name is its tag `latest`. Only its own build's check may use a version that is not ready. */
  choose(reference: string, { isCheck }: { isCheck: boolean }): Chosen {
    const bare = reference.replace(/:latest$/, '')
    if (isBuiltIn(bare)) return builtIn(bare)
    const tagged = this.#find(`${bare}:latest`)
    const { json, recipe } = tagged ?? this.#require(bare)
    const template: Template = JSON.parse(json)
    const { name, version, state, error } = template
    if (recipe === null || (state !== 'ready' && !isCheck)) {
      const why = error ? `failed to build: ${error.message}` : 'is still being built.'
      throw new ApiError('wrong_state', `The template ${name}:${version} ${why}`)
    }
    if (!tagged && bare === name)
      throw new ApiError(
        'template_not_found',
        `The template "${name}" has no tag "latest". Name a tag or a version, such as ${name}:${version}.`,
      )
    return { template, recipe: JSON.parse(recipe) }
  }

  /** Without a name, the newest version of each. */
  list(query: PageQuery, name?: string): Page<Template> {
    const isNewest = `number = (SELECT max(number) FROM versions_v1 AS each WHERE each.name = versions_v1.name AND ${LIVE})`
    const values = name === undefined ? [] : [this.#own(name).name]
    const where = `${LIVE} AND ${name === undefined ? isNewest : 'name = ?'}`
    const page = readObjectPage<Template>(this.#sql, { table: 'versions_v1', where, values }, query)
    return { ...page, items: page.items.map(this.#withTags) }
  }

  /** May be repeated. `sealed` is the request, which waits here until the build's object has it. */
  add(draft: Omit<Template, 'version'>, sealed: Uint8Array): Template {
    const { id, name } = draft
    if (this.#find(id)) return this.get(id)
    if (countRows(this.#sql, `versions_v1 WHERE state = 'building' AND ${LIVE}`) >= LIMITS.buildsAtOnce)
      throw new ApiError(
        'quota_exceeded',
        `A project may have ${LIMITS.buildsAtOnce} builds under way. Wait for one to end.`,
      )
    if (countRows(this.#sql, 'versions_v1') >= LIMITS.templateVersionsPerProject)
      throw new ApiError(
        'quota_exceeded',
        `A project may have ${LIMITS.templateVersionsPerProject} versions of templates. Delete some.`,
      )
    const count = `INSERT INTO templates_v1 VALUES (?, 1, NULL)
      ON CONFLICT DO UPDATE SET last_version = last_version + 1 RETURNING last_version AS version`
    const template = { ...draft, ...this.#sql.exec<{ version: number }>(count, name).one() }
    const values = [id, name, template.version, Date.parse(draft.createdAt), JSON.stringify(template), sealed]
    this.#sql.exec("INSERT INTO versions_v1 VALUES (?, ?, ?, ?, 'building', ?, NULL, 'begin', ?)", ...values)
    return template
  }

  cacheOf(name: string): Blob[] {
    const [row] = this.#sql.exec<{ cache: string | null }>('SELECT cache FROM templates_v1 WHERE name = ?', name)
    return JSON.parse(row?.cache ?? '[]')
  }

  /** Of an earlier version that came to the same image. */
  imageWith(name: string, digest: string): Blob | null {
    const recipe = this.#newest("name = ? AND json ->> '$.digest' = ?", name, digest)?.recipe
    return recipe ? JSON.parse(recipe).image : null
  }

  /** Keeps blobs for a build that is under way. False if one is no longer in R2. */
  hold(id: string, set: BlobSet): boolean {
    return this.get(id).state !== 'building' || this.#references.pin(id, set)
  }

  propose(recipe: BuiltRecipe): void {
    this.#sql.exec(
      "UPDATE versions_v1 SET recipe = ? WHERE id = ? AND state = 'building'",
      JSON.stringify(recipe),
      recipe.id,
    )
  }

  recipeOf(id: string): BuiltRecipe | null {
    return JSON.parse(this.#require(id).recipe ?? 'null')
  }

  /** May be repeated. The sets are those of its recipe's blobs and of its cache's. */
  finish(id: string, ending: Ending, [kept, cached]: [BlobSet, BlobSet]): void {
    const old = this.get(id)
    if (old.state !== 'building') return
    const [warnings, error] = [ending.warnings ?? old.warnings, ending.error]
    const made = ending.error ? null : { digest: ending.digest, storedBytes: totalBytes(kept.blobs) }
    const template: Template = {
      ...old,
      ...made,
      state: made ? 'ready' : 'failed',
      warnings,
      error,
      finishedAt: toTime(Date.now()),
    }
    if (!ending.error) {
      this.#references.pin(id, kept)
      this.#stock.note('template', { id, name: `${old.name}:${old.version}` }, kept.blobs)
      // A build that has been overtaken leaves the tags where the later one put them.
      const move =
        'INSERT INTO tags_v1 VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET number = max(number, excluded.number)'
      for (const tag of ending.tags) this.#sql.exec(move, old.name, tag, old.version)
      this.#keepCache(old.name, ending.cache, cached)
    }
    this.#references.unpin(id, made && kept.key, Date.now())
    const update =
      "UPDATE versions_v1 SET state = ?1, json = ?2, recipe = iif(?1 = 'ready', recipe, NULL) WHERE id = ?3"
    this.#sql.exec(update, template.state, JSON.stringify(template), id)
  }

  #keepCache(name: string, layers: Blob[], set: BlobSet): void {
    const isKept = totalBytes(set.blobs) <= LIMITS.buildCacheBytes && this.#references.pin(cacheHolder(name), set)
    this.#references.unpin(cacheHolder(name), isKept ? set.key : null, Date.now())
    this.#sql.exec('UPDATE templates_v1 SET cache = ? WHERE name = ?', JSON.stringify(isKept ? layers : []), name)
  }

  /** Null removes the tag. */
  tag(reference: string, tag: string, version: number | null): Template {
    const { name } = this.#own(reference)
    const template = this.get(`${name}:${version ?? tag}`)
    if (template.state !== 'ready')
      throw new ApiError('wrong_state', `Only a version that is ready can be tagged, and ${name}:${version} is not.`)
    if (
      version !== null &&
      countRows(this.#sql, 'tags_v1 WHERE name = ? AND tag != ?', name, tag) >= LIMITS.tagsPerTemplate
    )
      throw new ApiError('invalid_request', `A template may have ${LIMITS.tagsPerTemplate} tags. Remove one.`)
    this.#sql.exec('DELETE FROM tags_v1 WHERE name = ? AND tag = ?', name, tag)
    if (version !== null) this.#sql.exec('INSERT INTO tags_v1 VALUES (?, ?, ?)', name, tag, version)
    return this.get(template.id)
  }

  /** A bare name deletes all its versions. Sandboxes hold what they need of one themselves. */
  delete(reference: string): void {
    const { name, version } = this.#own(reference)
    const which = [name, reference === name ? null : version]
    const doom = `UPDATE versions_v1 SET due = 'erase', sealed = NULL WHERE name = ? AND coalesce(number = ?, 1) RETURNING id`
    for (const { id } of this.#sql.exec<{ id: string }>(doom, ...which).toArray()) {
      this.#references.release(id, Date.now())
      this.#stock.note('template', { id, name: null }, null)
    }
    this.#sql.exec('DELETE FROM tags_v1 WHERE name = ? AND coalesce(number = ?, 1)', ...which)
    if (this.#find(name)) return
    this.#references.release(cacheHolder(name), Date.now())
    this.#sql.exec('DELETE FROM templates_v1 WHERE name = ?', name)
  }

  /** The builds whose objects have yet to be given their request, or, without one, to be erased. */
  due(limit: number): { id: string; sealed: ArrayBuffer | null }[] {
    const query = 'SELECT id, sealed FROM versions_v1 WHERE due IS NOT NULL ORDER BY due LIMIT ?'
    return this.#sql.exec<{ id: string; sealed: ArrayBuffer | null }>(query, limit).toArray()
  }

  noteBegun(id: string): void {
    this.#sql.exec("UPDATE versions_v1 SET due = NULL, sealed = NULL WHERE id = ? AND due = 'begin'", id)
  }

  noteErased(id: string): void {
    this.#sql.exec('DELETE FROM versions_v1 WHERE id = ?', id)
  }
}
