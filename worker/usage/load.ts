import { newId } from '../../protocol/ids.ts'
import { listOf } from '../../protocol/fields.ts'
import { GuestSample } from '../../protocol/guest-results.ts'
import { type MachineCall, MachineCallReply } from '../../protocol/host-api.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import { conditionOf, type RecordStore } from '../sandboxes/record.ts'

const KEY = 'load_v1'
const WAIT_MS = 20_000
/** Beyond `idleSeconds`, for the time that falling asleep takes. */
const SLACK_MS = 10_000

interface Parts {
  kv: SyncKvStorage
  store: RecordStore
  link: HostLink
}

interface Copy {
  takenAtMs: number
  samples: GuestSample[]
}

async function fetchSamples({ store, link }: Parts, wake: boolean): Promise<GuestSample[] | null> {
  const { generation } = conditionOf(store.record)
  const request = { op: 'load' } as const
  const json: MachineCall = { callId: newId('call'), generation, request, body: {}, waitMs: WAIT_MS, wake }
  const reply = await link.call('guest', { method: 'POST', path: '/call', json }, MachineCallReply)
  return reply.outcome === 'ended' ? listOf(GuestSample).parse(reply.result).items : null
}

/**
 * The guest keeps its own history, and a copy is kept here. One that sleeps is woken only if it has worked since that
 * copy was taken, so a reader who polls does not keep it awake.
 */
export async function loadOf(parts: Parts, mayWake: boolean): Promise<GuestSample[]> {
  const { kv, store, link } = parts
  await link.line.currentStatus()
  const { status, settings, createdAtMs } = store.record
  const { state } = conditionOf(store.record)
  const copy = kv.get<Copy>(KEY) ?? { takenAtMs: 0, samples: [] }
  const workedUntilMs = (status?.sinceMs ?? 0) - settings.idleSeconds * 1000 - SLACK_MS
  const mustWake = mayWake && state === 'standby' && copy.takenAtMs < workedUntilMs
  const fetched = state === 'running' || mustWake ? await fetchSamples(parts, mustWake) : null
  if (!fetched) return copy.samples
  // Earlier ones are of the base or the parent that it was made from.
  const samples = fetched.filter(({ atMs }, index) => atMs >= createdAtMs || index === fetched.length - 1)
  if (store.recordIfAny) kv.put<Copy>(KEY, { takenAtMs: Date.now(), samples })
  return samples
}
