// The POSTs that belong to no sandbox. Each can be repeated, and takes effect once.
import { ledgerOf } from '../billing/ledger.ts'
import type { Try } from '../calls/calls.ts'
import { toTime } from '../database/database.ts'
import { addHost, renewHostToken, requireHost } from '../hosts/hosts.ts'
import { setDraining } from '../hosts/retirement.ts'
import { type Reply, reply, unwrap } from '../http/outcome.ts'
import { storeKey } from '../keys/keys.ts'
import { orderBuild } from '../templates/builds.ts'
import { createSandbox } from './creation.ts'
import type { Holdings } from './holdings.ts'
import type { ProjectOperation } from './operations.ts'
import { storeProject } from './projects.ts'

export async function perform(
  holdings: Holdings,
  operation: ProjectOperation,
  context: Try<ProjectOperation>,
): Promise<Reply | null> {
  const { env, rearm } = holdings
  switch (operation.kind) {
    case 'createSandbox':
      return createSandbox(holdings, operation, context)
    case 'forkCheckpoint': {
      const likeness = await holdings.catalog.open(operation.checkpoint)
      return holdings.forks.make(operation.order, likeness, likeness.checkpointId).finally(rearm)
    }
    case 'createVolume':
      return reply(holdings.volumes.add(operation.id, operation.volume), 201)
    case 'createDrive': {
      const { id, name } = operation
      return reply(await holdings.drives.create(holdings, { id, name, createdAt: toTime(Date.now()) }), 201)
    }
    case 'buildTemplate':
      return reply(await orderBuild(holdings, operation.id, operation.build), 202)
    case 'createContext':
      return reply(await Promise.try(() => holdings.contexts.create(operation.id)).finally(rearm), 201)
    case 'createWebhook':
      return reply(unwrap(await ledgerOf(holdings).addWebhook(operation.actor, operation.webhook)), 201)
    case 'createKey':
      return reply(await storeKey(env, operation.key), 201)
    case 'createProject':
      return reply(await storeProject(env, operation.project, operation.key), 201)
    case 'dashboardLink':
      return reply(operation.link, 201)
    case 'setDraining':
      return reply(await setDraining(env, await requireHost(env, operation.hostId), operation.isDraining))
    case 'addHost':
      return reply(await addHost(env, operation.host), 201)
    default:
      return reply(await renewHostToken(env, operation.host))
  }
}
