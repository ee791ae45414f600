import type { CreateSandboxInput, Sandbox as SandboxInfo, SandboxState } from '../protocol/sandboxes.ts'
import { Sandbox } from './sandbox.ts'
import { type CallOptions, type Request, segment, type Transport } from './transport.ts'

const PATH = '/v1/sandboxes'

export interface ListOptions {
  signal?: AbortSignal
  state?: SandboxState
  /** All must match. */
  labels?: Record<string, string>
}

export function toFilters(labels: Record<string, string> = {}): string[] {
  return Object.entries(labels).map(([key, value]) => `${key}:${value}`)
}

export class Sandboxes {
  readonly #transport: Transport

  constructor(transport: Transport) {
    this.#transport = transport
  }

  /** Resolves when it is ready for commands. */
  create(settings: CreateSandboxInput = {}, options?: CallOptions): Promise<Sandbox> {
    return this.#forSandbox({ ...options, method: 'POST', path: PATH, json: settings })
  }

  /** The sandbox of that name as it is, or else a new one. Callers that race get the same one. */
  getOrCreate(settings: CreateSandboxInput & { name: string }, options?: CallOptions): Promise<Sandbox> {
    return this.#forSandbox({ ...options, method: 'POST', path: PATH, query: { existing: 'reuse' }, json: settings })
  }

  async get(idOrName: string, options?: CallOptions): Promise<Sandbox> {
    return this.#forSandbox({ ...options, method: 'GET', path: `${PATH}/${segment(idOrName)}` })
  }

  /** Newest first, over all pages. It may lag by seconds. */
  async *list({ state, labels, signal }: ListOptions = {}): AsyncGenerator<Sandbox> {
    const infos = this.#transport.items<SandboxInfo>({ path: PATH, query: { state, label: toFilters(labels) }, signal })
    for await (const info of infos) yield new Sandbox(this.#transport, info)
  }

  async delete(idOrName: string, options?: CallOptions): Promise<void> {
    // By id, so that a retry cannot delete a new sandbox that has taken the name.
    await (await this.get(idOrName, options)).delete(options)
  }

  /** Deletes every sandbox that has all of these labels, and returns how many. */
  async deleteByLabels(labels: Record<string, string>, options?: CallOptions): Promise<number> {
    const request: Request = { ...options, method: 'DELETE', path: PATH, query: { label: toFilters(labels) } }
    for (let total = 0; ;) {
      const { deleted, isLast } = await this.#transport.call(request, async (response) =>
        response.status === 204
          ? { deleted: Number(response.headers.get('Catnap-Deleted')), isLast: true }
          : { deleted: Number(JSON.parse(await response.text()).deleted), isLast: false },
      )
      total += deleted
      if (isLast) return total
    }
  }

  async #forSandbox(request: Request): Promise<Sandbox> {
    return new Sandbox(this.#transport, await this.#transport.json<SandboxInfo>(request))
  }
}
