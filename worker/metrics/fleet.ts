import type { Health } from '../../protocol/health.ts'
import { Host } from '../../protocol/hosts.ts'
import { SandboxState } from '../../protocol/sandboxes.ts'
import { database } from '../database/database.ts'
import { hosts } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { checkHealth } from '../health/probes.ts'
import { withLeases } from '../hosts/hosts.ts'
import type { Gauge } from './exposition.ts'

const MIB = 2 ** 20

function componentGauges({ components }: Health): Gauge[] {
  return [
    {
      name: 'catnap_component_up',
      help: 'Whether the Worker can use a part of Cloudflare, or its master key.',
      samples: components.map(({ name, ok }) => [{ component: name }, Number(ok)]),
    },
    {
      name: 'catnap_component_probe_seconds',
      help: 'How long that check took.',
      samples: components.map(({ name, durationMs }) => [{ component: name }, durationMs / 1000]),
    },
  ]
}

async function databaseGauges(env: Env): Promise<Gauge[]> {
  // Not through drizzle, which drops the database's size from a result.
  const query = env.DATABASE.prepare('SELECT state, count(*) AS count FROM sandboxes GROUP BY state')
  const { results, meta } = await query.all<{ state: string; count: number }>()
  const countOf = (state: string): number => results.find((row) => row.state === state)?.count ?? 0
  return [
    {
      name: 'catnap_fleet_sandboxes',
      help: 'Sandboxes of all projects.',
      samples: SandboxState.options.map((state) => [{ state }, countOf(state)]),
    },
    { name: 'catnap_database_bytes', help: 'The size of D1.', samples: [[{}, meta.size_after]] },
  ]
}

async function hostGauges(env: Env): Promise<Gauge[]> {
  const all = await withLeases(env, await database(env).select().from(hosts))
  const serving = all.filter(({ state }) => state === 'ready')
  const labelsOf = ({ name, region }: Host): Record<string, string> => ({ host: name, region })
  const byRegion = (amount: (host: Host) => number): Gauge['samples'] =>
    Array.from(new Set(all.map(({ region }) => region)), (region) => [
      { region },
      serving.filter((host) => host.region === region).reduce((sum, host) => sum + amount(host), 0),
    ])
  return [
    {
      name: 'catnap_fleet_host_state',
      help: 'One for the state that a host is in, and zero for the others.',
      samples: all.flatMap((host) =>
        Host.shape.state.options.map((state): Gauge['samples'][number] => [
          { ...labelsOf(host), state },
          Number(host.state === state),
        ]),
      ),
    },
    {
      name: 'catnap_fleet_host_emulated',
      help: 'Whether a host emulates its guests.',
      samples: all.map((host) => [labelsOf(host), Number(host.accelerator === 'tcg')]),
    },
    { name: 'catnap_fleet_ready_hosts', help: 'Hosts that take new sandboxes.', samples: byRegion(() => 1) },
    {
      name: 'catnap_fleet_memory_bytes',
      help: 'Memory for awake sandboxes on those hosts.',
      samples: byRegion(({ capacity }) => (capacity?.memoryMiB ?? 0) * MIB),
    },
    {
      name: 'catnap_fleet_reserved_memory_bytes',
      help: 'How much of it awake sandboxes have.',
      samples: byRegion(({ capacity }) => (capacity?.reservedMemoryMiB ?? 0) * MIB),
    },
  ]
}

/** With a component down, the gauges that say so are all that can be had. */
export async function fleetGauges(env: Env): Promise<Gauge[]> {
  const health = await checkHealth(env)
  const others = health.ok ? await Promise.all([databaseGauges(env), hostGauges(env)]) : []
  return [componentGauges(health), ...others].flat()
}
