import { z } from 'zod'
import { newId } from '../../protocol/ids.ts'
import { type Mount, Mounts } from '../../protocol/mounts.ts'
import { parseInput } from '../../protocol/parse.ts'
import type { CreateSandbox } from '../../protocol/sandboxes.ts'
import { type Blob, blobsOf } from '../../protocol/snapshots.ts'
import { requirePinned, setOf } from '../archive/archive.ts'
import { ledgerOf } from '../billing/ledger.ts'
import type { Try } from '../calls/calls.ts'
import { faultPoint } from '../fault-point.ts'
import { type Reply, unwrap } from '../http/outcome.ts'
import { checkReferences, requireApart } from '../network/references.ts'
import { Library } from '../recordings/library.ts'
import { type AttachedVolume, type Birth, type Likeness, privateCopies, settle } from '../sandboxes/birth.ts'
import { blobsOfRecipe } from '../templates/templates.ts'
import type { Holdings } from './holdings.ts'
import type { CreateSandboxOperation, ProjectOperation } from './operations.ts'

/** A reservation that is this old without word from its sandbox is looked into. */
export const CONFIRM_WITHIN_MS = 30_000
const REUSE_RETRY_MS = 50
/** Stored caches have this size, so it cannot change unless they are dropped. */
const CACHE_MIB = 65_536

/** A checkpoint's volumes always come along, as copies. Its drives do unless the create has mounts of its own. */
function mountsOf({ mounts }: CreateSandbox, likeness: Likeness | null): Mount[] {
  if (!likeness) return mounts ?? []
  const copies = likeness.volumes.map(({ name: volume, path, readOnly }) => ({ volume, path, readOnly }))
  const given: Mount[] = mounts ?? likeness.drives.map(({ id: drive, path, readOnly }) => ({ drive, path, readOnly }))
  const others = copies.filter((copy) => !given.some(({ volume }) => volume === copy.volume))
  return parseInput(z.object({ mounts: Mounts }), { mounts: [...others, ...given] }).mounts
}

/** Where buildah keeps its layers. */
function cacheVolume(layers: Blob[]): AttachedVolume {
  const disk = { slot: 'volume0', attachment: 'build-cache', sizeMiB: CACHE_MIB, layers } as const
  return { ...disk, name: 'build-cache', volumeId: null, path: '/var/lib/containers', readOnly: false }
}

/** Null if the call is unfinished at its deadline. */
export async function createSandbox(
  holdings: Holdings,
  operation: CreateSandboxOperation,
  context: Try<ProjectOperation>,
): Promise<Reply | null> {
  const { env, projectId, registry, vault, catalog, volumes, drives, references, templates } = holdings
  const { settings: request, reuse, purpose, runId } = operation
  let { sandboxId: id } = operation
  requireApart(request.env, request.secrets)
  await checkReferences(request, vault, new Library(env, projectId))
  const { certificate: authority } = await vault.authority(projectId)
  // An earlier try failed and was cleared away, and the id of a deleted sandbox is never used again.
  if (!context.isFirst && !registry.has(id)) {
    id = newId('sandbox')
    await context.revise({ ...operation, sandboxId: id })
  }

  for (;;) {
    const holderOfName = (): string | undefined =>
      reuse && request.name !== null && !registry.has(id) ? registry.resolve(request.name) : undefined
    const existingId = holderOfName()
    if (existingId !== undefined) {
      const existing = unwrap(
        await env.SANDBOXES.getByName(existingId).getOnceCreated({ projectId, name: request.name }),
      )
      if (existing) return existing
      // It is on its way in or out, so the name will soon be its own or free.
      if (Date.now() > context.deadlineMs) return null
      await scheduler.wait(REUSE_RETRY_MS)
      continue
    }
    if (!registry.has(id)) unwrap(await ledgerOf(holdings).requireFunds())
    const likeness = request.checkpoint === undefined ? null : await catalog.open(request.checkpoint)
    const { template, recipe } = templates.choose((!likeness && request.template) || 'base', {
      isCheck: purpose?.role === 'check',
    })
    const blobs = likeness ? blobsOf(likeness.manifest) : blobsOfRecipe(recipe)
    const set = blobs.length > 0 && (await setOf(blobs))
    if (holderOfName() !== undefined) continue

    // Nothing is changed until all has been checked.
    const [settings, mounts] = [settle(request, likeness ?? template), mountsOf(request, likeness)]
    const attachments = {
      volumes: volumes.plan(id, mounts, privateCopies(likeness?.volumes ?? []), { isEphemeral: settings.ephemeral }),
      drives: drives.resolve(mounts),
    }
    if (!registry.has(id)) {
      registry.requireRoom([settings.name])
      registry.countCall()
    }
    if (set) requirePinned(references, id, set)
    if (registry.has(id)) registry.renew(id)
    else registry.reserve(id, settings.name)
    volumes.attach(id, attachments.volumes)
    drives.mount(id, attachments.drives)
    await holdings.rearm()
    await faultPoint(env, 'create.reserved')

    const source = likeness && { ...likeness, checkpoint: likeness.checkpointId, forkedFrom: null }
    const birth: Birth = {
      id,
      projectId,
      authority,
      settings,
      ...attachments,
      source,
      beginsInStandby: false,
      recipe,
      runId,
      fetchesSource: Boolean(request.source),
      ...(purpose?.cache && { isBuilder: true, volumes: [cacheVolume(purpose.cache)] }),
    }
    const created = unwrap(await env.SANDBOXES.getByName(id).create(birth))
    registry.confirm(id)
    return created
  }
}

/** Frees what a create reserved if the Worker died before the sandbox heard of it. */
export async function checkReservations({ env, registry, release }: Holdings): Promise<void> {
  const overdueMs = Date.now() - CONFIRM_WITHIN_MS
  for (const id of registry.unconfirmed(overdueMs)) {
    if (await env.SANDBOXES.getByName(id).exists()) registry.confirm(id)
    // Asked again, since a retry of the create may have come in meanwhile.
    else if (registry.unconfirmed(overdueMs).includes(id)) release(id)
  }
}
