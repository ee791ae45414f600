// A folder's changes: as a stream, and for the synchronous Python client by polling.
import { Code, ConnectError } from '@connectrpc/connect'
import type { Hono } from 'hono'
import { z } from 'zod'
import { hasCode } from '../../../protocol/errors.ts'
import { type Change, Polled } from '../../../protocol/guest-results.ts'
import { randomText } from '../../../protocol/ids.ts'
import type { AppEnv } from '../../http/route.ts'
import { followChanges } from '../../relay/feeds.ts'
import { entryAt, EntryPath } from './entries.ts'
import { SERVICE } from './filesystem.ts'
import { type Rpc, serverStream, unary } from './rpc.ts'

/** Ends the id of a watcher whose events come with their entries. */
const WITH_ENTRIES = '-entries'

const Watch = z.object({
  path: EntryPath,
  recursive: z.boolean().default(false),
  includeEntry: z.boolean().default(false),
})
const Watcher = z.object({ watcherId: z.string().max(100) })

/** A file that is written through the API appears with all its content at once, so a new file counts as written too. */
function typesOf({ change, isDirectory, detail }: Change): string[] {
  if (change === 'created') return isDirectory ? ['CREATE'] : ['CREATE', 'WRITE']
  if (change === 'removed') return [detail === 'moved' ? 'RENAME' : 'REMOVE']
  return [detail === 'attributes' ? 'CHMOD' : 'WRITE']
}

function overflow(): ConnectError {
  return new ConnectError('Some changes were not seen. List the folder, and watch it again.', Code.DataLoss)
}

/** `folder` is given if the events are to have entries. */
async function eventsOf(rpc: Rpc, change: Change, folder: string | null): Promise<object[]> {
  if (change.change === 'overflow') throw overflow()
  const entry =
    folder === null || change.change === 'removed'
      ? undefined
      : await entryAt(rpc, `${folder}/${change.path}`).catch((error: unknown) =>
          hasCode(error, 'file_not_found', 'file_conflict', 'permission_denied') ? undefined : Promise.reject(error),
        )
  return typesOf(change).map((type) => ({ name: change.path || '.', type: `EVENT_TYPE_${type}`, entry }))
}

export function addWatchRoutes(app: Hono<AppEnv>): void {
  serverStream(app, `${SERVICE}/WatchDir`, Watch, async function* ({ path, recursive, includeEntry }, rpc) {
    let hasBegun = false
    for await (const line of followChanges(rpc.sandbox, { target: { path, user: rpc.user }, recursive }, rpc.signal)) {
      if (line.type === 'overflow') throw overflow()
      if (line.type !== 'file') yield hasBegun ? { keepalive: {} } : { start: {} }
      else for (const filesystem of await eventsOf(rpc, line, includeEntry ? path : null)) yield { filesystem }
      hasBegun = true
    }
  })

  unary(app, `${SERVICE}/CreateWatcher`, Watch, async ({ path, recursive, includeEntry }, { sandbox, user }) => {
    const id = randomText(20) + (includeEntry ? WITH_ENTRIES : '')
    await sandbox.ask({ op: 'openPoller', id, target: { path, user }, recursive, detailed: true }, z.unknown())
    return { watcherId: id }
  })

  unary(app, `${SERVICE}/GetWatcherEvents`, Watcher, async ({ watcherId: id }, rpc) => {
    const { path, items } = await rpc.sandbox.ask({ op: 'poll', id, poll: randomText(20) }, Polled)
    const events: object[] = []
    for (const change of items) events.push(...(await eventsOf(rpc, change, id.endsWith(WITH_ENTRIES) ? path : null)))
    return { events }
  })

  unary(app, `${SERVICE}/RemoveWatcher`, Watcher, ({ watcherId: id }, { sandbox }) =>
    sandbox.ask({ op: 'closePoller', id }, z.object({})),
  )
}
