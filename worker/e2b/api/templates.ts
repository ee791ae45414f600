// To E2B a snapshot is a kind of template. Here it is a checkpoint that does not expire.
import type { Hono } from 'hono'
import { z } from 'zod'
import { isBuiltIn } from '../../../protocol/built-ins.ts'
import { Checkpoint } from '../../../protocol/checkpoints.ts'
import { ApiError, hasCode } from '../../../protocol/errors.ts'
import { newId } from '../../../protocol/ids.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import type { Template } from '../../../protocol/templates.ts'
import { unwrap } from '../../http/outcome.ts'
import { type AppEnv, noContent } from '../../http/route.ts'
import { projectOf } from '../../projects/operations.ts'
import type { Remoteness } from '../../sandboxes/remote.ts'
import { admit, bodyOf, pageResponse, queryOf, sandboxOf } from './call.ts'
import { hyphenated, NewSnapshot, Paging } from './requests.ts'
import { ENVD_VERSION } from './views.ts'

const SnapshotsQuery = Paging.extend({
  sandboxID: z.string().max(100).optional(),
  name: z.string().max(300).optional(),
})
const RENAME_ATTEMPTS = 10
const BUILD_STATUSES = { building: 'building', ready: 'ready', failed: 'error' }

/** Without a team's namespace, and without E2B's name for the tag `latest`. */
export function ourName(reference: string): string {
  const name = hyphenated(reference.replace(/^[^/]*\//, '').replace(/:(default|latest)$/, ''))
  return name === 'code-interpreter-v1' ? 'code-interpreter' : name
}

async function snapshotNamed(from: Remoteness, name: string): Promise<Checkpoint | null> {
  const found = await projectOf(from).checkpoint(name)
  return found.ok || !['checkpoint_not_found', 'checkpoint_expired'].includes(found.code) ? unwrap(found) : null
}

/** A template comes before a snapshot of the same name. */
async function find(from: Remoteness, reference: string): Promise<{ template: string } | { checkpoint: string }> {
  const template = ourName(reference)
  if (isBuiltIn(template)) return { template }
  const found = await projectOf(from).template(template)
  const snapshot = !found.ok && (await snapshotNamed(from, template))
  if (snapshot) return { checkpoint: snapshot.id }
  unwrap(found)
  return { template }
}

/** What a create starts from. A snapshot brings its sandbox's variables along. */
export async function originOf(
  from: Remoteness,
  reference: string,
): Promise<{ template?: string; checkpoint?: string; env?: Record<string, string> }> {
  const origin = await find(from, reference)
  if ('template' in origin) return origin
  return { ...origin, env: unwrap(await projectOf(from).openCheckpoint(origin.checkpoint)).settings.env }
}

async function requireNoTemplate(from: Remoteness, name: string): Promise<void> {
  if (isBuiltIn(name) || (await projectOf(from).template(name)).ok)
    throw new ApiError('name_taken', `A create would take "${name}" for the template. Give the snapshot another name.`)
}

/** As with E2B, a name that is in use passes to the new snapshot. The old one stays, under its id. */
async function rename(from: Remoteness, id: string, name: string): Promise<void> {
  for (let attempt = 1; ; attempt++) {
    const holder = await snapshotNamed(from, name)
    if (holder) unwrap(await projectOf(from).updateCheckpoint(holder.id, { name: null }))
    try {
      return void unwrap(await projectOf(from).updateCheckpoint(id, { name }))
    } catch (error) {
      if (!hasCode(error, 'name_taken') || attempt === RENAME_ATTEMPTS) throw error
    }
  }
}

function viewOfSnapshot({ id, name }: Checkpoint): object {
  return { snapshotID: id, names: name === null ? [] : [name] }
}

function viewOfTemplate({
  id,
  name,
  version,
  state,
  vcpus,
  memoryMiB,
  diskMiB,
  createdAt,
  finishedAt,
}: Template): object {
  return {
    templateID: name,
    buildID: id,
    aliases: [name],
    names: [name],
    public: false,
    cpuCount: vcpus,
    memoryMB: memoryMiB,
    diskSizeMB: diskMiB,
    buildCount: version,
    buildStatus: BUILD_STATUSES[state],
    envdVersion: ENVD_VERSION,
    createdAt,
    updatedAt: finishedAt ?? createdAt,
    createdBy: null,
    lastSpawnedAt: null,
  }
}

export function addTemplateRoutes(app: Hono<AppEnv>): void {
  app.post('/sandboxes/:id/snapshots', async (c) => {
    const { from, sandbox } = await sandboxOf(c, 'developer')
    const { name, memory } = await bodyOf(c, NewSnapshot)
    if (name) await requireNoTemplate(from, ourName(name))
    const draft = { id: newId('checkpoint'), name: null, expiresAt: null, diskOnly: memory === false }
    const made = await sandbox.call({ kind: 'checkpoint', ...draft }, Checkpoint)
    if (name) await rename(from, made.id, hyphenated(name))
    return c.json(viewOfSnapshot({ ...made, name: name ?? null }), 201)
  })

  app.get('/snapshots', async (c) => {
    const from = await admit(c, 'viewer')
    const { sandboxID: sandbox, name, limit, nextToken: cursor } = queryOf(c, SnapshotsQuery)
    if (name === undefined) {
      const { items, nextCursor } = await projectOf(from).checkpoints({ sandbox, limit, cursor })
      return pageResponse(items.map(viewOfSnapshot), nextCursor)
    }
    const found = await snapshotNamed(from, ourName(name))
    return c.json(found && (sandbox ?? found.sandboxId) === found.sandboxId ? [viewOfSnapshot(found)] : [])
  })

  app.get('/templates', async (c) => {
    const project = projectOf(await admit(c, 'viewer'))
    const templates: Template[] = []
    for (let cursor: string | null | undefined; cursor !== null;) {
      const page = unwrap(await project.templates({ limit: LIMITS.pageSize, cursor }))
      templates.push(...page.items)
      cursor = page.nextCursor
    }
    return c.json(templates.map(viewOfTemplate))
  })

  app.get('/templates/aliases/:reference', async (c) => {
    const origin = await find(await admit(c, 'viewer'), c.req.param('reference'))
    return c.json({ templateID: 'template' in origin ? origin.template : origin.checkpoint, public: false })
  })

  // A client deletes tags at /templates/tags, which must not take a template of that name away.
  app.delete('/templates/:reference{(?!tags$)[^/]+}', async (c) => {
    const from = await admit(c, 'developer')
    const reference = c.req.param('reference')
    const origin = await find(from, reference)
    if ('template' in origin && (reference.includes(':') || (await snapshotNamed(from, origin.template)))) {
      const advice = 'Name a snapshot by its id, or use `catnap template delete`.'
      throw new ApiError('invalid_request', `"${reference}" could mean more than one thing to delete. ${advice}`)
    }
    const project = projectOf(from)
    unwrap(
      await ('template' in origin
        ? project.deleteTemplate(origin.template)
        : project.deleteCheckpoint(origin.checkpoint)),
    )
    return noContent()
  })
}
