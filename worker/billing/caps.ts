import type { Spend } from '../../protocol/billing.ts'
import { ApiError } from '../../protocol/errors.ts'
import { describeUsd, toMicroUsd } from '../../protocol/money.ts'
import { toTime } from '../database/database.ts'
import type { Feed } from '../events/feed.ts'
import type { Account } from './account.ts'
import type { Moment, Posting } from './books.ts'
import { Report } from './reports.ts'

const KEY = 'caps_v1'
/** The month's sum reads every account. In between, CPU and memory are added as they come, and storage is this late. */
const SUM_KEPT_MS = 300_000

interface Stored extends Pick<Spend, 'monthlySpendCapUsd' | 'operatorCapUsd'> {
  /** The month and the cap of the last `project.capped` event. */
  announced: string | null
}

export interface Excess {
  of: 'sandbox' | 'project'
  capMicroUsd: number
  spentMicroUsd: number
}

function monthOf(nowMs: number): string {
  return toTime(nowMs).slice(0, 7)
}

export function describeExcess({ of, capMicroUsd, spentMicroUsd }: Excess): string {
  return `The ${of} has spent ${describeUsd(spentMicroUsd)} this month, and its cap is ${describeUsd(capMicroUsd)}.`
}

export function capReached(excess: Excess): ApiError {
  const how = excess.of === 'sandbox' ? 'its monthlySpendCapUsd' : 'it (`catnap spend` shows whose it is)'
  return new ApiError('spend_cap_reached', `${describeExcess(excess)} Raise ${how}, or wait for the next month.`)
}

/** Holds a project and its sandboxes to their caps for the calendar month in UTC. */
export class Caps {
  readonly #sql: SqlStorage
  readonly #kv: SyncKvStorage
  readonly #events: Feed<'event'>
  #sum: { month: string; atMs: number; microUsd: number } | null = null

  constructor({ sql, kv }: Pick<DurableObjectStorage, 'sql' | 'kv'>, events: Feed<'event'>) {
    this.#sql = sql
    this.#kv = kv
    this.#events = events
  }

  get #stored(): Stored {
    return this.#kv.get<Stored>(KEY) ?? { monthlySpendCapUsd: null, operatorCapUsd: null, announced: null }
  }

  /** Says whether that changed anything. */
  set(name: 'monthlySpendCapUsd' | 'operatorCapUsd', usd: number | null): boolean {
    if (this.#stored[name] === usd) return false
    this.#kv.put<Stored>(KEY, { ...this.#stored, [name]: usd })
    this.#sum = null
    return true
  }

  note({ before, after }: Posting): void {
    const awake = (account: Account | null): number => (account ? account.totals.cpu + account.totals.memory : 0)
    if (this.#sum) this.#sum.microUsd += awake(after) - awake(before)
  }

  spend(moment: Moment): Spend {
    const { monthlySpendCapUsd, operatorCapUsd } = this.#stored
    this.#sum = null
    const [month, spentMicroUsd] = [monthOf(moment.nowMs), this.#ofProject(moment)]
    return { month, spentMicroUsd, monthlySpendCapUsd, operatorCapUsd, isCapped: this.projectExcess(moment) !== null }
  }

  projectExcess(moment: Moment): Excess | null {
    const stored = this.#stored
    const capMicroUsd = toMicroUsd(Math.min(stored.monthlySpendCapUsd ?? Infinity, stored.operatorCapUsd ?? Infinity))
    if (capMicroUsd === Infinity || this.#ofProject(moment) < capMicroUsd) return null
    const excess = { of: 'project', capMicroUsd, spentMicroUsd: this.#ofProject(moment) } as const
    const announced = `${monthOf(moment.nowMs)} ${capMicroUsd}`
    if (stored.announced !== announced) {
      this.#kv.put<Stored>(KEY, { ...stored, announced })
      const details = { capMicroUsd, spentMicroUsd: excess.spentMicroUsd }
      this.#events.add(
        { type: 'project.capped', sandboxId: null, message: describeExcess(excess), details },
        moment.nowMs,
      )
    }
    return excess
  }

  sandboxExcess(id: string, capUsd: number | null, moment: Moment): Excess | null {
    if (capUsd === null) return null
    const [capMicroUsd, spentMicroUsd] = [toMicroUsd(capUsd), this.#thisMonth(moment, id)]
    return spentMicroUsd < capMicroUsd ? null : { of: 'sandbox', capMicroUsd, spentMicroUsd }
  }

  #ofProject(moment: Moment): number {
    const [{ nowMs }, month] = [moment, monthOf(moment.nowMs)]
    if (this.#sum?.month !== month || nowMs - this.#sum.atMs >= SUM_KEPT_MS)
      this.#sum = { month, atMs: nowMs, microUsd: this.#thisMonth(moment) }
    return this.#sum.microUsd
  }

  #thisMonth(moment: Moment, id?: string): number {
    return new Report(this.#sql, moment, { from: `${monthOf(moment.nowMs)}-01`, label: [], id }).total().costMicroUsd
      .total
  }
}
