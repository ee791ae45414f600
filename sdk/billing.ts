import type { PatchPrices, PatchSpend, Prices, Spend } from '../protocol/billing.ts'
import type { UsageGrouping } from '../protocol/usage.ts'
import { toFilters } from './sandboxes.ts'
import { type CallOptions, type Request, segment, type Transport } from './transport.ts'

export interface UsageScope extends Pick<CallOptions, 'signal'> {
  /** A day in UTC, such as 2026-01-31. Both ends are included. */
  from?: string
  to?: string
  /** Only sandboxes that have all of these. */
  labels?: Record<string, string>
  /** With the operator's key: the project's id. */
  project?: string
}

export interface UsageOptions extends UsageScope {
  /** By default `sandbox`. */
  groupBy?: UsageGrouping
}

export function usageRequest(rest: string, { labels, project, signal, ...query }: UsageScope): Request {
  const path = `/v1${project === undefined ? '' : `/projects/${segment(project)}`}/usage${rest}`
  return { method: 'GET', path, query: { ...query, label: toFilters(labels) }, signal }
}

export class PriceList {
  readonly #asAnyone: Transport
  readonly #asOperator: Transport

  constructor(asAnyone: Transport, asOperator: Transport) {
    this.#asAnyone = asAnyone
    this.#asOperator = asOperator
  }

  get(options?: CallOptions): Promise<Prices> {
    return this.#asAnyone.json({ ...options, method: 'GET', path: '/v1/prices' })
  }

  /** Needs the operator's key. What has been used already keeps its price. */
  update(patch: PatchPrices, options?: CallOptions): Promise<Prices> {
    return this.#asOperator.json({ ...options, method: 'PATCH', path: '/v1/prices', json: patch })
  }
}

/** What the project has spent this month, and its cap. */
export class Spending {
  readonly #transport: Transport

  constructor(transport: Transport) {
    this.#transport = transport
  }

  get(options?: CallOptions): Promise<Spend> {
    return this.#transport.json({ ...options, method: 'GET', path: '/v1/spend' })
  }

  /** Needs an `admin` key. Null removes the cap. */
  update(patch: PatchSpend, options?: CallOptions): Promise<Spend> {
    return this.#transport.json({ ...options, method: 'PATCH', path: '/v1/spend', json: patch })
  }
}
