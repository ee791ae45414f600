import { DurableObject } from 'cloudflare:workers'
import type { CreateProject } from '../../protocol/accounts.ts'
import type { Checkpoint, CheckpointQuery, PatchCheckpoint } from '../../protocol/checkpoints.ts'
import type { Drive } from '../../protocol/drives.ts'
import type { Page, PageQuery } from '../../protocol/fields.ts'
import type { BlobRequest, Grant } from '../../protocol/host-archive.ts'
import type { Loan } from '../../protocol/host-network.ts'
import type { Mount, Volume } from '../../protocol/mounts.ts'
import type { PutSecret, Secret } from '../../protocol/secrets.ts'
import type { Blob } from '../../protocol/snapshots.ts'
import type { Template } from '../../protocol/templates.ts'
import { grantsFor, requirePinned, setOf } from '../archive/archive.ts'
import type { BlobSet } from '../archive/references.ts'
import type { Identity } from '../auth/authorize.ts'
import { ledgerOf } from '../billing/ledger.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import { type Call, Calls } from '../calls/calls.ts'
import type { CheckpointDraft } from '../checkpoints/catalog.ts'
import type { ForkOrder } from '../checkpoints/forks.ts'
import type { Env } from '../env.ts'
import type { HostRoute } from '../hosts/host-client.ts'
import { attempt, logFailure, type Outcome, type Reply } from '../http/outcome.ts'
import { checkReferences, type References } from '../network/references.ts'
import { Library } from '../recordings/library.ts'
import type { AttachedVolume, Attachments, Likeness } from '../sandboxes/birth.ts'
import { notFound } from '../sandboxes/record.ts'
import { Sealer } from '../secrecy/sealer.ts'
import { Borrowers } from '../secrets/borrowers.ts'
import { noSecret } from '../secrets/vault.ts'
import { finishBuild } from '../templates/builds.ts'
import type { BuiltRecipe, Ending } from '../templates/templates.ts'
import type { Parting } from '../volumes/volumes.ts'
import { perform } from './actions.ts'
import { Holdings } from './holdings.ts'
import type { ProjectOperation } from './operations.ts'
import { finishWork, nextWorkMs } from './upkeep.ts'

const RETRY_MS = 20_000

/** Owns a project's names, quota, secrets, checkpoints, volumes, templates and blobs, and the calls that belong to no one sandbox. */
export class ProjectObject extends DurableObject<Env> {
  readonly #sealer = new Sealer(this.env, this.ctx.id)
  readonly #holdings: Holdings = new Holdings(this.env, this.ctx.storage, this.#sealer, () => this.#rearm())
  readonly #registry = this.#holdings.registry
  readonly #vault = this.#holdings.vault
  readonly #blobs = this.#holdings.references
  readonly #catalog = this.#holdings.catalog
  readonly #templates = this.#holdings.templates
  readonly #borrowers = new Borrowers(this.env, this.ctx.storage.kv)
  readonly #calls = new Calls<ProjectOperation>(this.ctx.storage, this.#sealer, (operation, context) =>
    perform(this.#holdings, operation, context),
  )

  start(projectId: string, call: Call, operation: ProjectOperation): Promise<Outcome<Reply | null>> {
    this.#holdings.projectId = projectId
    return attempt(() => this.#calls.start(call, operation))
  }

  follow(callId: string): Promise<Outcome<Reply | null>> {
    return attempt(() => this.#calls.follow(callId))
  }

  setLimits(limits: CreateProject): void {
    this.#registry.setLimits(limits)
  }

  resolve(name: string): string | undefined {
    return this.#registry.resolve(name)
  }

  claimName(sandboxId: string, name: string): Promise<Outcome<void>> {
    return attempt(() => this.#registry.claimName(sandboxId, name))
  }

  claimMounts(
    sandboxId: string,
    mounts: Mount[],
    held: AttachedVolume[],
    isEphemeral: boolean,
  ): Promise<Outcome<Attachments>> {
    return attempt(() => {
      const { volumes, drives } = this.#holdings
      const claimed = {
        volumes: volumes.plan(sandboxId, mounts, held, { isEphemeral }),
        drives: drives.resolve(mounts),
      }
      this.#requireSandbox(sandboxId)
      volumes.attach(sandboxId, claimed.volumes)
      drives.mount(sandboxId, claimed.drives)
      return claimed
    })
  }

  /** Frees whatever else the sandbox has claimed. */
  keepOnly(sandboxId: string, kept: Attachments & { name: string | null }, parting: Parting): Promise<Outcome<void>> {
    return this.#changing(async () => {
      await this.#holdings.volumes.detach(sandboxId, kept.volumes, parting)
      this.#registry.keepOnlyName(sandboxId, kept.name)
      if (this.#registry.has(sandboxId)) this.#holdings.drives.keepOnly(sandboxId, kept.drives)
    })
  }

  release(sandboxId: string): Promise<void> {
    this.#holdings.release(sandboxId)
    return this.#rearm()
  }

  /** Returns a grant for each blob that is missing. With none, and if it `pins`, the sandbox holds them all. */
  offerBlobs(
    sandboxId: string,
    blobs: Blob[],
    uploaded: string[],
    { pins }: { pins: boolean },
  ): Promise<Outcome<Grant[]>> {
    return this.#changing(async () => {
      const set = await setOf(blobs)
      this.#requireSandbox(sandboxId)
      const missing = this.#blobs.offer(sandboxId, blobs, uploaded, Date.now())
      if (missing.length === 0 && pins) requirePinned(this.#blobs, sandboxId, set)
      return grantsFor(this.env, this.#holdings.projectId, missing)
    })
  }

  pinBlobs(sandboxId: string, blobs: Blob[]): Promise<Outcome<void>> {
    return attempt(async () => {
      const set = await setOf(blobs)
      this.#requireSandbox(sandboxId)
      requirePinned(this.#blobs, sandboxId, set)
    })
  }

  async keepOnlyBlobs(sandboxId: string, blobs: Blob[] | null): Promise<void> {
    const set = blobs && (await setOf(blobs))
    // A part of what it has pinned, such as the disks alone, is a set of its own.
    if (set && !(this.#registry.has(sandboxId) && this.#blobs.pin(sandboxId, set))) return
    this.#blobs.unpin(sandboxId, set && set.key, Date.now())
    await this.#rearm()
  }

  /** For a host whose hold on a sandbox of this project has been confirmed. */
  lendBlobs({ blobs, damaged }: BlobRequest): Promise<Grant[]> {
    this.#blobs.suspect(damaged)
    return grantsFor(this.env, this.#holdings.projectId, this.#blobs.locate(blobs))
  }

  expecting(object: string): number | undefined {
    return this.#blobs.expecting(object, Date.now())
  }

  isKept(object: string): boolean {
    return this.#blobs.isKept(object)
  }

  admitCheckpoint(draft: CheckpointDraft): Promise<Outcome<Checkpoint | null>> {
    return attempt(() => this.#catalog.admit(draft))
  }

  addCheckpoint(draft: CheckpointDraft, likeness: Likeness): Promise<Outcome<Checkpoint>> {
    return this.#changing(() => this.#catalog.add(draft, likeness))
  }

  openCheckpoint(reference: string): Promise<Outcome<Likeness & { checkpointId: string }>> {
    return attempt(() => this.#catalog.open(reference))
  }

  checkpoints(query: CheckpointQuery): Page<Checkpoint> {
    return this.#catalog.list(query)
  }

  checkpoint(reference: string): Promise<Outcome<Checkpoint>> {
    return attempt(() => this.#catalog.get(reference))
  }

  updateCheckpoint(reference: string, patch: PatchCheckpoint): Promise<Outcome<Checkpoint>> {
    return this.#changing(() => this.#catalog.update(reference, patch))
  }

  deleteCheckpoint(reference: string): Promise<Outcome<void>> {
    return this.#changing(() => this.#catalog.delete(reference))
  }

  fork(order: ForkOrder, likeness: Likeness): Promise<Outcome<Reply>> {
    return this.#changing(() => this.#holdings.forks.make(order, likeness, null))
  }

  volumes(query: PageQuery): Page<Volume> {
    return this.#holdings.volumes.list(query)
  }

  volume(reference: string): Promise<Outcome<Volume>> {
    return attempt(() => this.#holdings.volumes.get(reference))
  }

  deleteVolume(reference: string): Promise<Outcome<void>> {
    return this.#changing(() => this.#holdings.volumes.delete(reference))
  }

  drives(query: PageQuery): Page<Drive> {
    return this.#holdings.drives.list(query)
  }

  drive(reference: string): Promise<Outcome<Drive & { mountedBy: number }>> {
    return attempt(() => {
      const drive = this.#holdings.drives.get(reference)
      return { ...drive, mountedBy: this.#holdings.drives.countMounts(drive.id) }
    })
  }

  deleteDrive(reference: string): Promise<Outcome<void>> {
    return this.#changing(() => this.#holdings.drives.retire(reference))
  }

  templates(query: PageQuery, name?: string): Promise<Outcome<Page<Template>>> {
    return attempt(() => this.#templates.list(query, name))
  }

  template(reference: string): Promise<Outcome<Template>> {
    return attempt(() => this.#templates.get(reference))
  }

  tagTemplate(reference: string, tag: string, version: number | null): Promise<Outcome<Template>> {
    return attempt(() => this.#templates.tag(reference, tag, version))
  }

  deleteTemplate(reference: string): Promise<Outcome<void>> {
    return this.#changing(() => this.#templates.delete(reference))
  }

  admitContextPart(id: string, index: number): Promise<Outcome<void>> {
    return attempt(() => this.#holdings.contexts.admitPart(id, index))
  }

  /** For a build's object, as are the next four. */
  buildCache(name: string): Blob[] {
    return this.#templates.cacheOf(name)
  }

  imageWith(name: string, digest: string): Blob | null {
    return this.#templates.imageWith(name, digest)
  }

  holdForBuild(id: string, set: BlobSet): Promise<Outcome<boolean>> {
    return attempt(() => this.#templates.hold(id, set))
  }

  proposeRecipe(recipe: BuiltRecipe): void {
    this.#templates.propose(recipe)
  }

  finishBuild(id: string, ending: Ending): Promise<Outcome<void>> {
    return this.#changing(() => finishBuild(this.#holdings, id, ending))
  }

  secrets(): Secret[] {
    return this.#vault.list()
  }

  secret(name: string): Promise<Outcome<Secret>> {
    return attempt(() => this.#vault.find(name) ?? Promise.reject(noSecret(name)))
  }

  putSecret(identity: Identity, name: string, secret: PutSecret): Promise<Outcome<Secret>> {
    return attempt(async () => {
      const stored = await this.#vault.put(name, secret)
      await this.#announceSecret(identity, name, stored)
      return stored
    })
  }

  deleteSecret(identity: Identity, name: string): Promise<Outcome<void>> {
    return attempt(() => {
      this.#vault.delete(name)
      return this.#announceSecret(identity, name, null)
    })
  }

  async #announceSecret({ projectId, actor }: Identity, target: string, secret: Secret | null): Promise<void> {
    const entry = { type: secret ? 'secret.put' : 'secret.deleted', actor, target, details: { ...secret } } as const
    await Promise.all([ledgerOf({ env: this.env, projectId }).audit(entry), this.recall(projectId)])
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

  override async alarm(): Promise<void> {
    // First, so that a crash below does not end the work.
    await this.ctx.storage.setAlarm(Date.now() + RETRY_MS)
    try {
      await finishWork(this.#holdings)
    } catch (error) {
      return logFailure('unfinished work failed', error, { project: this.#holdings.projectId })
    }
    await this.ctx.storage.deleteAlarm()
    await this.#calls.sweep()
    await this.#rearm()
  }

  #rearm(): Promise<void> {
    return setAlarmBy(this.ctx.storage, nextWorkMs(this.#holdings, Date.now()))
  }

  #changing<Value>(work: () => Value | Promise<Value>): Promise<Outcome<Value>> {
    return attempt(() => Promise.try(work).finally(() => this.#rearm()))
  }

  #requireSandbox(id: string): void {
    if (!this.#registry.has(id)) throw notFound()
  }
}
