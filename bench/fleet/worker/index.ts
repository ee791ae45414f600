// The Worker, with routes that load Placement and D1 as sandboxes would, but with no Sandbox object or VM behind them.
import { newId } from '../../../protocol/ids.ts'
import { CreateSandbox } from '../../../protocol/sandboxes.ts'
import { NO_COUNTERS } from '../../../protocol/counters.ts'
import type { Env } from '../../../worker/env.ts'
import worker from '../../../worker/index.ts'
import { settle, sizeOf } from '../../../worker/sandboxes/birth.ts'
import { publishListing } from '../../../worker/sandboxes/listing.ts'
import { conditionOf, newRecord, type SandboxRecord } from '../../../worker/sandboxes/record.ts'
import { HARDWARE, Load } from '../load.ts'
import { builtIn } from '../../../worker/templates/templates.ts'

export * from '../../../worker/index.ts'

const AT_ONCE = 20
const SETTINGS = settle(CreateSandbox.parse({}), builtIn('base').template)

function sleeperOf(projectId: string, number: number): SandboxRecord {
  const settings = {
    ...SETTINGS,
    name: `review-${number}`,
    labels: { team: `team-${number % 50}`, run: String(number) },
  }
  const birth = { id: newId('sandbox'), projectId, authority: '', settings, volumes: [], drives: [] }
  const record = newRecord({ ...birth, source: null, beginsInStandby: false })
  const lastWake = { from: 'frozen', ms: 1.25, at: new Date().toISOString() } as const
  const condition = { ...conditionOf(record), state: 'standby', tier: 'disk', stateReason: 'idle', lastWake } as const
  const times = { atMs: Date.now(), sinceMs: Date.now() }
  const status = {
    epoch: 1,
    seq: 1,
    run: 1,
    traceId: 0,
    hardware: HARDWARE,
    usage: { ...NO_COUNTERS, storedBytes: 5 << 20 },
    condition,
    ...times,
  }
  return { ...record, stage: 'live', status, host: { id: newId('host'), name: 'rack-1', url: '', hasArrived: true } }
}

async function perform(env: Env, { kind, projectId }: Load, number: number): Promise<void> {
  if (kind === 'publish') return publishListing(env, sleeperOf(projectId, number))
  const need = { size: sizeOf(SETTINGS), hardware: HARDWARE, preferred: null, avoided: [], isNew: true }
  const host = await env.PLACEMENTS.getByName(SETTINGS.region).place({ id: newId('sandbox'), epoch: 1 }, need)
  if (typeof host === 'string') throw new Error(`no host was found: ${host}`)
}

export default {
  async fetch(request, env, context) {
    if (new URL(request.url).pathname !== '/load') return worker.fetch(request, env, context)
    const load = Load.parse(await request.json())
    const numbers = Array.from({ length: load.count }, (_, index) => load.first + index).values()
    const performInTurn = async (): Promise<void> => {
      for (const number of numbers) await perform(env, load, number)
    }
    await Promise.all(Array.from({ length: AT_ONCE }, performInTurn))
    return Response.json({})
  },
} satisfies ExportedHandler<Env>
