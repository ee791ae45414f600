import type { Checkpoint, ForkInput, PatchCheckpoint } from '../protocol/checkpoints.ts'
import { forkAt, type Sandbox } from './sandbox.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

const PATH = '/v1/checkpoints'

/** The project's checkpoints. `sandbox.checkpoint` takes one. */
export class Checkpoints {
  readonly #transport: Transport

  constructor(transport: Transport) {
    this.#transport = transport
  }

  /** Newest first, over all pages. `sandbox` is the id of the one that they were taken of. */
  list({ sandbox, ...options }: CallOptions & { sandbox?: string } = {}): AsyncGenerator<Checkpoint> {
    return this.#transport.items({ ...options, path: PATH, query: { sandbox } })
  }

  async get(idOrName: string, options?: CallOptions): Promise<Checkpoint> {
    return this.#transport.json({ ...options, method: 'GET', path: `${PATH}/${segment(idOrName)}` })
  }

  async update(idOrName: string, patch: PatchCheckpoint, options?: CallOptions): Promise<Checkpoint> {
    return this.#transport.json({ ...options, method: 'PATCH', path: `${PATH}/${segment(idOrName)}`, json: patch })
  }

  /** The copies have the settings that its sandbox had. */
  async fork(idOrName: string, options: ForkInput & CallOptions = {}): Promise<Sandbox[]> {
    return forkAt(this.#transport, `${PATH}/${segment(idOrName)}`, options)
  }

  async delete(idOrName: string, options?: CallOptions): Promise<void> {
    await this.#transport.delete({ ...options, path: `${PATH}/${segment(idOrName)}` }, 'checkpoint_not_found')
  }
}
