// What a sandbox's object does without being called.
import { hasCode } from '../../protocol/errors.ts'
import type { MachineEvent } from '../../protocol/host-api.ts'
import { addCounters } from '../../protocol/counters.ts'
import { expiresAtMs } from './expiry.ts'
import type { SandboxParts } from './parts.ts'
import type { Provisioning } from './provisioning.ts'
import type { SandboxRecord } from './record.ts'
import { isTimedOut } from './timeout.ts'

function isExpired(record: SandboxRecord): boolean {
  return (expiresAtMs(record) ?? Infinity) <= Date.now()
}

export function hasUnfinishedWork(record: SandboxRecord): boolean {
  const { stage, version, settledVersion, isUntidy, isWakeDue, isPauseDue = false } = record
  return (
    stage !== 'live' ||
    settledVersion !== version ||
    isUntidy ||
    isWakeDue ||
    isPauseDue ||
    isExpired(record) ||
    isTimedOut(record)
  )
}

/** Only its host knows that it has not woken, so an idle one is kept for as long as that cannot be asked. */
async function mustBeDeleted({ store, line }: SandboxParts): Promise<boolean> {
  if (!isExpired(store.record)) return false
  const { deleteAt } = store.record.settings
  if (deleteAt !== null && Date.parse(deleteAt) <= Date.now()) return true
  const isKnown = !line.isThere || (await line.currentStatus()) !== null
  return isKnown && isExpired(store.record)
}

export async function finishWork(parts: SandboxParts, provisioning: Provisioning): Promise<void> {
  const { store, settings, moves, lifecycle } = parts
  if (store.record.stage === 'creating' && provisioning.isCreating) return
  // A create that nobody is running lost its caller, who never learnt the id.
  if (store.record.stage !== 'live' || (await mustBeDeleted(parts))) return provisioning.delete()
  if (isTimedOut(store.record)) await lifecycle.timeOut(() => provisioning.delete())
  if (!store.recordIfAny) return
  if (store.record.isPauseDue) await lifecycle.pauseAtCap()
  if (store.record.isUntidy) await moves.tidy()
  if (store.record.settledVersion !== store.record.version) await settings.settle()
  if (!store.record.isWakeDue) return
  const { epoch } = store.record
  await lifecycle.goOn().catch((error: unknown) => {
    // It cannot run as it is, which its next caller will be told.
    if (!hasCode(error, 'wrong_state', 'incompatible_snapshot', 'snapshot_damaged', 'hook_failed')) throw error
  })
  if (store.record.epoch === epoch) store.update({ isWakeDue: false })
}

/** The last word of a host that the sandbox has left. It changes no state, but what it used and did still counts. */
export async function takeLastEvent(
  { store, collector, listing }: SandboxParts,
  hostId: string,
  event: MachineEvent,
): Promise<void> {
  const { pastStays, lateUsage } = store.record
  const stay = pastStays.find(({ epoch }) => epoch === event.status.epoch)
  if (stay?.hostId !== hostId) return
  const unknown = addCounters(event.status.usage, stay.usage, -1)
  store.update({ pastStays: pastStays.filter((each) => each !== stay), lateUsage: addCounters(lateUsage, unknown) })
  await Promise.all([collector.addLate(event), listing.publish()])
}
