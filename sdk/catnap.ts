import type { CreateDashboardLink, DashboardLink } from '../protocol/dashboard.ts'
import type { Savings, UsageReport } from '../protocol/usage.ts'
import { PriceList, Spending, type UsageOptions, usageRequest, type UsageScope } from './billing.ts'
import { Checkpoints } from './checkpoints.ts'
import { findCredentials } from './configuration.ts'
import { Drives } from './drives.ts'
import { Audit, Events, Webhooks } from './events.ts'
import { Hosts, Keys, Projects } from './management.ts'
import { Recordings, Secrets } from './named.ts'
import { Platform } from './platform.ts'
import { Runs } from './runs.ts'
import { Sandboxes } from './sandboxes.ts'
import type { SocketClass } from './session/socket.ts'
import { Simulations } from './simulations.ts'
import { Templates } from './templates.ts'
import { type CallOptions, Transport } from './transport.ts'
import { Triggers } from './triggers.ts'
import { Volumes } from './volumes.ts'

export interface CatnapOptions {
  /** By default CATNAP_URL, or else that of the local platform. The keys are found likewise. */
  url?: string
  apiKey?: string
  /** For `projects` and `hosts`. */
  operatorKey?: string
  fetch?: typeof fetch
  /** For sessions, where the runtime has none of its own, as Node has none before 22. */
  WebSocket?: SocketClass
  /** How often a call that failed in a way that may pass is tried again. By default 6. */
  maxRetries?: number
}

export class Catnap {
  readonly url: string
  readonly sandboxes: Sandboxes
  readonly checkpoints: Checkpoints
  readonly templates: Templates
  readonly runs: Runs
  readonly triggers: Triggers
  readonly simulations: Simulations
  readonly volumes: Volumes
  readonly drives: Drives
  readonly secrets: Secrets
  readonly recordings: Recordings
  readonly keys: Keys
  readonly projects: Projects
  readonly hosts: Hosts
  readonly prices: PriceList
  readonly spend: Spending
  readonly events: Events
  readonly webhooks: Webhooks
  readonly audit: Audit
  readonly platform: Platform
  readonly #transport: Transport
  readonly #asOperator: Transport

  constructor({ fetch: send = globalThis.fetch, WebSocket, maxRetries = 6, ...credentials }: CatnapOptions = {}) {
    const { url, apiKey, operatorKey } = findCredentials(credentials)
    // Wrapped, since browsers and Workers refuse a fetch that is called as another object's method.
    const shared = { url, maxRetries, WebSocket, fetch: (...args: Parameters<typeof fetch>) => send(...args) }
    const asOperator = new Transport({ ...shared, key: operatorKey ?? apiKey, keyVariable: 'CATNAP_OPERATOR_KEY' })
    this.url = url
    this.#transport = new Transport({ ...shared, key: apiKey, keyVariable: 'CATNAP_API_KEY' })
    this.sandboxes = new Sandboxes(this.#transport)
    this.checkpoints = new Checkpoints(this.#transport)
    this.templates = new Templates(this.#transport)
    this.runs = new Runs(this.#transport)
    this.triggers = new Triggers(this.#transport)
    this.simulations = new Simulations(this.#transport)
    this.volumes = new Volumes(this.#transport)
    this.drives = new Drives(this.#transport)
    this.secrets = new Secrets(this.#transport)
    this.recordings = new Recordings(this.#transport)
    this.keys = new Keys(this.#transport)
    this.projects = new Projects(asOperator)
    this.hosts = new Hosts(asOperator)
    this.prices = new PriceList(apiKey ? this.#transport : asOperator, asOperator)
    this.spend = new Spending(this.#transport)
    this.events = new Events(this.#transport)
    this.webhooks = new Webhooks(this.#transport)
    this.audit = new Audit(this.#transport, asOperator)
    this.#asOperator = asOperator
    this.platform = new Platform(asOperator)
  }

  /** For ten minutes, whoever opens it is signed in to the dashboard with this client's API key. */
  dashboardLink({ operatorKey, ...options }: CreateDashboardLink & CallOptions = {}): Promise<DashboardLink> {
    return this.#transport.json({ ...options, method: 'POST', path: '/v1/dashboard-links', json: { operatorKey } })
  }

  /** The total, and one page of rows: by default sandboxes, deleted ones included, and all else that is stored. */
  usage(options: UsageOptions & { cursor?: string; limit?: number } = {}): Promise<UsageReport> {
    return this.#transportFor(options).json(usageRequest('', options))
  }

  /** All rows. */
  usageCsv(options: UsageOptions = {}): Promise<string> {
    const asked = { ...options, format: 'csv' }
    return this.#transportFor(options).call(usageRequest('', asked), (response) => response.text())
  }

  savings(scope: UsageScope = {}): Promise<Savings> {
    return this.#transportFor(scope).json(usageRequest('/savings', scope))
  }

  #transportFor({ project }: UsageScope): Transport {
    return project === undefined ? this.#transport : this.#asOperator
  }
}
