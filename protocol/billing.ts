// Prices and spend caps, which docs/usage.md describes.
import { z } from 'zod'
import { Dollars, Time } from './fields.ts'
import { LIMITS } from './limits.ts'

const Price = Dollars.max(LIMITS.priceUsd, `must be at most ${LIMITS.priceUsd}`)
const Basis = z.enum(['used', 'allocated'])

const PriceFields = z.strictObject({
  vcpuHourUsd: Price,
  memoryGiBHourUsd: Price,
  storageGiBMonthUsd: Price.meta({ description: 'A month is 730 hours.' }),
  cpuBasis: Basis,
  memoryBasis: Basis,
})

export const Prices = z
  .object({ ...PriceFields.shape, since: Time.nullable().meta({ description: 'Null until they are first set.' }) })
  .meta({ id: 'Prices' })
export type Prices = z.infer<typeof Prices>

/** Part of the stored format: time before a platform's first change of prices is billed at these, however late. */
export const DEFAULT_PRICES: Prices = {
  vcpuHourUsd: 0.04,
  memoryGiBHourUsd: 0.0125,
  storageGiBMonthUsd: 0.05,
  cpuBasis: 'used',
  memoryBasis: 'allocated',
  since: null,
}

/** Null puts one back to its default. */
export const PatchPrices = z
  .strictObject({
    vcpuHourUsd: Price.nullish(),
    memoryGiBHourUsd: Price.nullish(),
    storageGiBMonthUsd: Price.nullish(),
    cpuBasis: Basis.nullish(),
    memoryBasis: Basis.nullish(),
  })
  .meta({ id: 'PatchPrices' })
export type PatchPrices = z.infer<typeof PatchPrices>

export const Spend = z
  .object({
    month: z.string().meta({ example: '2026-01', description: 'The present one, in UTC.' }),
    spentMicroUsd: z.int(),
    monthlySpendCapUsd: z.number().nullable(),
    operatorCapUsd: z.number().nullable().meta({ description: 'The lower of the two holds.' }),
    isCapped: z.boolean(),
  })
  .meta({ id: 'Spend' })
export type Spend = z.infer<typeof Spend>

export const PatchSpend = z.strictObject({ monthlySpendCapUsd: Dollars.nullish() }).meta({ id: 'PatchSpend' })
export type PatchSpend = z.infer<typeof PatchSpend>
