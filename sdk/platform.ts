import type { Health } from '../protocol/health.ts'
import type { CallOptions, Transport } from './transport.ts'

/** These calls need the operator's key. */
export class Platform {
  readonly #transport: Transport

  constructor(transport: Transport) {
    this.#transport = transport
  }

  /** Rejects with `unavailable`, naming the components that do not work. */
  health(options?: CallOptions): Promise<Health> {
    return this.#transport.json({ ...options, method: 'GET', path: '/v1/health' })
  }

  /** In Prometheus's text format. */
  metrics(options?: CallOptions): Promise<string> {
    return this.#transport.call({ ...options, method: 'GET', path: '/v1/metrics' }, (response) => response.text())
  }
}
