// Cloudflare's API, for what wrangler has no command or only prose: what exists, whose it is, and DNS.
import { z } from 'zod'
import { messageOf } from '../../protocol/errors.ts'

const TIMEOUT_MS = 60_000

const Envelope = z.object({
  success: z.boolean(),
  errors: z.array(z.object({ code: z.number(), message: z.string() })).nullish(),
  result: z.unknown(),
})
/** The codes for a Worker and a bucket that do not exist. */
const MISSING = [10_007, 10_090, 10_006]

const Bindings = z.array(z.object({ name: z.string(), type: z.string(), text: z.string().optional() }))
export type Bindings = z.infer<typeof Bindings>
const Zone = z.object({ id: z.string(), name: z.string() })
export type Zone = z.infer<typeof Zone>
const DnsRecord = z.object({ type: z.string(), proxied: z.boolean().optional() })

export class Account {
  readonly #id: string
  readonly #token: string
  readonly #base = process.env.CLOUDFLARE_API_BASE_URL ?? 'https://api.cloudflare.com/client/v4'

  constructor(id: string, token: string) {
    this.#id = id
    this.#token = token
  }

  /** Null only if Cloudflare says that there is no such thing. Any other failure must not be taken for that. */
  async #call<Result>(path: string, schema: z.ZodType<Result>, body?: object): Promise<Result | null> {
    const method = body ? 'POST' : 'GET'
    try {
      const response = await fetch(this.#base + path, {
        method,
        headers: { Authorization: `Bearer ${this.#token}`, 'Content-Type': 'application/json' },
        ...(body && { body: JSON.stringify(body) }),
        signal: AbortSignal.timeout(TIMEOUT_MS),
      })
      const reply = Envelope.safeParse(await response.json().catch(() => null)).data
      if (reply?.success) return schema.parse(reply.result)
      if (response.status === 404 && reply?.errors?.some(({ code }) => MISSING.includes(code))) return null
      const advice = [401, 403].includes(response.status) ? ". docs/deployment.md lists the token's permissions" : ''
      throw new Error(`${response.status} ${reply?.errors?.map(({ message }) => message).join('; ') ?? ''}${advice}`)
    } catch (cause) {
      throw new Error(`Cloudflare's API failed at ${method} ${path}: ${messageOf(cause)}.`, { cause })
    }
  }

  async #list<Item>(path: string, query: Record<string, string>, item: z.ZodType<Item>): Promise<Item[]> {
    return (await this.#call(`${path}?${new URLSearchParams(query).toString()}`, z.array(item))) ?? []
  }

  /** Null if there is no such Worker. A secret has a name and no text. */
  async bindingsOf(worker: string): Promise<Bindings | null> {
    const path = `/accounts/${this.#id}/workers/scripts/${worker}/settings`
    return (await this.#call(path, z.object({ bindings: Bindings })))?.bindings ?? null
  }

  async databaseId(name: string): Promise<string | null> {
    const Database = z.object({ uuid: z.string(), name: z.string() })
    // The filter also matches parts of names.
    const found = await this.#list(`/accounts/${this.#id}/d1/database`, { name, per_page: '10000' }, Database)
    return found.find((database) => database.name === name)?.uuid ?? null
  }

  async hasBucket(name: string): Promise<boolean> {
    return (await this.#call(`/accounts/${this.#id}/r2/buckets/${name}`, z.object({}))) !== null
  }

  async zoneOf(domain: string): Promise<Zone> {
    const labels = domain.split('.')
    for (let start = 0; start < labels.length - 1; start++) {
      const [zone] = await this.#list('/zones', { name: labels.slice(start).join('.'), 'account.id': this.#id }, Zone)
      if (zone) return zone
    }
    throw new Error(`${domain} is in no zone of this Cloudflare account that the token can read.`)
  }

  async workerAtDomain(hostname: string): Promise<string | null> {
    const Domain = z.object({ hostname: z.string(), service: z.string() })
    const found = await this.#list(`/accounts/${this.#id}/workers/domains`, { hostname }, Domain)
    return found.find((domain) => domain.hostname === hostname)?.service ?? null
  }

  async workerAtRoute(zone: Zone, pattern: string): Promise<string | null> {
    const Route = z.object({ pattern: z.string(), script: z.string().nullish() })
    const routes = await this.#list(`/zones/${zone.id}/workers/routes`, {}, Route)
    return routes.find((route) => route.pattern === pattern)?.script ?? null
  }

  /** Those that say where the name's requests go. */
  async addressRecords(zone: Zone, name: string): Promise<z.infer<typeof DnsRecord>[]> {
    const records = await this.#list(`/zones/${zone.id}/dns_records`, { name }, DnsRecord)
    return records.filter(({ type }) => ['A', 'AAAA', 'CNAME'].includes(type))
  }

  /** A route gets only requests that DNS sends to Cloudflare. The address is of the range that leads nowhere. */
  async addProxiedRecord(zone: Zone, name: string): Promise<void> {
    const record = { type: 'AAAA', name, content: '100::', proxied: true, ttl: 1, comment: 'catnap previews' }
    await this.#call(`/zones/${zone.id}/dns_records`, z.unknown(), record)
  }
}
