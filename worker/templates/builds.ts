// A Project object's side of its builds.
import { ApiError } from '../../protocol/errors.ts'
import { distinct } from '../../protocol/snapshots.ts'
import { type BuildTemplate, KINDS, type Template } from '../../protocol/templates.ts'
import { setOf } from '../archive/archive.ts'
import { checkDefinition } from '../builds/definition.ts'
import { type BuildOrder, secretsOfBuilder } from '../builds/order.ts'
import { toTime } from '../database/database.ts'
import { checkReferences } from '../network/references.ts'
import type { Holdings } from '../projects/holdings.ts'
import { Library } from '../recordings/library.ts'
import { sizeOf } from '../sandboxes/birth.ts'
import { blobsOfRecipe, type Ending } from './templates.ts'

const DUE_BATCH = 20

/** May be repeated. What can be known to be wrong now is refused, and the alarm then hands the build to its object. */
export async function orderBuild(holdings: Holdings, id: string, build: BuildTemplate): Promise<Template> {
  const { env, projectId, vault, sealer, templates, contexts } = holdings
  const { name, network, context, timeoutSeconds } = build
  const warnings = checkDefinition(build)
  await checkReferences(
    { network, secrets: secretsOfBuilder(build), source: context },
    vault,
    new Library(env, projectId),
  )
  const deadlineMs = Date.now() + timeoutSeconds * 1000
  const partsOf = (): number => (context?.upload ? contexts.require(context.upload, id) : 0)
  const order: BuildOrder = { format: 1, id, projectId, build, deadlineMs, contextParts: partsOf() }
  if (context?.upload && order.contextParts === 0)
    throw new ApiError('invalid_request', 'context.upload: it has no parts yet. Upload them before the build.')
  const sealed = await sealer.seal(order)
  // Again, since another build may have claimed it meanwhile.
  partsOf()
  const kind = KINDS.find((each) => build[each] !== undefined) ?? 'dockerfile'
  const unbuilt = { error: null, digest: null, storedBytes: 0, finishedAt: null }
  const draft = {
    id,
    name,
    kind,
    state: 'building',
    warnings,
    ...unbuilt,
    ...sizeOf(build),
    createdAt: toTime(Date.now()),
  } as const
  const template = templates.add({ ...draft, tags: [] }, sealed)
  if (context?.upload) contexts.claim(context.upload, id, deadlineMs)
  await holdings.rearm()
  return template
}

export async function finishBuild({ templates, contexts }: Holdings, id: string, ending: Ending): Promise<void> {
  const recipe = templates.recipeOf(id)
  const sets = await Promise.all([
    setOf(recipe ? blobsOfRecipe(recipe) : []),
    setOf(ending.error ? [] : distinct(ending.cache)),
  ])
  templates.finish(id, ending, sets)
  contexts.release(id)
}

/** Call it from the alarm. */
export async function tendBuilds({ env, sealer, templates, contexts }: Holdings): Promise<void> {
  // Side by side, so that a builder whose host is away keeps no other build from beginning.
  const tending = templates.due(DUE_BATCH).map(async ({ id, sealed }) => {
    const build = env.BUILDS.getByName(id)
    if (sealed) {
      await build.begin(await sealer.open<BuildOrder>(new Uint8Array(sealed)))
      templates.noteBegun(id)
    } else {
      await build.erase()
      contexts.release(id)
      templates.noteErased(id)
    }
  })
  await Promise.allSettled(tending)
  await Promise.all(tending)
  await contexts.sweep(env)
}
