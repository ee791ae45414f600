import { z } from 'zod'
import { Dollars, integer, Time, Title } from './fields.ts'
import { LIMITS } from './limits.ts'

/** From least to most allowed. */
export const Role = z.enum(['viewer', 'developer', 'admin'])
export type Role = z.infer<typeof Role>

export const CreateKey = z
  .strictObject({ name: Title.default('unnamed'), role: Role.default('developer') })
  .meta({ id: 'CreateKey' })
export type CreateKey = z.infer<typeof CreateKey>

export const Key = z
  .object({
    id: z.string(),
    name: z.string(),
    role: Role,
    hint: z.string(),
    createdAt: Time,
    revokedAt: Time.nullable(),
  })
  .meta({ id: 'Key' })
export type Key = z.infer<typeof Key>

export const NewKey = z.object({ ...Key.shape, apiKey: z.string() }).meta({ id: 'NewKey' })
export type NewKey = z.infer<typeof NewKey>

const ProjectLimits = z.object({
  maxSandboxes: integer({ min: 0, max: LIMITS.sandboxesPerProject }).default(LIMITS.defaultSandboxesPerProject),
  requestsPerMinute: integer(LIMITS.requestsPerMinute).default(LIMITS.requestsPerMinute.byDefault),
  createsPerMinute: integer(LIMITS.createsPerMinute).default(LIMITS.createsPerMinute.byDefault),
  monthlySpendCapUsd: Dollars.nullable().default(null),
})

export const CreateProject = z.strictObject({ name: Title, ...ProjectLimits.shape }).meta({ id: 'CreateProject' })
export type CreateProject = z.infer<typeof CreateProject>

/** Null puts a limit back to its default. */
export const PatchProject = z
  .strictObject({
    name: Title.optional(),
    maxSandboxes: ProjectLimits.shape.maxSandboxes.unwrap().nullish(),
    requestsPerMinute: ProjectLimits.shape.requestsPerMinute.unwrap().nullish(),
    createsPerMinute: ProjectLimits.shape.createsPerMinute.unwrap().nullish(),
    monthlySpendCapUsd: Dollars.nullish(),
  })
  .meta({ id: 'PatchProject' })
export type PatchProject = z.infer<typeof PatchProject>

export const Project = z
  .object({
    id: z.string(),
    name: z.string(),
    maxSandboxes: z.int(),
    requestsPerMinute: z.int(),
    createsPerMinute: z.int(),
    monthlySpendCapUsd: z.number().nullable(),
    createdAt: Time,
  })
  .meta({ id: 'Project' })
export type Project = z.infer<typeof Project>

export const NewProject = z.object({ ...Project.shape, apiKey: z.string() }).meta({ id: 'NewProject' })
export type NewProject = z.infer<typeof NewProject>
