import { z } from 'zod'
import { Flag, Name, Time } from './fields.ts'
import { Accelerator } from './sandboxes.ts'

export const CreateHost = z.strictObject({ name: Name, region: Name.default('default') }).meta({ id: 'CreateHost' })
export type CreateHost = z.infer<typeof CreateHost>

/** A null limit means that the resource is not reserved. */
export const Capacity = z.object({
  memoryMiB: z.number(),
  reservedMemoryMiB: z.number(),
  vcpus: z.number().nullable(),
  reservedVcpus: z.number(),
  diskMiB: z.number().nullable(),
  reservedDiskMiB: z.number(),
  sandboxes: z.int(),
})
export type Capacity = z.infer<typeof Capacity>

export const Host = z
  .object({
    id: z.string(),
    name: z.string(),
    region: z.string(),
    state: z.enum(['joining', 'ready', 'draining', 'unreachable', 'lost']),
    url: z.string().nullable(),
    accelerator: Accelerator.nullable(),
    capacity: Capacity.nullable(),
    leaseExpiresAt: Time.nullable(),
    createdAt: Time,
  })
  .meta({ id: 'Host' })
export type Host = z.infer<typeof Host>

export const HostStatus = z
  .object({
    ...Host.shape,
    sandboxes: z.int().meta({ description: 'How many are assigned to it.' }),
    warnings: z.array(z.string()).meta({ description: 'What would be stranded without it.' }),
  })
  .meta({ id: 'HostStatus' })
export type HostStatus = z.infer<typeof HostStatus>

export const RemoveHostQuery = z.strictObject({ force: Flag })

export const NewHost = z.object({ ...Host.shape, joinToken: z.string() }).meta({ id: 'NewHost' })
export type NewHost = z.infer<typeof NewHost>

/** What `catnap doctor` learns from hostd. */
export const Check = z.object({ name: z.string(), status: z.enum(['ok', 'warning', 'failed']), detail: z.string() })
export type Check = z.infer<typeof Check>
