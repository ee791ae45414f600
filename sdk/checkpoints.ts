import type { Checkpoint, ForkInput, PatchCheckpoint } from '../protocol/checkpoints.ts'
import { Resources } from './management.ts'
import { forkAt, type Sandbox } from './sandbox.ts'
import type { CallOptions } from './transport.ts'

/** The project's checkpoints. `sandbox.checkpoint` takes one. */
export class Checkpoints extends Resources<Checkpoint, Checkpoint> {
  protected readonly path = '/v1/checkpoints'
  protected readonly goneCode = 'checkpoint_not_found'

  /** Newest first, over all pages. `sandbox` is the id of the one that they were taken of. */
  override list({ sandbox, ...options }: CallOptions & { sandbox?: string } = {}): AsyncGenerator<Checkpoint> {
    return this.transport.items({ ...options, path: this.path, query: { sandbox } })
  }

  async update(idOrName: string, patch: PatchCheckpoint, options?: CallOptions): Promise<Checkpoint> {
    return this.transport.json({ ...options, method: 'PATCH', path: this.pathOf(idOrName), json: patch })
  }

  /** The copies have the settings that its sandbox had. */
  async fork(idOrName: string, options: ForkInput & CallOptions = {}): Promise<Sandbox[]> {
    return forkAt(this.transport, this.pathOf(idOrName), options)
  }
}
