import type { ErrorCode } from '../protocol/errors.ts'
import type { Page } from '../protocol/fields.ts'
import { randomText } from '../protocol/ids.ts'
import { CatnapError, errorOf, hasCode } from './errors.ts'
import type { SocketClass } from './session/socket.ts'

const FIRST_PAUSE_MS = 200
/** A refusal that asks for a longer wait than this is the caller's to handle. */
const MAX_PAUSE_MS = 5000

/**
 * Node ends the unread body of a response that is garbage collected, and its reader then sees no bytes and no error.
 * So each response lives as long as its body.
 */
const responsesByBody = new WeakMap<ReadableStream<Uint8Array>, Response>()

export interface CallOptions {
  /** Stops the waiting. A command that has started goes on. */
  signal?: AbortSignal
  /** For a POST. By default each call gets a new one, which its retries share. */
  idempotencyKey?: string
}

export interface Request extends CallOptions {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE'
  path: string
  /** An array repeats its name, and what is undefined is left out. */
  query?: Record<string, unknown>
  json?: unknown
  body?: Uint8Array<ArrayBuffer>
  headers?: Record<string, string>
}

export interface TransportSettings {
  url: string
  key: string | undefined
  /** The variable to set if there is no key. */
  keyVariable: string
  fetch: typeof fetch
  WebSocket?: SocketClass
  maxRetries: number
}

export function pause(ms: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve) => {
    const end = (): void => {
      clearTimeout(timer)
      signal?.removeEventListener('abort', end)
      resolve()
    }
    const timer = setTimeout(end, ms)
    signal?.addEventListener('abort', end)
  })
}

export function backoffMs(failures: number): number {
  return Math.min(MAX_PAUSE_MS, FIRST_PAUSE_MS * 2 ** failures) * (0.5 + Math.random() / 2)
}

export function mayPass({ code, status = 0 }: CatnapError): boolean {
  return (
    code === 'connection_failed' || status === 429 || status === 503 || (code === 'unexpected_reply' && status >= 500)
  )
}

/** How long to wait before trying again, or null if that would not help. */
function pauseAfter(error: CatnapError, failures: number): number | null {
  const askedMs = (error.retryAfterSeconds ?? 0) * 1000
  return mayPass(error) && askedMs <= MAX_PAUSE_MS ? Math.max(askedMs, backoffMs(failures)) : null
}

function describeCause(error: unknown): string {
  if (!(error instanceof Error)) return String(error)
  return error.cause instanceof Error && error.cause.message ? error.cause.message : error.message
}

/** Requests, retries and the waiting after a 202. Every request that it repeats is safe to repeat. */
export class Transport {
  readonly #settings: TransportSettings

  constructor(settings: TransportSettings) {
    this.#settings = settings
  }

  /** All but the key. */
  get server(): Omit<TransportSettings, 'key' | 'keyVariable'> {
    const { url, fetch, WebSocket, maxRetries } = this.#settings
    return { url, fetch, WebSocket, maxRetries }
  }

  json<Result>(request: Request): Promise<Result> {
    return this.call(request, async (response) => JSON.parse(await response.text()))
  }

  stream(request: Request): Promise<ReadableStream<Uint8Array>> {
    return this.call(request, async (response) => {
      const body = response.body ?? new Blob([]).stream()
      responsesByBody.set(body, response)
      return body
    })
  }

  /** If a try was cut off and the next finds nothing to delete, then the first one worked. */
  async delete(request: Omit<Request, 'method'>, goneCode: ErrorCode = 'not_found'): Promise<void> {
    let mayHaveWorked = false
    const onRetry = ({ status }: CatnapError): void => {
      mayHaveWorked ||= status !== 429
    }
    try {
      await this.call({ ...request, method: 'DELETE' }, (response) => response.text(), onRetry)
    } catch (error) {
      if (!(mayHaveWorked && hasCode(error, goneCode))) throw error
    }
  }

  async all<Item>(request: Omit<Request, 'method'>): Promise<Item[]> {
    const all: Item[] = []
    for await (const item of this.items<Item>(request)) all.push(item)
    return all
  }

  async *items<Item>(request: Omit<Request, 'method'>): AsyncGenerator<Item> {
    let cursor: string | undefined
    do {
      const page: Page<Item> = await this.json({ ...request, method: 'GET', query: { ...request.query, cursor } })
      yield* page.items
      cursor = page.nextCursor ?? undefined
    } while (cursor)
  }

  /** `read` is part of each try, so a reply that is cut off is asked for again. */
  async call<Result>(
    first: Request,
    read: (response: Response) => Promise<Result>,
    onRetry?: (error: CatnapError) => void,
  ): Promise<Result> {
    const { signal } = first
    const idempotencyKey = first.method === 'POST' ? (first.idempotencyKey ?? randomText(32)) : undefined
    let request: Request = { ...first, idempotencyKey }
    for (let failures = 0; ;) {
      signal?.throwIfAborted()
      const [url, init] = this.#prepare(request)
      try {
        const response = await this.#settings.fetch(url, init)
        if (!response.ok) throw await errorOf(response)
        // A 202 that names no call to wait for is the reply itself.
        const pending = response.status === 202 ? JSON.parse(await response.clone().text()).pending : undefined
        if (pending === undefined) return await read(response)
        // The path alone, so that the key goes nowhere but to the configured server.
        const { pathname } = new URL(pending)
        request = { method: 'GET', path: pathname, signal }
        failures = 0
      } catch (thrown) {
        signal?.throwIfAborted()
        const error = this.#classify(thrown)
        const pauseMs = failures < this.#settings.maxRetries ? pauseAfter(error, failures++) : null
        if (pauseMs === null) throw error
        onRetry?.(error)
        await pause(pauseMs, signal)
      }
    }
  }

  #classify(thrown: unknown): CatnapError {
    const { url } = this.#settings
    if (thrown instanceof CatnapError) return thrown
    if (thrown instanceof SyntaxError)
      return new CatnapError('unexpected_reply', `${url} did not answer in JSON.`, { cause: thrown })
    return new CatnapError('connection_failed', `The connection to ${url} failed: ${describeCause(thrown)}`, {
      cause: thrown,
    })
  }

  #prepare({
    method,
    path,
    query = {},
    json,
    body,
    signal,
    idempotencyKey,
    ...request
  }: Request): [string, RequestInit] {
    const { url, key, keyVariable } = this.#settings
    if (!key) throw new CatnapError('not_configured', `There is no key for ${url}. Set ${keyVariable}.`)
    if (!/^[!-~]+$/.test(key))
      throw new CatnapError('not_configured', `The key has a space or another stray character. Check ${keyVariable}.`)
    const pairs = Object.entries(query).flatMap(([name, value]) =>
      [value ?? []]
        .flat()
        .map((each): [string, string] => [name, typeof each === 'string' ? each : JSON.stringify(each)]),
    )
    const search = pairs.length > 0 ? `?${new URLSearchParams(pairs).toString()}` : ''
    const headers = new Headers({ ...request.headers, Authorization: `Bearer ${key}` })
    if (idempotencyKey !== undefined) headers.set('Idempotency-Key', idempotencyKey)
    if (json !== undefined) headers.set('Content-Type', 'application/json')
    return [url + path + search, { method, headers, signal, body: json === undefined ? body : JSON.stringify(json) }]
  }
}

/** An id or name as one segment of a path. URLs resolve dots and an empty text would name the collection. */
export function segment(reference: string): string {
  if (/^\.{0,2}$/.test(reference)) throw new CatnapError('invalid_request', `"${reference}" is not an id or a name.`)
  return encodeURIComponent(reference)
}
