import type { AuditAction, AuditEntry, EventType, NewWebhook, ProjectEvent, Webhook } from '../protocol/events.ts'
import type { Page } from '../protocol/fields.ts'
import { Resources } from './management.ts'
import type { CallOptions, Transport } from './transport.ts'

export interface FeedOptions<Type> extends Pick<CallOptions, 'signal'> {
  /** Only those with a higher `seq`. */
  after?: number
  type?: Type
  newestFirst?: boolean
}

export class Events {
  readonly #transport: Transport

  constructor(transport: Transport) {
    this.#transport = transport
  }

  /** Oldest first, over all pages. */
  list({ signal, ...query }: FeedOptions<EventType> = {}): AsyncGenerator<ProjectEvent> {
    return this.#transport.items({ path: '/v1/events', query, signal })
  }

  /** As `list`, and then each new one, until the signal fires. */
  async *follow(options: Omit<FeedOptions<EventType>, 'newestFirst'> = {}): AsyncGenerator<ProjectEvent> {
    const { type, signal } = options
    for (let { after } = options; ;) {
      const query = { after, type, waitSeconds: 50 }
      const { items } = await this.#transport.json<Page<ProjectEvent>>({
        method: 'GET',
        path: '/v1/events',
        query,
        signal,
      })
      yield* items
      after = items.at(-1)?.seq ?? after
    }
  }
}

/** The project's log needs an `admin` key. */
export class Audit {
  readonly #transport: Transport
  readonly #asOperator: Transport

  constructor(transport: Transport, asOperator: Transport) {
    this.#transport = transport
    this.#asOperator = asOperator
  }

  /** Oldest first, over all pages. With `operator`, it is the operator's own log, of prices and projects. */
  list({
    signal,
    operator,
    ...query
  }: FeedOptions<AuditAction> & { operator?: boolean } = {}): AsyncGenerator<AuditEntry> {
    return (operator ? this.#asOperator : this.#transport).items({ path: '/v1/audit', query, signal })
  }
}

/** Where the project's events are sent. These calls need an `admin` key. */
export class Webhooks extends Resources<Webhook, Webhook> {
  protected readonly path = '/v1/webhooks'
  protected readonly goneCode = 'webhook_not_found'

  /** The reply's `secret` cannot be read again. */
  create(webhook: { url: string; types?: EventType[] }, options?: CallOptions): Promise<NewWebhook> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: webhook })
  }
}
