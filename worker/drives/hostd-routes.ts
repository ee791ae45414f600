// The route by which a host passes on its guests' requests to drives. It is no part of the public API.
import { z } from 'zod'
import { ChunkId, DRIVE_CHUNK_BYTES, DriveChange, DriveHead, DriveRead } from '../../protocol/drives.ts'
import { ANY_COUNT, queryInteger } from '../../protocol/fields.ts'
import { SandboxId } from '../../protocol/host-api.ts'
import { parseInput, parseJson, readLimited } from '../../protocol/parse.ts'
import { verifyHost } from '../hosts/signed.ts'
import { unwrap } from '../http/outcome.ts'
import type { App } from '../http/route.ts'
import { getChunk, putChunk } from './chunks.ts'

const Address = z.object({
  ...DriveHead.omit({ life: true }).shape,
  sandbox: SandboxId,
  epoch: queryInteger(ANY_COUNT),
})

export function addGuestDriveRoutes(app: App): void {
  app.put('/internal/hosts/drives/:sandbox/:epoch/:drive/:op/:id', async (c) => {
    const { host } = await verifyHost(c)
    const { sandbox, epoch, drive: driveId, op, id } = parseInput(Address, c.req.param())
    const body = await readLimited(c.req.raw.body, DRIVE_CHUNK_BYTES)
    const { readOnly } = unwrap(await c.env.SANDBOXES.getByName(sandbox).driveRights(host.id, epoch, driveId))
    const drive = c.env.DRIVES.getByName(driveId)
    if (op === 'read') return Response.json(await drive.read(parseInput(DriveRead, parseJson(body))))
    if (op === 'getChunk') {
      const headers = { 'Content-Type': 'application/octet-stream' }
      return new Response(await getChunk(c.env, driveId, parseInput(ChunkId, id)), { headers })
    }
    if (readOnly) return Response.json({ errno: 'EROFS' })
    if (op === 'putChunk') return Response.json(await putChunk(c.env, driveId, body))
    return Response.json(await drive.change(`${sandbox} ${id}`, parseInput(DriveChange, parseJson(body))))
  })
}
