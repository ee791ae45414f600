import { ApiError, hasCode, lost } from '../../protocol/errors.ts'
import { BASE_RECIPE, type CreateMachine, MachineStatus } from '../../protocol/host-api.ts'
import { hardwareNeeded } from '../../protocol/snapshots.ts'
import type { Env } from '../env.ts'
import { faultPoint } from '../fault-point.ts'
import type { Need } from '../hosts/standing.ts'
import { sizeOf } from './birth.ts'
import type { HostLine } from './host-line.ts'
import { adrift } from './parting.ts'
import { machineSettings, notFound, type RecordStore, type SandboxRecord } from './record.ts'

/** Past this many refusals the region is taken to be full. */
const MAX_HOSTS_TRIED = 8

interface Parts {
  env: Env
  store: RecordStore
  line: HostLine
  /** Stores a record that has parted from its host. */
  part: (record: SandboxRecord) => void
}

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

function incompatible(region: string): ApiError {
  const cause = `no host in the region "${region}" has the accelerator and QEMU build that they were saved with`
  const advice = 'Add such a host, or resume with boot to keep the files alone.'
  return new ApiError('incompatible_snapshot', `The sandbox's processes cannot be restored: ${cause}. ${advice}`)
}

export function needOf({ settings, status, durable, host, preferredHostId }: SandboxRecord): Need {
  const hardware = host?.hasArrived ? (status?.hardware ?? null) : hardwareNeeded(durable)
  return { size: sizeOf(settings), hardware, preferred: preferredHostId, avoided: [], isNew: status === null }
}

/** Returns why no host was assigned, if that is so. */
async function findHost({ env, store }: Parts, avoided: string[]): Promise<'none' | 'incompatible' | null> {
  const { id, epoch, settings } = store.record
  const placement = env.PLACEMENTS.getByName(settings.region)
  const need = { ...needOf(store.record), avoided }
  let host = await placement.place({ id, epoch }, need)
  // The host that it lands on then drops the memory, and reports that.
  if (host === 'incompatible' && settings.onIncompatible === 'boot')
    host = await placement.place({ id, epoch }, { ...need, hardware: null })
  if (typeof host === 'string') return host
  await faultPoint(env, need.isNew ? 'create.placed' : 'move.placed')
  const current = store.recordIfAny
  if (current?.epoch !== epoch || current.stage === 'deleting') await placement.release({ id, epoch }, null)
  else store.update({ host: { id: host.id, name: host.name, url: host.url, hasArrived: false } })
  return null
}

async function handOver({ store, line }: Parts): Promise<void> {
  const { projectId, authority, recipe = BASE_RECIPE, durable: manifest, status, hook, epoch, version } = store.record
  const settings = machineSettings(store.record)
  const json: CreateMachine = { projectId, authority, settings, recipe, manifest, status, awaitsHook: hook !== null }
  const arrived = await line.call({ method: 'PUT', json }, MachineStatus)
  const { host, ...current } = store.record
  // Settings that have changed meanwhile go with the next try, before anything can run.
  if (!host || current.epoch !== epoch || current.version !== version) return
  store.observe(arrived)
  store.update({ host: { ...host, hasArrived: true } })
}

/** Gives the sandbox a host. A new one of its template is running by the end, and any other is asleep there. */
export async function arrive(parts: Parts): Promise<void> {
  const { store, line, part } = parts
  const refusals = new Map<string, string>()
  while (!line.isThere) {
    const { stage, status, host, epoch, settings } = store.record
    if (stage === 'deleting') throw notFound()
    if (status?.condition.state === 'lost') throw lost(status.condition.recovery?.reason)
    if (!host) {
      const lack = refusals.size < MAX_HOSTS_TRIED ? await findHost(parts, [...refusals.keys()]) : 'none'
      if (lack) throw lack === 'none' ? noRoom(settings.region, [...refusals.values()]) : incompatible(settings.region)
      continue
    }
    await handOver(parts).catch((error: unknown) => {
      if (store.record.epoch !== epoch || store.record.stage === 'deleting') return
      part(adrift(store.record, Date.now()))
      if (!hasCode(error, 'no_capacity', 'unavailable', 'not_found', 'stale_epoch')) throw error
      refusals.set(host.id, `${host.name}: ${error.message}`)
    })
  }
}
