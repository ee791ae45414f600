import type { CreateKey, CreateProject, Key, NewKey, NewProject, PatchProject, Project } from '../protocol/accounts.ts'
import type { ErrorCode } from '../protocol/errors.ts'
import type { Host, HostStatus, NewHost } from '../protocol/hosts.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

export abstract class Collection<Item> {
  protected readonly transport: Transport
  protected abstract readonly path: string

  constructor(transport: Transport) {
    this.transport = transport
  }

  /** Newest first, over all pages. */
  list(options?: CallOptions): AsyncGenerator<Item> {
    return this.transport.items({ ...options, path: this.path })
  }
}

/** A collection whose items can be read and deleted. */
export abstract class Resources<Listed, Item> extends Collection<Listed> {
  protected abstract readonly goneCode: ErrorCode

  protected pathOf(reference: string, rest = ''): string {
    return `${this.path}/${segment(reference)}${rest}`
  }

  async get(reference: string, options?: CallOptions): Promise<Item> {
    return this.transport.json({ ...options, method: 'GET', path: this.pathOf(reference) })
  }

  async delete(reference: string, options?: CallOptions): Promise<void> {
    await this.transport.delete({ ...options, path: this.pathOf(reference) }, this.goneCode)
  }
}

/** A collection of work that goes on by itself, and comes to an end. */
export abstract class Jobs<Settings, Listed, Item extends { id: string; endedAt: string | null }> extends Resources<
  Listed,
  Item
> {
  /** Resolves at once. */
  start(settings: Settings, options?: CallOptions): Promise<Item> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: settings })
  }

  /** Resolves once it has ended, in whatever state. */
  async run(settings: Settings, options: CallOptions = {}): Promise<Item> {
    return this.wait((await this.start(settings, options)).id, { signal: options.signal })
  }

  /** As `run`, for one that has been started. `onProgress` is called every few seconds. */
  async wait(
    id: string,
    { signal, onProgress }: { signal?: AbortSignal; onProgress?: (item: Item) => void } = {},
  ): Promise<Item> {
    const query = { waitSeconds: onProgress ? 3 : 50 }
    for (;;) {
      const item = await this.transport.json<Item>({ method: 'GET', path: this.pathOf(id), query, signal })
      if (item.endedAt !== null) return item
      onProgress?.(item)
    }
  }

  /** One that has ended stays as it is. */
  async cancel(id: string, options?: CallOptions): Promise<Item> {
    return this.transport.json({ ...options, method: 'POST', path: this.pathOf(id, '/cancel') })
  }
}

/** The project's API keys. These calls need an `admin` key. */
export class Keys extends Collection<Key> {
  protected readonly path = '/v1/keys'

  /** The reply's `apiKey` cannot be read again. */
  create(key: Partial<CreateKey> = {}, options?: CallOptions): Promise<NewKey> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: key })
  }

  async revoke(id: string, options?: CallOptions): Promise<void> {
    await this.transport.delete({ ...options, path: `${this.path}/${segment(id)}` })
  }
}

/** These calls need the operator's key. */
export class Projects extends Collection<Project> {
  protected readonly path = '/v1/projects'

  create(project: Partial<CreateProject> & { name: string }, options?: CallOptions): Promise<NewProject> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: project })
  }

  async get(id: string, options?: CallOptions): Promise<Project> {
    return this.transport.json({ ...options, method: 'GET', path: `${this.path}/${segment(id)}` })
  }

  async update(id: string, patch: PatchProject, options?: CallOptions): Promise<Project> {
    return this.transport.json({ ...options, method: 'PATCH', path: `${this.path}/${segment(id)}`, json: patch })
  }

  /** For a project that has lost its last admin key. */
  async createKey(id: string, key: Partial<CreateKey> = {}, options?: CallOptions): Promise<NewKey> {
    return this.transport.json({ ...options, method: 'POST', path: `${this.path}/${segment(id)}/keys`, json: key })
  }
}

/** These calls need the operator's key. */
export class Hosts extends Collection<Host> {
  protected readonly path = '/v1/hosts'

  /** The reply's `joinToken` serves one hostd, within an hour. */
  add(host: { name: string; region?: string }, options?: CallOptions): Promise<NewHost> {
    return this.transport.json({ ...options, method: 'POST', path: this.path, json: host })
  }

  async renewToken(idOrName: string, options?: CallOptions): Promise<NewHost> {
    return this.transport.json({ ...options, method: 'POST', path: `${this.path}/${segment(idOrName)}/token` })
  }

  async get(idOrName: string, options?: CallOptions): Promise<HostStatus> {
    return this.transport.json({ ...options, method: 'GET', path: `${this.path}/${segment(idOrName)}` })
  }

  /** Resolves at once. The drain is over when `get` counts no more sandboxes. */
  async drain(idOrName: string, options?: CallOptions): Promise<HostStatus> {
    return this.transport.json({ ...options, method: 'POST', path: `${this.path}/${segment(idOrName)}/drain` })
  }

  async undrain(idOrName: string, options?: CallOptions): Promise<HostStatus> {
    return this.transport.json({ ...options, method: 'POST', path: `${this.path}/${segment(idOrName)}/undrain` })
  }

  /** Without `force`, it is refused while the host has sandboxes or warnings. */
  async remove(idOrName: string, { force, ...options }: CallOptions & { force?: boolean } = {}): Promise<void> {
    await this.transport.delete({ ...options, path: `${this.path}/${segment(idOrName)}`, query: { force } })
  }
}
