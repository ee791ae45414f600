import type { Volume } from '../protocol/mounts.ts'
import { Resources } from './management.ts'
import type { CallOptions } from './transport.ts'

/** Disks that outlive sandboxes. A sandbox gets one through its `mounts`. */
export class Volumes extends Resources<Volume, Volume> {
  protected readonly path = '/v1/volumes'
  protected readonly goneCode = 'volume_not_found'

  create(volume: { name: string; sizeMiB?: number }, options?: CallOptions): Promise<Volume> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: volume })
  }
}
