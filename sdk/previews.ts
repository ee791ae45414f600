import type { CreatePreviewInput, NewPreview, Preview } from '../protocol/previews.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

/** URLs for a sandbox's ports. A request to one wakes the sandbox, and these calls do not. */
export class Previews {
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport
    this.#path = `${sandboxPath}/previews`
  }

  /** The reply's `token` and `browserUrl` cannot be read again. */
  create(preview: CreatePreviewInput, options?: CallOptions): Promise<NewPreview> {
    return this.#transport.json({ ...options, method: 'POST', path: this.#path, json: preview })
  }

  list(options?: CallOptions): Promise<Preview[]> {
    return this.#transport.all({ ...options, path: this.#path })
  }

  /** Revokes its token, and cuts the connections that were made with it. */
  async delete(id: string, options?: CallOptions): Promise<void> {
    await this.#transport.delete({ ...options, path: `${this.#path}/${segment(id)}` }, 'preview_not_found')
  }
}
