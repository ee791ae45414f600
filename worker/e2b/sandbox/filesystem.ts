import { Code, ConnectError } from '@connectrpc/connect'
import type { Hono } from 'hono'
import { z } from 'zod'
import { hasCode } from '../../../protocol/errors.ts'
import { ANY_COUNT, integer, Path } from '../../../protocol/fields.ts'
import { FileStatus } from '../../../protocol/files.ts'
import type { AppEnv } from '../../http/route.ts'
import { entriesAt, entryAt, EntryPath } from './entries.ts'
import { unary } from './rpc.ts'

export const SERVICE = 'filesystem.Filesystem'

const AtPath = z.object({ path: EntryPath })

function unlessMissing(error: unknown): undefined {
  if (!hasCode(error, 'file_not_found')) throw error
}

export function addFilesystemRoutes(app: Hono<AppEnv>): void {
  unary(app, `${SERVICE}/Stat`, AtPath, async ({ path }, rpc) => ({ entry: await entryAt(rpc, path) }))

  unary(
    app,
    `${SERVICE}/ListDir`,
    AtPath.extend({ depth: integer(ANY_COUNT).optional() }),
    async ({ path, depth }, rpc) => ({
      entries: await entriesAt(rpc, path, depth || 1),
    }),
  )

  unary(app, `${SERVICE}/MakeDir`, AtPath, async ({ path }, rpc) => {
    const target = { path, user: rpc.user }
    const found = await rpc.sandbox.ask({ op: 'stat', target, follow: true }, FileStatus).catch(unlessMissing)
    if (found?.type === 'directory') throw new ConnectError(`The folder ${found.path} exists.`, Code.AlreadyExists)
    await rpc.sandbox.ask({ op: 'mkdir', target }, FileStatus)
    return { entry: await entryAt(rpc, path) }
  })

  unary(app, `${SERVICE}/Move`, z.object({ source: Path, destination: Path }), async ({ source, destination }, rpc) => {
    await rpc.sandbox.ask(
      { op: 'move', target: { path: source, user: rpc.user }, to: destination, overwrite: true },
      FileStatus,
    )
    return { entry: await entryAt(rpc, destination) }
  })

  unary(app, `${SERVICE}/Remove`, z.object({ path: Path }), async ({ path }, { sandbox, user }) => {
    await sandbox.ask({ op: 'remove', target: { path, user }, recursive: true }, z.unknown()).catch(unlessMissing)
    return {}
  })
}
