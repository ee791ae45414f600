import { z } from 'zod'
import { integer, Time, Title } from './fields.ts'
import { LIMITS } from './limits.ts'

export const RenewLease = z.strictObject({ seconds: integer(LIMITS.leaseSeconds) }).meta({ id: 'RenewLease' })

export const TakeLease = z.strictObject({ ...RenewLease.shape, reason: Title.optional() }).meta({ id: 'TakeLease' })
export type TakeLease = z.infer<typeof TakeLease>

export const AwakeLease = z
  .object({ id: z.string(), reason: z.string().nullable(), expiresAt: Time })
  .meta({ id: 'Lease' })
export type AwakeLease = z.infer<typeof AwakeLease>
