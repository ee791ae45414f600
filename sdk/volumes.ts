import type { Volume } from '../protocol/mounts.ts'
import { Collection } from './management.ts'
import { type CallOptions, segment } from './transport.ts'

/** Disks that outlive sandboxes. A sandbox gets one through its `mounts`. */
export class Volumes extends Collection<Volume> {
  protected readonly path = '/v1/volumes'

  create(volume: { name: string; sizeMiB?: number }, options?: CallOptions): Promise<Volume> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: volume })
  }

  async get(idOrName: string, options?: CallOptions): Promise<Volume> {
    return this.transport.json({ ...options, method: 'GET', path: `${this.path}/${segment(idOrName)}` })
  }

  async delete(idOrName: string, options?: CallOptions): Promise<void> {
    await this.transport.delete({ ...options, path: `${this.path}/${segment(idOrName)}` }, 'volume_not_found')
  }
}
