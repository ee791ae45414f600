import type { Service, ServiceSettings } from '../protocol/services.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

/** A sandbox's named processes, which it keeps running. Their output is that of `processId`. */
export class Services {
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport
    this.#path = `${sandboxPath}/services`
  }

  list(options?: CallOptions): Promise<Service[]> {
    return this.#transport.all({ ...options, path: this.#path })
  }

  async get(name: string, options?: CallOptions): Promise<Service> {
    return this.#transport.json({ ...options, method: 'GET', path: this.#pathOf(name) })
  }

  /** Starts it. One of that name with other settings is stopped first. */
  async set(name: string, settings: ServiceSettings, options?: CallOptions): Promise<Service> {
    return this.#transport.json({ ...options, method: 'PUT', path: this.#pathOf(name), json: settings })
  }

  /** Resolves once its port takes connections. It fails with `service_not_ready` after 60 s, or if it never can. */
  async wait(
    name: string,
    { timeoutSeconds, ...options }: CallOptions & { timeoutSeconds?: number } = {},
  ): Promise<Service> {
    return this.#transport.json({
      ...options,
      method: 'POST',
      path: `${this.#pathOf(name)}/wait`,
      json: { timeoutSeconds },
    })
  }

  async restart(name: string, options?: CallOptions): Promise<Service> {
    return this.#transport.json({ ...options, method: 'POST', path: `${this.#pathOf(name)}/restart` })
  }

  async remove(name: string, options?: CallOptions): Promise<void> {
    await this.#transport.delete({ ...options, path: this.#pathOf(name) }, 'service_not_found')
  }

  #pathOf(name: string): string {
    return `${this.#path}/${segment(name)}`
  }
}
