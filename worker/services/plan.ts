import { ApiError, hasCode } from '../../protocol/errors.ts'
import { type MachineCall, MachineCallReply } from '../../protocol/host-api.ts'
import { newId } from '../../protocol/ids.ts'
import type { NamedService, ServiceSettings } from '../../protocol/services.ts'
import { withSettings } from '../relay/commands.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import { conditionOf, type RecordStore, type SandboxRecord } from '../sandboxes/record.ts'

/** Long enough for old services to stop. */
const APPLY_MS = 15_000

/** Null removes the service. */
export function withService(services: NamedService[], name: string, settings: ServiceSettings | null): NamedService[] {
  const index = services.findIndex((service) => service.name === name)
  if (settings) return index < 0 ? [...services, { name, ...settings }] : services.with(index, { name, ...settings })
  if (index < 0) throw new ApiError('service_not_found', `The sandbox has no service "${name}".`)
  return services.toSpliced(index, 1)
}

function planOf(record: SandboxRecord): string {
  return `${conditionOf(record).generation}/${record.version}`
}

export function isPlanDue(record: SandboxRecord): boolean {
  return (record.settings.services.length > 0 || record.appliedPlan !== null) && record.appliedPlan !== planOf(record)
}

/** Tells a guest that is awake which services to run. One that is asleep is told when it next reports. */
export async function applyPlan(store: RecordStore, link: HostLink): Promise<void> {
  const { record } = store
  if (!isPlanDue(record) || !link.line.isThere || record.hook?.isDue) return
  const request = await withSettings(store, { op: 'listServices' })
  // From here on the guest may have services, whatever becomes of the reply.
  store.update({ appliedPlan: '' })
  const { generation } = conditionOf(record)
  const json: MachineCall = {
    callId: newId('call'),
    generation,
    request,
    body: {},
    waitMs: APPLY_MS,
    wake: record.stage === 'creating',
  }
  const { outcome } = await link.line
    .send({ method: 'POST', path: '/call', json }, MachineCallReply)
    .catch((error: unknown) => {
      // Another try would fail too, and each would keep the sandbox awake.
      if (hasCode(error, 'guest_error', 'invalid_request', 'too_large')) store.update({ appliedPlan: planOf(record) })
      throw error
    })
  if (outcome === 'ended') store.update({ appliedPlan: planOf(record) })
}
