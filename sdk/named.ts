// What a project stores under names of its own choice.
import type { ErrorCode } from '../protocol/errors.ts'
import type { Har, Recording } from '../protocol/har.ts'
import type { PutSecretInput, Secret } from '../protocol/secrets.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

abstract class Named<Given, Listed, Read> {
  readonly #transport: Transport
  protected abstract readonly path: string
  protected abstract readonly goneCode: ErrorCode

  constructor(transport: Transport) {
    this.#transport = transport
  }

  list(options?: CallOptions): Promise<Listed[]> {
    return this.#transport.all({ ...options, path: this.path })
  }

  async get(name: string, options?: CallOptions): Promise<Read> {
    return this.#transport.json({ ...options, method: 'GET', path: `${this.path}/${segment(name)}` })
  }

  /** Replaces one of that name, also for the sandboxes that are using it. */
  async set(name: string, content: Given, options?: CallOptions): Promise<Listed> {
    return this.#transport.json({ ...options, method: 'PUT', path: `${this.path}/${segment(name)}`, json: content })
  }

  async delete(name: string, options?: CallOptions): Promise<void> {
    await this.#transport.delete({ ...options, path: `${this.path}/${segment(name)}` }, this.goneCode)
  }
}

/** A secret's value can never be read again. */
export class Secrets extends Named<PutSecretInput, Secret, Secret> {
  protected readonly path = '/v1/secrets'
  protected readonly goneCode = 'secret_not_found'
}

/** HAR files, for rules with the action `replay`. */
export class Recordings extends Named<{ log: { entries: unknown[] } }, Recording, Har> {
  protected readonly path = '/v1/recordings'
  protected readonly goneCode = 'recording_not_found'
}
