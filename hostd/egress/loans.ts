import type { z } from 'zod'
import { Har } from '../../protocol/har.ts'
import type { Tenancy } from '../../protocol/host-archive.ts'
import { Loan, LOAN_MS } from '../../protocol/host-network.ts'
import type { WorkerClient } from '../control/worker-client.ts'
import type { Tenant } from '../machines/records.ts'
import { Tape } from './tape.ts'

/** Values that are loaded once for all who ask, and dropped a minute after they were asked for. */
class Shelf<Value> {
  readonly #entries = new Map<string, { projectId: string; value: Promise<Value> }>()

  get(projectId: string, key: string, load: () => Promise<Value>): Promise<Value> {
    const known = this.#entries.get(key)
    if (known) return known.value
    const entry = { projectId, value: load() }
    const drop = (): unknown => this.#entries.get(key) === entry && this.#entries.delete(key)
    this.#entries.set(key, entry)
    entry.value.catch(drop)
    setTimeout(drop, LOAN_MS).unref()
    return entry.value
  }

  clear(projectId: string): void {
    for (const [key, entry] of this.#entries) if (entry.projectId === projectId) this.#entries.delete(key)
  }
}

/** What the Worker lends this host for its sandboxes. None of it is ever written down. */
export class Loans {
  readonly #worker: WorkerClient
  readonly #loans = new Shelf<Loan>()
  readonly #tapes = new Shelf<Tape>()

  constructor(worker: WorkerClient) {
    this.#worker = worker
  }

  /** The project's authority, and the secrets that the sandbox's settings name. */
  loanOf({ id, projectId, epoch, settings }: Tenant): Promise<Loan> {
    const key = `${id} ${epoch} ${settings.networkVersion} ${settings.secrets.join()}`
    return this.#loans.get(projectId, key, () => this.#ask('loan', { sandboxId: id, epoch }, Loan))
  }

  /** Shared by the project's sandboxes, of which a thousand may replay one recording. */
  tapeOf({ id, projectId, epoch }: Tenant, name: string): Promise<Tape> {
    const request = { sandboxId: id, epoch, name }
    return this.#tapes.get(
      projectId,
      `${projectId} ${name}`,
      async () => new Tape(await this.#ask('recording', request, Har)),
    )
  }

  /** For a project whose secrets or recordings have changed. */
  recall(projectId: string): void {
    this.#loans.clear(projectId)
    this.#tapes.clear(projectId)
  }

  #ask<Schema extends z.ZodType>(what: string, request: Tenancy, schema: Schema): Promise<z.infer<Schema>> {
    return this.#worker.post(`/internal/hosts/${what}`, request, schema)
  }
}
