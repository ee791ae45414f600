import { DurableObject } from 'cloudflare:workers'
import type { Loan } from '../../protocol/host-network.ts'
import { newId } from '../../protocol/ids.ts'
import type { PutSecret, Secret } from '../../protocol/secrets.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import { type Call, Calls, type Try } from '../calls/calls.ts'
import type { Env } from '../env.ts'
import type { HostRoute } from '../hosts/host-client.ts'
import { addHost, renewHostToken } from '../hosts/hosts.ts'
import { attempt, type Outcome, type Reply, reply, unwrap } from '../http/outcome.ts'
import { storeKey } from '../keys/keys.ts'
import { checkReferences, type References, requireApart } from '../network/references.ts'
import { Library } from '../recordings/library.ts'
import { Sealer } from '../secrecy/sealer.ts'
import { Borrowers } from '../secrets/borrowers.ts'
import { noSecret, Vault } from '../secrets/vault.ts'
import type { CreateSandboxOperation, ProjectOperation } from './operations.ts'
import { storeProject } from './projects.ts'
import { Registry } from './registry.ts'

/** A reservation that is this old without word from its sandbox is looked into. */
const CONFIRM_WITHIN_MS = 30_000
const REUSE_RETRY_MS = 50

/** Owns a project's names, quota and secrets, and the calls that belong to no one sandbox. */
export class ProjectObject extends DurableObject<Env> {
  readonly #registry = new Registry(this.ctx.storage)
  readonly #sealer = new Sealer(this.env, this.ctx.id)
  readonly #vault = new Vault(this.ctx.storage.kv, this.#sealer)
  readonly #borrowers = new Borrowers(this.env, this.ctx.storage.kv)
  readonly #calls = new Calls<ProjectOperation>(this.ctx.storage, this.#sealer, (operation, context) =>
    this.#perform(operation, context),
  )

  start(call: Call, operation: ProjectOperation): Promise<Outcome<Reply | null>> {
    return attempt(() => this.#calls.start(call, operation))
  }

  follow(callId: string): Promise<Outcome<Reply | null>> {
    return attempt(() => this.#calls.follow(callId))
  }

  setQuota(maxSandboxes: number): void {
    this.#registry.setQuota(maxSandboxes)
  }

  resolve(name: string): string | undefined {
    return this.#registry.resolve(name)
  }

  claimName(sandboxId: string, name: string): Promise<Outcome<void>> {
    return attempt(() => this.#registry.claimName(sandboxId, name))
  }

  keepOnlyName(sandboxId: string, name: string | null): void {
    this.#registry.keepOnlyName(sandboxId, name)
  }

  release(sandboxId: string): void {
    this.#registry.release(sandboxId)
  }

  secrets(): Secret[] {
    return this.#vault.list()
  }

  secret(name: string): Promise<Outcome<Secret>> {
    return attempt(() => this.#vault.find(name) ?? Promise.reject(noSecret(name)))
  }

  putSecret(projectId: string, name: string, secret: PutSecret): Promise<Outcome<Secret>> {
    return attempt(async () => {
      const stored = await this.#vault.put(name, secret)
      await this.recall(projectId)
      return stored
    })
  }

  deleteSecret(projectId: string, name: string): Promise<Outcome<void>> {
    return attempt(() => {
      this.#vault.delete(name)
      return this.recall(projectId)
    })
  }

  /** For a host whose right to these secrets the sandbox's object has confirmed. */
  async lend(projectId: string, route: HostRoute, names: string[]): Promise<Loan> {
    this.#borrowers.note(route)
    return { authority: await this.#vault.authority(projectId), secrets: await this.#vault.lend(names) }
  }

  noteBorrower(route: HostRoute): void {
    this.#borrowers.note(route)
  }

  recall(projectId: string): Promise<void> {
    return this.#borrowers.recall(projectId)
  }

  checkReferences(projectId: string, references: References): Promise<Outcome<void>> {
    return attempt(() => checkReferences(references, this.#vault, new Library(this.env, projectId)))
  }

  /** Frees what a create reserved if the Worker died before the sandbox heard of it. */
  override async alarm(): Promise<void> {
    // First, so that a failure below does not end the checks.
    if (this.#registry.unconfirmed(Date.now()).length > 0)
      await setAlarmBy(this.ctx.storage, Date.now() + CONFIRM_WITHIN_MS)
    await this.#calls.sweep()
    const overdueMs = Date.now() - CONFIRM_WITHIN_MS
    for (const id of this.#registry.unconfirmed(overdueMs)) {
      if (await this.env.SANDBOXES.getByName(id).exists()) this.#registry.confirm(id)
      // Asked again, since a retry of the create may have come in meanwhile.
      else if (this.#registry.unconfirmed(overdueMs).includes(id)) this.#registry.release(id)
    }
  }

  async #perform(operation: ProjectOperation, context: Try<ProjectOperation>): Promise<Reply | null> {
    switch (operation.kind) {
      case 'createSandbox':
        return this.#createSandbox(operation, context)
      case 'createKey':
        return reply(await storeKey(this.env, operation.key), 201)
      case 'createProject':
        return reply(await storeProject(this.env, operation.project, operation.key), 201)
      case 'addHost':
        return reply(await addHost(this.env, operation.host), 201)
      default:
        return reply(await renewHostToken(this.env, operation.host))
    }
  }

  async #createSandbox(operation: CreateSandboxOperation, context: Try<ProjectOperation>): Promise<Reply | null> {
    const { projectId, settings, reuse } = operation
    let { sandboxId } = operation
    requireApart(settings.env, settings.secrets)
    unwrap(await this.checkReferences(projectId, settings))
    const { certificate } = await this.#vault.authority(projectId)
    // An earlier try failed and was cleared away, and the id of a deleted sandbox is never used again.
    if (!context.isFirst && !this.#registry.has(sandboxId)) {
      sandboxId = newId('sandbox')
      await context.revise({ ...operation, sandboxId })
    }
    while (!this.#registry.has(sandboxId)) {
      const existingId = reuse && settings.name !== null ? this.#registry.resolve(settings.name) : undefined
      if (existingId === undefined) {
        this.#registry.reserve(sandboxId, settings.name)
        await setAlarmBy(this.ctx.storage, Date.now() + CONFIRM_WITHIN_MS)
        break
      }
      const existing = unwrap(
        await this.env.SANDBOXES.getByName(existingId).getOnceCreated({ projectId, name: settings.name }),
      )
      if (existing) return existing
      // It is on its way in or out, so the name will soon be its own or free.
      if (Date.now() > context.deadlineMs) return null
      await scheduler.wait(REUSE_RETRY_MS)
    }
    if (!context.isFirst) this.#registry.renew(sandboxId)
    const created = unwrap(
      await this.env.SANDBOXES.getByName(sandboxId).create(
        { id: sandboxId, projectId, authority: certificate },
        settings,
      ),
    )
    this.#registry.confirm(sandboxId)
    return created
  }
}
