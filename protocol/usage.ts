// Usage and its cost, which docs/usage.md describes.
import { z } from 'zod'
import { LabelKey, PageQuery, Time } from './fields.ts'
import { LabelFilters } from './sandboxes.ts'

export const Cost = z
  .object({ cpu: z.int(), memory: z.int(), storage: z.int(), total: z.int() })
  .meta({ id: 'Cost', description: 'In millionths of a US dollar.' })
export type Cost = z.infer<typeof Cost>

export const Usage = z
  .object({
    runningMs: z.number(),
    standbyMs: z.number(),
    activeCpuMs: z.number(),
    allocatedCpuMs: z.number(),
    memoryMiBMs: z.number().meta({ description: 'As allocated.' }),
    usedMemoryMiBMs: z.number(),
    storedMiBMs: z.number(),
    storedBytes: z.number().meta({ description: 'What it pays for at present. A shared layer is counted once.' }),
    costMicroUsd: Cost,
    comparedMicroUsd: z
      .object({ alwaysOn: z.int(), withMinimum: z.int() })
      .meta({ description: 'The total for the same use without standby, and with a one-minute minimum.' }),
  })
  .meta({ id: 'Usage' })
export type Usage = z.infer<typeof Usage>

export const AccountKind = z.enum(['sandbox', 'checkpoint', 'volume', 'drive', 'template'])
export type AccountKind = z.infer<typeof AccountKind>

const OF_ONE = { description: 'Null unless the report is by sandbox.' }

export const UsageRow = Usage.extend({
  key: z.string().nullable().meta({ description: "An id, a day or a label's value. Null for all that has none." }),
  kind: AccountKind.nullable().meta(OF_ONE),
  name: z.string().nullable(),
  sandboxId: z.string().nullable(),
  createdAt: Time.nullable().meta(OF_ONE),
  deletedAt: Time.nullable(),
  storedBytes: z.number().nullable().meta({ description: 'Null for a day and for a run.' }),
}).meta({ id: 'UsageRow' })
export type UsageRow = z.infer<typeof UsageRow>

/** `total` covers all rows, whichever page this is. */
export const UsageReport = z
  .object({ total: Usage, items: z.array(UsageRow), nextCursor: z.string().nullable() })
  .meta({ id: 'UsageReport' })
export type UsageReport = z.infer<typeof UsageReport>

const Day = z.iso.date('must be a day such as 2026-01-31')

/** Days are in UTC, and both ends are included. */
export const UsageScope = z
  .strictObject({ from: Day.optional(), to: Day.optional(), label: LabelFilters.default([]) })
  .refine(({ from, to }) => !from || !to || from <= to, { path: ['to'], error: 'must not be before from' })
export type UsageScope = z.infer<typeof UsageScope>

export type UsageGrouping = 'sandbox' | 'day' | 'run' | `label:${string}`

function isGrouping(text: string): text is UsageGrouping {
  return text.startsWith('label:')
    ? LabelKey.safeParse(text.slice('label:'.length)).success
    : ['sandbox', 'day', 'run'].includes(text)
}

export const UsageQuery = UsageScope.safeExtend({
  groupBy: z.string().refine(isGrouping, 'must be sandbox, day, run or label:KEY').default('sandbox'),
  format: z.enum(['json', 'csv']).default('json').meta({ description: 'CSV has all rows, in one reply.' }),
  limit: PageQuery.shape.limit,
  cursor: z
    .string()
    .regex(/^[\w.-]{1,40000}$/, 'must be the nextCursor of an earlier page')
    .optional(),
})
export type UsageQuery = z.infer<typeof UsageQuery>

export const Savings = z
  .object({
    runningMs: z.number(),
    standbyMs: z.number(),
    idleRatio: z.number().nullable().meta({ description: 'The share of all that time which was not awake.' }),
    costMicroUsd: z.int(),
    alwaysOnMicroUsd: z.int(),
    withMinimumMicroUsd: z.int(),
    savedMicroUsd: z.int().meta({ description: 'Against always-on.' }),
  })
  .meta({ id: 'Savings' })
export type Savings = z.infer<typeof Savings>

export function savingsOf({ runningMs, standbyMs, costMicroUsd: { total }, comparedMicroUsd }: Usage): Savings {
  return {
    runningMs,
    standbyMs,
    idleRatio: runningMs + standbyMs === 0 ? null : standbyMs / (runningMs + standbyMs),
    costMicroUsd: total,
    alwaysOnMicroUsd: comparedMicroUsd.alwaysOn,
    withMinimumMicroUsd: comparedMicroUsd.withMinimum,
    savedMicroUsd: comparedMicroUsd.alwaysOn - total,
  }
}
