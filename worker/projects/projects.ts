import { eq } from 'drizzle-orm'
import { CreateProject, type NewProject, type PatchProject, type Project } from '../../protocol/accounts.ts'
import { ApiError } from '../../protocol/errors.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import { forgetKeys, OPERATOR } from '../auth/authorize.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { database, readPage, toTime } from '../database/database.ts'
import { projects } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { type KeyDraft, storeKey } from '../keys/keys.ts'

function toProject(row: typeof projects.$inferSelect): Project {
  return { ...row, createdAt: toTime(row.createdAt) }
}

/** Hands the limits to the objects that enforce them. */
async function enforce(env: Env, projectId: string, settings: CreateProject, once?: string): Promise<void> {
  const entry = { type: 'project.changed', actor: OPERATOR, target: projectId, details: settings } as const
  await Promise.all([
    env.PROJECTS.getByName(projectId).setLimits(settings),
    ledgerOf({ env, projectId }).setCap(OPERATOR, settings),
    ledgerOf({ env, projectId: OPERATOR }).audit(entry, once),
  ])
}

export async function storeProject(env: Env, request: CreateProject, firstKey: KeyDraft): Promise<NewProject> {
  const row = { id: firstKey.projectId, ...request, createdAt: firstKey.createdAt }
  await database(env).insert(projects).values(row).onConflictDoNothing()
  await enforce(env, row.id, request, row.id)
  return { ...toProject(row), apiKey: (await storeKey(env, firstKey)).apiKey }
}

export async function getProject(env: Env, id: string): Promise<Project> {
  const row = await database(env).select().from(projects).where(eq(projects.id, id)).get()
  if (!row) throw new ApiError('not_found', 'There is no project with that id.')
  return toProject(row)
}

export async function patchProject(env: Env, id: string, patch: PatchProject): Promise<Project> {
  const { id: _, createdAt, ...current } = await getProject(env, id)
  const kept = Object.entries({ ...current, ...patch }).filter(([, value]) => value !== null)
  const settings = CreateProject.parse(Object.fromEntries(kept))
  await enforce(env, id, settings)
  await database(env).update(projects).set(settings).where(eq(projects.id, id))
  forgetKeys()
  return { id, ...settings, createdAt }
}

export async function listProjects(env: Env, query: PageQuery): Promise<Page<Project>> {
  const page = await readPage(projects, query, ({ after, order, limit }) =>
    database(env)
      .select()
      .from(projects)
      .where(after)
      .orderBy(...order)
      .limit(limit),
  )
  return { ...page, items: page.items.map(toProject) }
}
