import type { AwakeLease, TakeLease } from '../protocol/leases.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

/** Leases keep a sandbox awake until they run out, so a caller that dies cannot leave it running. */
export class Leases {
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport
    this.#path = `${sandboxPath}/leases`
  }

  take(lease: TakeLease, options?: CallOptions): Promise<AwakeLease> {
    return this.#transport.json({ ...options, method: 'POST', path: this.#path, json: lease })
  }

  /** Wakes nothing. */
  list(options?: CallOptions): Promise<AwakeLease[]> {
    return this.#transport.all({ ...options, path: this.#path })
  }

  async renew(id: string, { seconds, ...options }: CallOptions & { seconds: number }): Promise<AwakeLease> {
    return this.#transport.json({ ...options, method: 'PUT', path: `${this.#path}/${segment(id)}`, json: { seconds } })
  }

  async release(id: string, options?: CallOptions): Promise<void> {
    await this.#transport.delete({ ...options, path: `${this.#path}/${segment(id)}` }, 'lease_not_found')
  }
}
