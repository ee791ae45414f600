import { References } from '../archive/references.ts'
import { Stock } from '../billing/stock.ts'
import { Catalog } from '../checkpoints/catalog.ts'
import { Forks } from '../checkpoints/forks.ts'
import { DriveNames } from '../drives/names.ts'
import type { Env } from '../env.ts'
import type { Sealer } from '../secrecy/sealer.ts'
import { Vault } from '../secrets/vault.ts'
import { Contexts } from '../templates/contexts.ts'
import { Templates } from '../templates/templates.ts'
import { Volumes } from '../volumes/volumes.ts'
import { Registry } from './registry.ts'

const ID = 'project_v1/id'

/** All that a Project object stores. Changes to it that have no await between them commit together. */
export class Holdings {
  readonly env: Env
  readonly sql: SqlStorage
  readonly registry: Registry
  readonly vault: Vault
  readonly references: References
  readonly stock: Stock
  readonly catalog: Catalog
  readonly volumes: Volumes
  readonly drives: DriveNames
  readonly templates: Templates
  readonly contexts: Contexts
  readonly forks: Forks
  readonly sealer: Sealer
  /** Sets the alarm for whatever has come due. */
  readonly rearm: () => Promise<void>
  readonly #kv: SyncKvStorage

  constructor(env: Env, storage: DurableObjectStorage, sealer: Sealer, rearm: () => Promise<void>) {
    const { sql, kv } = storage
    this.env = env
    this.sql = sql
    this.rearm = rearm
    this.#kv = kv
    this.registry = new Registry(storage)
    this.vault = new Vault(kv, sealer)
    this.references = new References(sql, Number(env.SWEEP_SECONDS) * 1000)
    this.stock = new Stock(sql)
    this.catalog = new Catalog({ env, sql, sealer, references: this.references, stock: this.stock })
    this.volumes = new Volumes(sql, this.references, this.stock)
    this.drives = new DriveNames(sql)
    this.templates = new Templates(sql, this.references, this.stock)
    this.contexts = new Contexts(sql)
    this.forks = new Forks(this)
    this.sealer = sealer
  }

  /** Known from the project's first POST on, which comes before it has anything to store. */
  get projectId(): string {
    return this.#kv.get<string>(ID) ?? ''
  }

  set projectId(id: string) {
    if (this.projectId !== id) this.#kv.put(ID, id)
  }

  /** Frees all that a sandbox had. */
  readonly release = (sandboxId: string): void => {
    this.registry.release(sandboxId)
    this.references.release(sandboxId, Date.now())
    this.volumes.release(sandboxId)
    this.drives.keepOnly(sandboxId, [])
  }
}
