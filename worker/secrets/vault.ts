import { ApiError } from '../../protocol/errors.ts'
import type { Authority, LentSecret } from '../../protocol/host-network.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { placeholderOf, type PutSecret, type Secret } from '../../protocol/secrets.ts'
import { toTime } from '../database/database.ts'
import type { Sealer } from '../secrecy/sealer.ts'

const PREFIX = 'secret_v1/'
const AUTHORITY = 'authority_v1'

interface Stored {
  view: Secret
  /** The value with its hosts, so that nobody who can write to storage can bind it to others. */
  sealed: Uint8Array
}

export function noSecret(name: string): ApiError {
  return new ApiError('secret_not_found', `This project has no secret "${name.slice(0, 80)}".`)
}

/** A project's secrets and its certificate authority, encrypted. Only `lend` gives a value out. */
export class Vault {
  readonly #kv: SyncKvStorage
  readonly #sealer: Sealer
  #authority: Promise<Authority> | null = null

  constructor(kv: SyncKvStorage, sealer: Sealer) {
    this.#kv = kv
    this.#sealer = sealer
  }

  list(): Secret[] {
    return Array.from(this.#kv.list<Stored>({ prefix: PREFIX }), ([, { view }]) => view)
  }

  find(name: string): Secret | undefined {
    return this.#kv.get<Stored>(PREFIX + name)?.view
  }

  async put(name: string, { value, hosts, headers, expiresAt }: PutSecret): Promise<Secret> {
    const expiresAtMs = expiresAt === null ? null : Date.parse(expiresAt)
    const lent: LentSecret = { name, value, hosts, headers, expiresAtMs }
    const sealed = await this.#sealer.seal(lent)
    const earlier = this.find(name)
    if (!earlier && this.list().length >= LIMITS.secretsPerProject)
      throw new ApiError('quota_exceeded', `The project has ${LIMITS.secretsPerProject} secrets, which is its limit.`)
    const updatedAt = toTime(Date.now())
    const view: Secret = {
      name,
      hosts,
      headers,
      placeholder: placeholderOf(name),
      expiresAt: expiresAtMs === null ? null : toTime(expiresAtMs),
      createdAt: earlier?.createdAt ?? updatedAt,
      updatedAt,
    }
    this.#kv.put<Stored>(PREFIX + name, { view, sealed })
    return view
  }

  delete(name: string): void {
    if (!this.#kv.delete(PREFIX + name)) throw noSecret(name)
  }

  /** Leaves out those that do not exist. */
  lend(names: string[]): Promise<LentSecret[]> {
    const stored = names.flatMap((name) => this.#kv.get<Stored>(PREFIX + name) ?? [])
    return Promise.all(stored.map(({ sealed }) => this.#sealer.open<LentSecret>(sealed)))
  }

  /** Made when it is first needed, and never changed, since sleeping guests trust it. */
  authority(projectId: string): Promise<Authority> {
    const load = async (): Promise<Authority> => {
      const sealed = this.#kv.get<Uint8Array>(AUTHORITY)
      if (sealed) return this.#sealer.open(sealed)
      const { createAuthority } = await import('../../protocol/certificates.ts')
      const authority = await createAuthority(projectId)
      this.#kv.put(AUTHORITY, await this.#sealer.seal(authority))
      return authority
    }
    return (this.#authority ??= load().catch((error: unknown) => {
      this.#authority = null
      throw error
    }))
  }
}
