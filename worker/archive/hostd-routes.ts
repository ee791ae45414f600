// The routes by which hostd moves snapshots to and from R2. They are no part of the public API.
import type { Context } from 'hono'
import { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import { ANY_COUNT, queryInteger } from '../../protocol/fields.ts'
import { BlobRequest, Commit, Eviction, ObjectId } from '../../protocol/host-archive.ts'
import { idPattern } from '../../protocol/ids.ts'
import { parseInput } from '../../protocol/parse.ts'
import { CHUNK_BYTES, chunkCount } from '../../protocol/snapshots.ts'
import { readSigned, verifyHost } from '../hosts/signed.ts'
import { unwrap } from '../http/outcome.ts'
import type { App, AppEnv } from '../http/route.ts'
import { chunkKey } from './archive.ts'

const CHUNK_PATH = '/internal/hosts/chunks/:project/:object/:index'
/** Bytes that do not compress grow a little. */
const MAX_SEALED_BYTES = CHUNK_BYTES + (64 << 10)

const Address = z.object({
  project: z.string().regex(idPattern('project')),
  object: ObjectId,
  index: queryInteger(ANY_COUNT),
})

/** An object's id cannot be guessed, so a host knows it only from a grant. */
async function addressOf(c: Context<AppEnv>): Promise<z.infer<typeof Address>> {
  await verifyHost(c)
  return parseInput(Address, c.req.param())
}

function givenUp(): ApiError {
  return new ApiError('result_expired', 'This upload is no longer expected.')
}

export function addArchiveRoutes(app: App): void {
  app.post('/internal/hosts/commit', async (c) => {
    const { host, payload } = await readSigned(c, Commit)
    return c.json({ grants: unwrap(await c.env.SANDBOXES.getByName(payload.sandboxId).commit(host.id, payload)) })
  })

  app.post('/internal/hosts/blobs', async (c) => {
    const { host, payload } = await readSigned(c, BlobRequest)
    const { projectId } = unwrap(await c.env.SANDBOXES.getByName(payload.sandboxId).rightsOf(host.id, payload.epoch))
    return c.json({ grants: await c.env.PROJECTS.getByName(projectId).lendBlobs(payload) })
  })

  app.post('/internal/hosts/evict', async (c) => {
    const { host, payload } = await readSigned(c, Eviction)
    unwrap(await c.env.SANDBOXES.getByName(payload.sandboxId).evict(host.id, payload))
    return c.json({})
  })

  app.put(CHUNK_PATH, async (c) => {
    const { project, object, index } = await addressOf(c)
    if (!(Number(c.req.header('Content-Length')) <= MAX_SEALED_BYTES))
      throw new ApiError('too_large', `A chunk needs a Content-Length of at most ${MAX_SEALED_BYTES}.`)
    const [owner, key] = [c.env.PROJECTS.getByName(project), chunkKey(project, object, index)]
    if (index >= chunkCount((await owner.expecting(object)) ?? 0)) {
      // Read first, or the sender would see a broken pipe and no reason.
      await c.req.raw.body?.pipeTo(new WritableStream())
      throw givenUp()
    }
    await c.env.BLOBS.put(key, c.req.raw.body)
    if (await owner.isKept(object)) return c.json({})
    // Its sweep may have passed before this write.
    await c.env.BLOBS.delete(key)
    throw givenUp()
  })

  app.get(CHUNK_PATH, async (c) => {
    const { project, object, index } = await addressOf(c)
    const chunk = await c.env.BLOBS.get(chunkKey(project, object, index))
    // An empty body fails the host's check like any other damage.
    return new Response(chunk?.body, { headers: { 'Content-Type': 'application/octet-stream' } })
  })
}
