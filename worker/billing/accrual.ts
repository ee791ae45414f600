// Turns counters and time into lines, free of effects. Fractions are carried on, so a cost does not depend on how often it is read.
import { type Counters, mergeCounters } from '../../protocol/counters.ts'
import type { Account, Activity } from './account.ts'
import { addTo, DAY_MS, dayOf, type Figure, type Line, NO_FIGURES } from './figures.ts'
import type { Tariff, Tariffs } from './tariffs.ts'

const HOURS_PER_MONTH = 730n
const [MIB, GIB] = [1n << 20n, 1n << 30n]
/** Every fraction is over this: the byte-milliseconds of a GiB-month. */
const ONE = GIB * 3_600_000n * HOURS_PER_MONTH

function cpuCost({ cpu }: Tariff, ms: number): bigint {
  return BigInt(ms) * cpu * GIB * HOURS_PER_MONTH
}

function memoryCost({ memory }: Tariff, mibMs: number): bigint {
  return BigInt(mibMs) * memory * MIB * HOURS_PER_MONTH
}

function alwaysOnCost(tariff: Tariff, { vcpus, memoryMiB }: Activity, ms: number): bigint {
  return cpuCost(tariff, vcpus * ms) + memoryCost(tariff, memoryMiB * ms)
}

/** One change to one account. It works on a copy. */
export class Accrual {
  readonly account: Account
  readonly lines: Line[] = []
  readonly #tariffs: Tariffs

  constructor(account: Account, tariffs: Tariffs) {
    this.account = { ...account, totals: { ...account.totals }, carries: { ...account.carries } }
    this.#tariffs = tariffs
  }

  /** Up to now, for an account of which nothing has been heard since its last reading. */
  project(nowMs: number): this {
    const { activity, countedUntilMs, deletedAtMs } = this.account
    this.storeUntil(nowMs)
    if (deletedAtMs === null && activity && ['standby', 'paused', 'stopped'].includes(activity.state))
      this.#rest(activity, countedUntilMs, nowMs)
    return this
  }

  storeUntil(nowMs: number): void {
    const { billedBytes, storageUntilMs } = this.account
    this.account.storageUntilMs = Math.max(storageUntilMs, nowMs)
    if (billedBytes === 0) return
    this.#spread(storageUntilMs, nowMs, (line, ms, tariff) => {
      const byteMs = BigInt(billedBytes) * BigInt(ms)
      line.storedMiBMs = this.#whole('storedMiBMs', byteMs * (ONE / MIB))
      line.storage = this.#whole('storage', byteMs * tariff.storage)
    })
  }

  /** Bills what the counters have gained, by the size, state and run of the reading before. */
  count(counters: Counters, nowMs: number): void {
    const { activity, counters: before, countedUntilMs } = this.account
    if (!activity) return
    const after = (this.account.counters = mergeCounters(before, counters))
    this.account.countedUntilMs = Math.max(countedUntilMs, nowMs)
    const gain = (name: keyof Counters): number => Math.round(after[name]) - Math.round(before[name])
    // A sleep begins at the reading before, unless that one found it awake.
    const restFromMs = activity.state === 'running' ? Infinity : countedUntilMs
    const restUntilMs = Math.min(nowMs, restFromMs + gain('standbyMs'))
    this.#rest(activity, restUntilMs - gain('standbyMs'), restUntilMs)

    const [runningMs, activeCpuMs, minimumMs] = [gain('runningMs'), gain('activeCpuMs'), gain('minimumMs')]
    const [memoryMiBMs, usedMemoryMiBMs] = [gain('memoryMiBMs'), gain('usedMemoryMiBMs')]
    if (runningMs + activeCpuMs + minimumMs + memoryMiBMs + usedMemoryMiBMs === 0) return
    const tariff = this.#tariffs.at(nowMs)
    const cpuOver = (ms: number): bigint =>
      cpuCost(tariff, tariff.cpuBasis === 'used' ? activeCpuMs : activity.vcpus * ms)
    this.#add(dayOf(nowMs), 1, (line) => {
      Object.assign(line, { runningMs, activeCpuMs, memoryMiBMs, usedMemoryMiBMs })
      line.allocatedCpuMs = activity.vcpus * runningMs
      line.cpu = this.#whole('cpu', cpuOver(runningMs))
      line.memory = this.#whole(
        'memory',
        memoryCost(tariff, tariff.memoryBasis === 'used' ? usedMemoryMiBMs : memoryMiBMs),
      )
      line.alwaysOn = this.#whole('alwaysOn', alwaysOnCost(tariff, activity, runningMs))
      line.withMinimum = this.#whole(
        'withMinimum',
        cpuOver(minimumMs) + memoryCost(tariff, activity.memoryMiB * minimumMs),
      )
    })
  }

  /** A sandbox that is paused or stopped would not have been on anywhere, so it saves nothing. */
  #rest(activity: Activity, fromMs: number, toMs: number): void {
    const wouldBeOn = activity.state === 'standby' || activity.state === 'running'
    this.#spread(fromMs, toMs, (line, ms, tariff) => {
      line.standbyMs = ms
      if (wouldBeOn) line.alwaysOn = this.#whole('alwaysOn', alwaysOnCost(tariff, activity, ms))
    })
  }

  /** Cuts the time at each change of price, and into a first day, the whole days and a last day. */
  #spread(fromMs: number, toMs: number, fill: (line: Line, ms: number, tariff: Tariff) => void): void {
    for (let atMs = fromMs; atMs < toMs;) {
      const [day, limitMs] = [dayOf(atMs), Math.min(toMs, this.#tariffs.nextChangeMs(atMs))]
      const days = atMs === day * DAY_MS ? Math.max(1, dayOf(limitMs) - day) : 1
      const [ms, tariff] = [Math.min(limitMs, (day + days) * DAY_MS) - atMs, this.#tariffs.at(atMs)]
      this.#add(day, days, (line) => fill(line, ms, tariff))
      atMs += ms
    }
  }

  #add(day: number, days: number, fill: (line: Line) => void): void {
    const line = { ...NO_FIGURES, day, days, run: this.account.activity?.runId ?? '' }
    fill(line)
    addTo(this.account.totals, line)
    const same = this.lines.find((each) => each.day === day && each.days === days)
    if (same) addTo(same, line)
    else this.lines.push(line)
  }

  #whole(name: Figure, numerator: bigint): number {
    const { carries } = this.account
    const sum = BigInt(carries[name] ?? 0) + numerator
    carries[name] = String(sum % ONE)
    return Number(sum / ONE)
  }
}
