// Each step here can be repeated, so whoever finds a create or a delete half done can run it again.
import { ApiError, hasCode } from '../../protocol/errors.ts'
import { type CreateMachine, MachineStatus } from '../../protocol/host-api.ts'
import type { Env } from '../env.ts'
import { logFailure } from '../http/outcome.ts'
import type { HostLink } from './host-link.ts'
import { machineSettings, type RecordStore } from './record.ts'

/** Past this many refusals the region is taken to be full. */
const MAX_HOSTS_TRIED = 8
const DELETE_TIMEOUT_MS = 10_000

function noRoom(region: string, refusals: string[]): ApiError {
  if (refusals.length === 0) {
    return new ApiError(
      'no_capacity',
      `No host is ready in the region "${region}". The operator can see why with \`catnap host list\`.`,
    )
  }
  const advice = 'Ask for less, or try again when other sandboxes are asleep.'
  return new ApiError(
    'no_capacity',
    `No host has room for this sandbox (${refusals.slice(0, 3).join('; ')}). ${advice}`,
  )
}

/** Finds a host that takes the sandbox, and returns once its guest answers. */
export async function startOnSomeHost(env: Env, store: RecordStore, link: HostLink): Promise<void> {
  const { id, projectId, authority, epoch, settings } = store.record
  const { vcpus, memoryMiB, diskMiB, region } = settings
  const json: CreateMachine = {
    projectId,
    authority,
    size: { vcpus, memoryMiB, diskMiB },
    settings: machineSettings(store.record),
  }
  const refusals = new Map<string, string>()
  while (refusals.size < MAX_HOSTS_TRIED) {
    if (!store.record.host) {
      const host = await env.PLACEMENTS.getByName(region).place(id, epoch, memoryMiB, [...refusals.keys()])
      if (!host) break
      store.update({ host: { id: host.id, name: host.name, url: host.url } })
    }
    if (store.record.stage === 'deleting') return
    const { hostId, hostName } = link.route
    try {
      await link.callForStatus({ method: 'PUT', json })
      return
    } catch (error) {
      if (!hasCode(error, 'no_capacity', 'unavailable')) throw error
      refusals.set(hostId, `${hostName}: ${error.message}`)
      store.update({ host: null, status: null })
    }
  }
  throw noRoom(region, [...refusals.values()])
}

/** Ends the VM and removes its files. A host that cannot be told now is told with its next lease. */
export async function removeFromHost(env: Env, store: RecordStore, link: HostLink): Promise<void> {
  const { id, host, lostAtMs, settings } = store.record
  let confirmedBy: string | null = null
  if (host && lostAtMs === null) {
    try {
      const status = await link.send({ method: 'DELETE', timeoutMs: DELETE_TIMEOUT_MS }, MachineStatus.nullable())
      if (status) store.observe(status)
      confirmedBy = host.id
    } catch (error) {
      if (!hasCode(error, 'unavailable')) logFailure('a host failed to delete a sandbox', error, { sandbox: id })
    }
  }
  await env.PLACEMENTS.getByName(settings.region).release(id, confirmedBy)
}
