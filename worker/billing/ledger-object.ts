import { DurableObject } from 'cloudflare:workers'
import type { PatchPrices, PatchSpend, Prices, Spend } from '../../protocol/billing.ts'
import type { Counters } from '../../protocol/counters.ts'
import type { AuditQuery, CreateWebhook, EventQuery, NewWebhook, Webhook } from '../../protocol/events.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import type { Usage, UsageQuery, UsageRow, UsageScope } from '../../protocol/usage.ts'
import { within } from '../../protocol/within.ts'
import { OPERATOR } from '../auth/authorize.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import type { Env } from '../env.ts'
import { eventsOf } from '../events/changes.ts'
import { type Drafts, Feed } from '../events/feed.ts'
import { Webhooks } from '../events/webhooks.ts'
import { ExpiringCache } from '../http/expiring-cache.ts'
import { attempt, logFailure, type Outcome, type Reply, reply } from '../http/outcome.ts'
import { Sealer } from '../secrecy/sealer.ts'
import type { Reading } from './account.ts'
import { Books, type Moment } from './books.ts'
import { capReached, Caps } from './caps.ts'
import { toUsage } from './figures.ts'
import { Report } from './reports.ts'
import { currentPrices, Tariffs, withPatch } from './tariffs.ts'

const PRICES = 'prices_v1'
const RETRY_MS = 20_000
/** So also the longest that a project is billed at the old prices after a change. */
const PRICES_KEPT_MS = 30_000
const knownTariffs = new ExpiringCache<Tariffs>(PRICES_KEPT_MS)

export interface Receipt {
  usage: Usage
  mustPause: boolean
}

/** Keeps a project's bill and caps, its events with their webhooks, and its audit log. The operator's keeps the prices. */
export class LedgerObject extends DurableObject<Env> {
  readonly #books = new Books(this.ctx.storage.sql)
  readonly #events = new Feed(this.ctx.storage.sql, 'event', () => this.#noteEvent())
  readonly #audit = new Feed(this.ctx.storage.sql, 'audit')
  readonly #caps = new Caps(this.ctx.storage, this.#events)
  readonly #webhooks = new Webhooks(this.ctx.storage.sql, new Sealer(this.env, this.ctx.id), this.#events)
  #nextEvent = Promise.withResolvers<void>()

  /** A sleeper is left alone at the project's cap: it is paused if it wakes. */
  async post(reading: Reading): Promise<Receipt> {
    const moment = await this.#now()
    const posting = this.#books.post(reading, moment)
    const { before, after } = posting
    const { activity, totals } = after
    this.#caps.note(posting)
    const hasRun = activity?.state === 'running' || totals.runningMs > (before?.totals.runningMs ?? 0)
    const ofProject = this.#caps.projectExcess(moment)
    const own = activity && this.#caps.sandboxExcess(after.id, activity.monthlySpendCapUsd, moment)
    for (const event of eventsOf(posting, own ?? ofProject)) this.#events.add(event, moment.nowMs)
    const isFree = !reading.isDeleted && (activity?.state === 'running' || activity?.state === 'standby')
    return { usage: toUsage(totals, after.billedBytes), mustPause: isFree && Boolean(own ?? (hasRun && ofProject)) }
  }

  /** For what only stores. One that never stored anything gets no account. */
  async postStock(readings: Reading[]): Promise<void> {
    const moment = await this.#now()
    for (const reading of readings)
      if (reading.storedBytes > 0 || this.#books.find(reading.id)) this.#books.post(reading, moment)
  }

  async postLate(sandboxId: string, hostId: string, counters: Counters): Promise<void> {
    this.#books.postLate(sandboxId, hostId, counters, await this.#now())
  }

  /** Fails at the project's cap, and at that of the sandbox if one is named. */
  requireFunds(sandbox?: { id: string; monthlySpendCapUsd: number | null }): Promise<Outcome<void>> {
    return attempt(async () => {
      const moment = await this.#now()
      const own = sandbox && this.#caps.sandboxExcess(sandbox.id, sandbox.monthlySpendCapUsd, moment)
      const excess = own ?? this.#caps.projectExcess(moment)
      if (excess) throw capReached(excess)
    })
  }

  async total(scope: UsageScope): Promise<Usage> {
    return new Report(this.ctx.storage.sql, await this.#now(), scope).total()
  }

  rows(query: UsageQuery): Promise<Outcome<Page<UsageRow>>> {
    return attempt(async () => new Report(this.ctx.storage.sql, await this.#now(), query).page(query))
  }

  /** The total and the rows are of one instant, so they agree. */
  report(query: UsageQuery): Promise<Outcome<Reply>> {
    return attempt(async () => {
      const report = new Report(this.ctx.storage.sql, await this.#now(), query)
      const page = report.page(query)
      return reply({ total: report.total(), ...page })
    })
  }

  async spend(): Promise<Spend> {
    return this.#caps.spend(await this.#now())
  }

  setCap(actor: string, { monthlySpendCapUsd }: PatchSpend): void {
    const name = actor === OPERATOR ? 'operatorCapUsd' : 'monthlySpendCapUsd'
    if (monthlySpendCapUsd !== undefined && this.#caps.set(name, monthlySpendCapUsd))
      this.audit({ type: 'cap.changed', actor, target: null, details: { [name]: monthlySpendCapUsd } })
  }

  /** For the operator's object, as is the next. */
  priceChanges(): Prices[] {
    return this.ctx.storage.kv.get<Prices[]>(PRICES) ?? []
  }

  setPrices(patch: PatchPrices): Promise<Outcome<Prices>> {
    return attempt(() => {
      const before = this.priceChanges()
      const after = withPatch(before, patch, Date.now())
      const current = currentPrices(after)
      if (after === before) return current
      this.ctx.storage.kv.put(PRICES, after)
      knownTariffs.delete(PRICES)
      this.audit({ type: 'prices.changed', actor: OPERATOR, target: null, details: current })
      return current
    })
  }

  /** Entries with the same `once` are one. */
  audit(entry: Drafts['audit'], once?: string): void {
    this.#audit.add(entry, Date.now(), once)
  }

  auditLog(query: AuditQuery): Reply {
    return reply(this.#audit.read(query, Date.now()))
  }

  async events(query: EventQuery): Promise<Reply> {
    for (const untilMs = Date.now() + query.waitSeconds * 1000; ;) {
      const page = this.#events.read(query, Date.now())
      if (page.items.length > 0 || Date.now() >= untilMs) return reply(page)
      await within(untilMs - Date.now(), this.#nextEvent.promise)
    }
  }

  /** May be repeated. */
  addWebhook(actor: string, draft: CreateWebhook & { id: string; secret: string }): Promise<Outcome<NewWebhook>> {
    return attempt(async () => {
      const webhook = await this.#webhooks.add(draft)
      // A URL's path is often a secret.
      const details = { origin: new URL(draft.url).origin, types: draft.types }
      this.audit({ type: 'webhook.created', actor, target: draft.id, details }, draft.id)
      return webhook
    })
  }

  webhooks(query: PageQuery): Page<Webhook> {
    return this.#webhooks.list(query)
  }

  webhook(id: string): Promise<Outcome<Webhook>> {
    return attempt(() => this.#webhooks.get(id))
  }

  deleteWebhook(actor: string, id: string): Promise<Outcome<void>> {
    return attempt(() => {
      this.#webhooks.delete(id)
      this.audit({ type: 'webhook.deleted', actor, target: id, details: {} })
    })
  }

  override async alarm(): Promise<void> {
    const { storage } = this.ctx
    // First, so that a crash below does not end the work.
    await storage.setAlarm(Date.now() + RETRY_MS)
    try {
      await this.#webhooks.deliver()
    } catch (error) {
      return logFailure('webhooks could not be sent', error)
    }
    const nextMs = this.#webhooks.nextDueMs()
    await (nextMs === null ? storage.deleteAlarm() : storage.setAlarm(Math.max(Date.now(), nextMs)))
  }

  #noteEvent(): void {
    this.#nextEvent.resolve()
    this.#nextEvent = Promise.withResolvers()
    this.ctx.waitUntil(setAlarmBy(this.ctx.storage, this.#webhooks.nextDueMs() === null ? null : Date.now()))
  }

  async #now(): Promise<Moment> {
    const tariffs = await knownTariffs.getOrLoad(
      PRICES,
      async () => new Tariffs(await this.env.LEDGERS.getByName(OPERATOR).priceChanges()),
    )
    return { nowMs: Date.now(), tariffs }
  }
}
