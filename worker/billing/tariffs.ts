// The operator's prices. Each change is kept, since a sleeper's storage is priced only when it is next looked at.
import { DEFAULT_PRICES, type PatchPrices, type Prices } from '../../protocol/billing.ts'
import { ApiError } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { toMicroUsd } from '../../protocol/money.ts'

/** In millionths of a dollar for a vCPU-hour, a GiB-hour and a GiB-month. */
export interface Tariff extends Pick<Prices, 'cpuBasis' | 'memoryBasis'> {
  sinceMs: number
  cpu: bigint
  memory: bigint
  storage: bigint
}

function toTariff({ since, vcpuHourUsd, memoryGiBHourUsd, storageGiBMonthUsd, cpuBasis, memoryBasis }: Prices): Tariff {
  const exact = (usd: number): bigint => BigInt(toMicroUsd(usd))
  const sinceMs = since === null ? 0 : Date.parse(since)
  return {
    sinceMs,
    cpu: exact(vcpuHourUsd),
    memory: exact(memoryGiBHourUsd),
    storage: exact(storageGiBMonthUsd),
    cpuBasis,
    memoryBasis,
  }
}

export function currentPrices(changes: Prices[]): Prices {
  return changes.at(-1) ?? DEFAULT_PRICES
}

export class Tariffs {
  readonly #first = toTariff(DEFAULT_PRICES)
  readonly #later: Tariff[]

  /** Oldest first. */
  constructor(changes: Prices[]) {
    this.#later = changes.map(toTariff)
  }

  at(ms: number): Tariff {
    return this.#later.findLast(({ sinceMs }) => sinceMs <= ms) ?? this.#first
  }

  nextChangeMs(afterMs: number): number {
    return this.#later.find(({ sinceMs }) => sinceMs > afterMs)?.sinceMs ?? Infinity
  }
}

/** The changes with one more, unless the patch changes nothing. */
export function withPatch(changes: Prices[], patch: PatchPrices, nowMs: number): Prices[] {
  const current = currentPrices(changes)
  const after = <Name extends keyof PatchPrices>(name: Name, given: Prices[Name] | null | undefined): Prices[Name] =>
    given === null ? DEFAULT_PRICES[name] : (given ?? current[name])
  const prices: Prices = {
    vcpuHourUsd: after('vcpuHourUsd', patch.vcpuHourUsd),
    memoryGiBHourUsd: after('memoryGiBHourUsd', patch.memoryGiBHourUsd),
    storageGiBMonthUsd: after('storageGiBMonthUsd', patch.storageGiBMonthUsd),
    cpuBasis: after('cpuBasis', patch.cpuBasis),
    memoryBasis: after('memoryBasis', patch.memoryBasis),
    since: current.since,
  }
  if (JSON.stringify(prices) === JSON.stringify(current)) return changes
  if (changes.length >= LIMITS.priceChanges)
    throw new ApiError(
      'quota_exceeded',
      `The prices have been changed ${LIMITS.priceChanges} times, which is the limit.`,
    )
  return [...changes, { ...prices, since: new Date(Math.max(nowMs, toTariff(current).sinceMs)).toISOString() }]
}
