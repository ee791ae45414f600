import { Agent, type Dispatcher, request } from 'undici'
import type { z } from 'zod'
import { ApiError, errorFromReply, messageOf } from '../../protocol/errors.ts'
import { sign, type SigningKey } from '../../protocol/signing.ts'

const TIMEOUT_MS = { call: 10_000, transfer: 90_000 }

export interface HostIdentity {
  hostId: string
  key: SigningKey
  /** Differs for each join, and so for each life of the host's folder. */
  incarnation: string
}

interface Sending {
  method: Dispatcher.HttpMethod
  target: string
  body: Uint8Array | null
  headers: Record<string, string>
  timeoutMs: number
  signal?: AbortSignal
}

/** hostd's calls to the Worker. Whatever may pass by itself is `unavailable`. */
export class WorkerClient {
  readonly #url: string
  readonly #agent = new Agent({ connectTimeout: TIMEOUT_MS.call })
  readonly #identity = Promise.withResolvers<HostIdentity>()

  constructor(url: string) {
    this.#url = url
  }

  /** Once the host has joined. Signed calls wait for it. */
  identify(identity: HostIdentity): void {
    this.#identity.resolve(identity)
  }

  /** Only joining is done without a signature. */
  async post<Schema extends z.ZodType>(
    target: string,
    payload: object,
    schema: Schema,
    { isSigned = true } = {},
  ): Promise<z.infer<Schema>> {
    const body = new TextEncoder().encode(JSON.stringify(payload))
    const headers = { 'content-type': 'application/json', ...(isSigned && (await this.#sign('POST', target, body))) }
    const reply = await this.#send({ method: 'POST', target, body, headers, timeoutMs: TIMEOUT_MS.call })
    return schema.parse(JSON.parse(reply.toString()))
  }

  /** For bytes, which only the transport protects. */
  async transfer(method: 'GET' | 'PUT', target: string, body: Buffer | null, signal?: AbortSignal): Promise<Buffer> {
    const headers = await this.#sign(method, target, null)
    return this.#send({ method, target, body, headers, timeoutMs: TIMEOUT_MS.transfer, signal })
  }

  async #sign(method: string, target: string, body: Uint8Array<ArrayBuffer> | null): Promise<Record<string, string>> {
    const { hostId, key } = await this.#identity.promise
    return { authorization: await sign(key, { hostId, to: 'worker', method, target, body }, 0) }
  }

  async #send({ target, timeoutMs, ...options }: Sending): Promise<Buffer> {
    const limits = { headersTimeout: timeoutMs, bodyTimeout: timeoutMs }
    try {
      const reply = await request(new URL(target, this.#url), { ...options, ...limits, dispatcher: this.#agent })
      const bytes = Buffer.from(await reply.body.arrayBuffer())
      if (reply.statusCode !== 200) throw errorFromReply('The Worker', reply.statusCode, bytes.toString())
      return bytes
    } catch (error) {
      options.signal?.throwIfAborted()
      if (error instanceof ApiError) throw error
      throw new ApiError('unavailable', `The host cannot reach the Worker (${messageOf(error)}). Try again.`, {
        cause: error,
      })
    }
  }
}
