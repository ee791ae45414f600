import { ApiError } from '../../protocol/errors.ts'
import type { Authority, LentSecret } from '../../protocol/host-network.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { type GithubApp, placeholderOf, type PutSecret, type Secret } from '../../protocol/secrets.ts'
import { toTime } from '../database/database.ts'
import type { Sealer } from '../secrecy/sealer.ts'
import { AppTokens, importAppKey } from './github-app.ts'

const PREFIX = 'secret_v1/'
const AUTHORITY = 'authority_v1'

interface Stored {
  view: Secret
  /** The value with its hosts, so that nobody who can write to storage can bind it to others. */
  sealed: Uint8Array
}

type Sealed = LentSecret & { app?: GithubApp }

export function noSecret(name: string): ApiError {
  return new ApiError('secret_not_found', `This project has no secret "${name.slice(0, 80)}".`)
}

/** A project's secrets and its certificate authority, encrypted. Only `lend` gives a value out. */
export class Vault {
  readonly #kv: SyncKvStorage
  readonly #sealer: Sealer
  readonly #tokens = new AppTokens()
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

  async put(name: string, { hosts, headers, expiresAt, ...content }: PutSecret): Promise<Secret> {
    const expiresAtMs = expiresAt === null ? null : Date.parse(expiresAt)
    if (content.kind === 'github-app') await importAppKey(content.privateKey)
    const kept = content.kind === 'github-app' ? { value: '', app: content } : { value: content.value }
    const sealed = await this.#sealer.seal({ name, hosts, headers, expiresAtMs, ...kept } satisfies Sealed)
    const earlier = this.find(name)
    if (!earlier && this.list().length >= LIMITS.secretsPerProject)
      throw new ApiError('quota_exceeded', `The project has ${LIMITS.secretsPerProject} secrets, which is its limit.`)
    const updatedAt = toTime(Date.now())
    const view: Secret = {
      name,
      kind: content.kind ?? 'value',
      hosts,
      headers,
      placeholder: placeholderOf(name),
      expiresAt: expiresAtMs === null ? null : toTime(expiresAtMs),
      createdAt: earlier?.createdAt ?? updatedAt,
      updatedAt,
    }
    this.#kv.put<Stored>(PREFIX + name, { view, sealed })
    this.#tokens.forget(name)
    return view
  }

  delete(name: string): void {
    if (!this.#kv.delete(PREFIX + name)) throw noSecret(name)
    this.#tokens.forget(name)
  }

  /** Leaves out those that do not exist. */
  lend(names: string[]): Promise<LentSecret[]> {
    const stored = names.flatMap((name) => this.#kv.get<Stored>(PREFIX + name) ?? [])
    return Promise.all(stored.map(async ({ sealed }) => this.#toLent(await this.#sealer.open<Sealed>(sealed))))
  }

  /** Of an app, only a token. */
  async #toLent({ app, ...secret }: Sealed): Promise<LentSecret> {
    if (!app || (secret.expiresAtMs ?? Infinity) <= Date.now()) return secret
    const token = await this.#tokens.of(secret.name, app)
    if ('problem' in token) return { ...secret, ...token }
    return { ...secret, value: token.value, expiresAtMs: Math.min(secret.expiresAtMs ?? Infinity, token.expiresAtMs) }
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
