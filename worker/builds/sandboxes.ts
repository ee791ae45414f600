// The two sandboxes of a build: its builder, and the one that shows that the template gets ready.
import { hasCode } from '../../protocol/errors.ts'
import { CreateSandbox, type CreateSandboxInput } from '../../protocol/sandboxes.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import type { CreateSandboxOperation } from '../projects/operations.ts'
import { sizeOf } from '../sandboxes/birth.ts'
import { createRemote, deleteNamed } from '../sandboxes/remote.ts'
import { type BuildOrder, CONTEXT, secretsOfBuilder } from './order.ts'
import { type Shift, step } from './workshop.ts'

const BUILDER_DISK_MIB = 65_536
/** Should all else fail, they are deleted this long after the build's deadline. */
const BACKSTOP_MS = 600_000

export type Role = 'builder' | 'check'

function nameOf({ id }: BuildOrder, role: Role): string {
  return `${role}-${id}`
}

function create(
  shift: Shift,
  purpose: NonNullable<CreateSandboxOperation['purpose']>,
  given: CreateSandboxInput,
): Promise<string> {
  const { env, order, signal } = shift
  const { id, projectId, build, deadlineMs } = order
  return step(shift, `create the ${purpose.role}`, async () => {
    const shared = {
      name: nameOf(order, purpose.role),
      labels: { 'catnap.build': id },
      region: build.region,
      ephemeral: true,
    }
    const settings = CreateSandbox.parse({
      ...given,
      ...shared,
      maxRunSeconds: null,
      deleteAt: toTime(deadlineMs + BACKSTOP_MS),
    })
    const key = `${shared.name} ${purpose.cache?.length}`
    return (await createRemote({ env, projectId, signal }, key, settings, { purpose })).sandbox.id
  })
}

export async function createBuilder(shift: Shift): Promise<string> {
  const { env, order } = shift
  const { name, builder, network, compose, diskMiB, context, noCache } = order.build
  const { git, tarball } = context ?? {}
  const settings = {
    template: 'docker',
    ...builder,
    diskMiB: compose === undefined ? BUILDER_DISK_MIB : diskMiB,
    network,
    secrets: secretsOfBuilder(order.build),
    source: (git ?? tarball) && { git, tarball, path: CONTEXT },
    idleSeconds: 600,
  }
  const cache = await step(shift, 'find the cache', async () =>
    noCache ? [] : env.PROJECTS.getByName(order.projectId).buildCache(name),
  )
  return create(shift, { role: 'builder', cache }, settings).catch((error: unknown) => {
    // Another build may have replaced the cache meanwhile.
    if (cache.length === 0 || !hasCode(error, 'snapshot_damaged')) throw error
    return create(shift, { role: 'builder', cache: [] }, settings)
  })
}

export function createCheck(shift: Shift): Promise<string> {
  const { id, build } = shift.order
  return create(shift, { role: 'check' }, { template: id, ...sizeOf(build) })
}

export function deleteSandbox(env: Env, order: BuildOrder, role: Role): Promise<void> {
  return deleteNamed({ env, projectId: order.projectId }, nameOf(order, role))
}
