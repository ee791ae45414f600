// Taking a host out of service.
import { and, count, eq, isNotNull, sql } from 'drizzle-orm'
import { ApiError } from '../../protocol/errors.ts'
import type { HostStatus } from '../../protocol/hosts.ts'
import { Hardware } from '../../protocol/snapshots.ts'
import { database } from '../database/database.ts'
import { checkpoints, hosts, sandboxes } from '../database/tables.ts'
import type { Env } from '../env.ts'
import { auditHost, type HostRow, toHost } from './hosts.ts'
import { type LeasedHost, suits } from './standing.ts'

function counted(amount: number, one: string, many: string): string {
  return `${amount} ${amount === 1 ? one : many}`
}

async function warningsOf(
  env: Env,
  { name, region }: HostRow,
  host: LeasedHost,
  others: LeasedHost[],
): Promise<string[]> {
  const field = (path: string) => sql`${sandboxes.json} ->> ${path}`
  const [ofSandboxes, ofCheckpoints, ephemeral] = await Promise.all([
    database(env)
      .select({ hardware: sandboxes.hardware, amount: count() })
      .from(sandboxes)
      .where(and(isNotNull(sandboxes.hardware), eq(field('$.region'), region)))
      .groupBy(sandboxes.hardware),
    database(env)
      .select({ hardware: checkpoints.hardware, amount: count() })
      .from(checkpoints)
      .where(eq(checkpoints.region, region))
      .groupBy(checkpoints.hardware),
    database(env).$count(sandboxes, and(eq(field('$.host'), name), eq(field('$.ephemeral'), 1))),
  ])
  const stranded = (groups: { hardware: string | null; amount: number }[]): number =>
    groups.reduce((sum, { hardware, amount }) => {
      const need = { hardware: Hardware.parse(JSON.parse(hardware ?? '')) }
      return suits(host, need) && !others.some((other) => suits(other, need)) ? sum + amount : sum
    }, 0)
  const memories = [
    counted(stranded(ofSandboxes), 'sandbox', 'sandboxes'),
    counted(stranded(ofCheckpoints), 'checkpoint', 'checkpoints'),
  ]
  const atRisk = memories.filter((text) => !text.startsWith('0 '))
  return [
    ...(atRisk.length > 0 ? [`No other host in the region can restore the memory of ${atRisk.join(' and ')}.`] : []),
    ...(ephemeral > 0
      ? [`It has ${counted(ephemeral, 'ephemeral sandbox', 'ephemeral sandboxes')}, which cannot move.`]
      : []),
  ]
}

export async function describeHost(env: Env, row: HostRow): Promise<HostStatus> {
  const placement = env.PLACEMENTS.getByName(row.region)
  const [all, assigned] = await Promise.all([placement.hosts(), placement.countSandboxes(row.id)])
  const host = all.find(({ id }) => id === row.id)
  const others = all.filter(({ id, isLost, isDraining }) => id !== row.id && !isLost && !isDraining)
  return { ...toHost(row, host), sandboxes: assigned, warnings: host ? await warningsOf(env, row, host, others) : [] }
}

export async function setDraining(env: Env, row: HostRow, isDraining: boolean): Promise<HostStatus> {
  const placement = env.PLACEMENTS.getByName(row.region)
  if (!(await placement.host(row.id)))
    throw new ApiError('wrong_state', 'The host has not joined yet, so it has nothing to drain.')
  await placement.setDraining(row.id, isDraining)
  return describeHost(env, row)
}

export async function removeHost(env: Env, row: HostRow, { force }: { force: boolean }): Promise<void> {
  const { sandboxes: assigned, warnings } = force ? { sandboxes: 0, warnings: [] } : await describeHost(env, row)
  const held = assigned > 0 ? [`The host has ${counted(assigned, 'sandbox', 'sandboxes')}; drain it first.`] : []
  if (held.length + warnings.length > 0)
    throw new ApiError('in_use', [...held, ...warnings, 'With force, it is removed all the same.'].join(' '))
  await env.PLACEMENTS.getByName(row.region).remove(row.id)
  await database(env).delete(hosts).where(eq(hosts.id, row.id))
  await auditHost(env, 'host.removed', row)
}
