// The routes that hostd calls. They are no part of the public API.
import { Events, Inventory, Join, type MachineEvent, Renewal } from '../../protocol/host-api.ts'
import { Tenancy } from '../../protocol/host-archive.ts'
import { RecordingRequest } from '../../protocol/host-network.ts'
import { readInput } from '../../protocol/parse.ts'
import { ledgerOf } from '../billing/ledger.ts'
import type { Env } from '../env.ts'
import { fanOut } from '../http/fan-out.ts'
import { logFailure, unwrap } from '../http/outcome.ts'
import type { App } from '../http/route.ts'
import type { BorrowingRights } from '../network/references.ts'
import { Library, noRecording } from '../recordings/library.ts'
import { type HostRow, join } from './hosts.ts'
import { readSigned } from './signed.ts'

/** Returns the sandboxes whose events must be sent again. A repeated event changes nothing. */
async function deliverEvents(env: Env, hostId: string, events: MachineEvent[]): Promise<string[]> {
  const retry: string[] = []
  // Each event holds the whole status, so a stay's last one is enough.
  const latest = new Map(events.map((event) => [`${event.sandboxId} ${event.status.epoch}`, event]))
  await fanOut(latest.values(), async (event) => {
    try {
      const { sandboxId, projectId, status, deleted } = event
      const isLive = await env.SANDBOXES.getByName(sandboxId).report(hostId, event)
      if (!isLive && deleted && projectId) await ledgerOf({ env, projectId }).postLate(sandboxId, hostId, status.usage)
    } catch (error) {
      logFailure('an event was not taken', error, { sandbox: event.sandboxId })
      retry.push(event.sandboxId)
    }
  })
  return retry
}

async function rightsOf(env: Env, host: HostRow, { sandboxId, epoch }: Tenancy): Promise<BorrowingRights> {
  return unwrap(await env.SANDBOXES.getByName(sandboxId).rightsOf(host.id, epoch))
}

export function addHostdRoutes(app: App): void {
  app.post('/internal/hosts/join', async (c) => {
    const { token, nonce } = await readInput(Join, c.req.raw.body, 1024)
    return c.json(await join(c.env, token, nonce))
  })

  app.post('/internal/hosts/lease', async (c) => {
    const { host, sentAtMs, payload } = await readSigned(c, Renewal)
    return c.json(unwrap(await c.env.PLACEMENTS.getByName(host.region).renew(host.id, host.name, sentAtMs, payload)))
  })

  app.post('/internal/hosts/inventory', async (c) => {
    const { host, payload } = await readSigned(c, Inventory)
    return c.json({ disowned: await c.env.PLACEMENTS.getByName(host.region).disowned(host.id, payload.sandboxes) })
  })

  app.post('/internal/hosts/loan', async (c) => {
    const { host, payload } = await readSigned(c, Tenancy)
    const { projectId, route, secrets } = await rightsOf(c.env, host, payload)
    return c.json(await c.env.PROJECTS.getByName(projectId).lend(projectId, route, secrets))
  })

  app.post('/internal/hosts/recording', async (c) => {
    const { host, payload } = await readSigned(c, RecordingRequest)
    const { projectId, route, recordings } = await rightsOf(c.env, host, payload)
    if (!recordings.includes(payload.name)) throw noRecording(payload.name)
    await c.env.PROJECTS.getByName(projectId).noteBorrower(route)
    return new Response(await new Library(c.env, projectId).read(payload.name))
  })

  app.post('/internal/hosts/events', async (c) => {
    const { host, payload } = await readSigned(c, Events)
    return c.json({ retry: await deliverEvents(c.env, host.id, payload.events) })
  })
}
