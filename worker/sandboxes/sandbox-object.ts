import { DurableObject } from 'cloudflare:workers'
import { ApiError, hasCode, messageOf } from '../../protocol/errors.ts'
import type { GuestSample } from '../../protocol/guest-results.ts'
import type { MachineEvent } from '../../protocol/host-api.ts'
import type { Commit, Eviction, Grant } from '../../protocol/host-archive.ts'
import type { Network } from '../../protocol/network.ts'
import type { WatchedRun } from '../../protocol/run-watch.ts'
import type { LabelFilter, PatchSandbox } from '../../protocol/sandboxes.ts'
import type { ServiceSettings } from '../../protocol/services.ts'
import type { Usage } from '../../protocol/usage.ts'
import { type Call, Calls } from '../calls/calls.ts'
import type { Env } from '../env.ts'
import type { HostRoute } from '../hosts/host-client.ts'
import { attempt, log, logFailure, type Outcome, type Reply, reply } from '../http/outcome.ts'
import { inForce, viewOfLease } from '../leases/leases.ts'
import { type BorrowingRights, borrowingRights } from '../network/references.ts'
import type { Admission } from '../previews/previews.ts'
import { toOperation } from '../relay/operation.ts'
import { withService } from '../services/plan.ts'
import { loadOf } from '../usage/load.ts'
import { type Operation, perform, type SandboxRequest } from './actions.ts'
import type { Birth } from './birth.ts'
import { isTenant, requireTenant } from './durability.ts'
import { SandboxParts } from './parts.ts'
import { touchesShape } from './patch.ts'
import { Provisioning } from './provisioning.ts'
import { notFound, type SandboxRecord, viewOf } from './record.ts'
import { endsWithin, isTimedOut } from './timeout.ts'
import { finishWork, hasUnfinishedWork, takeLastEvent } from './upkeep.ts'

/** A name is confirmed here, since the Worker's map from names to ids may be stale. */
export interface Caller {
  projectId: string
  name: string | null
  /** For the audit log. */
  actor?: string
}

/** Owns one sandbox's settings, host, epoch and durable snapshot. It stores nothing until the sandbox is created. */
export class SandboxObject extends DurableObject<Env> {
  readonly #parts = new SandboxParts(this.ctx, this.env)
  readonly #store = this.#parts.store
  readonly #link = this.#parts.link
  readonly #settings = this.#parts.settings
  readonly #sessions = this.#parts.sessions
  readonly #previews = this.#parts.previews
  readonly #collector = this.#parts.collector
  readonly #provisioning: Provisioning = new Provisioning(this.#parts, () => this.#calls.abandon())
  readonly #calls: Calls<Operation> = new Calls(this.ctx.storage, this.#parts.sealer, (operation, context) =>
    this.#provisioning
      .ready()
      .then(() => perform(this.#parts, operation, context))
      .finally(() => this.#sessions.refresh(operation.kind === 'guest')),
  )

  exists(): boolean {
    return this.#store.recordIfAny !== undefined
  }

  create(birth: Birth): Promise<Outcome<Reply>> {
    return attempt(() => this.#provisioning.create(birth))
  }

  get(caller: Caller): Promise<Outcome<Reply>> {
    return attempt(() => this.#view(caller))
  }

  /** Null if there is no finished sandbox here for this caller. */
  getOnceCreated(caller: Caller): Promise<Outcome<Reply | null>> {
    return attempt(() =>
      this.#ready(caller)
        .then(() => this.#view(caller))
        .catch((error: unknown) => (hasCode(error, 'not_found', 'wrong_state') ? null : Promise.reject(error))),
    )
  }

  /** With a `runId`, what it uses from now on is that run's, or with null no run's. */
  usage(caller: Caller, runId?: string | null): Promise<Outcome<Usage>> {
    return this.#for(caller, async () => {
      await this.#link.line.currentStatus()
      if (runId !== undefined) this.#store.update({ runId })
      return this.#parts.listing.usage()
    })
  }

  patch(caller: Caller, patch: PatchSandbox): Promise<Outcome<Reply>> {
    return attempt(async () => {
      await this.#ready(caller)
      const change = (): Promise<void> => this.#settings.patch(() => patch)
      const { lifecycle } = this.#parts
      if (touchesShape(patch)) await lifecycle.whileStill(change)
      // A timeout that is being carried out cannot be called off, so the reply shows what came of it.
      else await (patch.timeout !== undefined && isTimedOut(this.#store.record) ? lifecycle.inTurn(change) : change())
      await this.#parts.watchExpiry()
      return this.#view({ ...caller, name: null })
    })
  }

  /** Gives a timeout that would end sooner this long from now. One that stands still gets it for when it goes on. */
  extendTimeout(caller: Caller, seconds: number): Promise<Outcome<void>> {
    return attempt(async () => {
      await this.#ready(caller)
      if (endsWithin(this.#store.record, seconds))
        await this.#settings.patch((record) => (endsWithin(record, seconds) ? { timeout: { seconds } } : {}))
    })
  }

  load(caller: Caller, { mayWake }: { mayWake: boolean }): Promise<Outcome<GuestSample[]>> {
    return this.#for(caller, () => loadOf({ kv: this.ctx.storage.kv, store: this.#store, link: this.#link }, mayWake))
  }

  /** Null removes the service. */
  setService(caller: Caller, name: string, service: ServiceSettings | null): Promise<Outcome<void>> {
    return attempt(async () => {
      await this.#ready(caller)
      await this.#settings.patch(({ settings }) => ({ services: withService(settings.services, name, service) }))
    })
  }

  /** From a run's object. It resolves once the host counts the sandbox's traffic to that run; null ends that. */
  watchRun(caller: Caller, watchedRun: WatchedRun | null): Promise<Outcome<void>> {
    return attempt(async () => {
      await this.#ready(caller)
      await this.#settings.change(() => ({ watchedRun }))
      if (watchedRun && this.#store.record.settledVersion !== this.#store.record.version) await this.#settings.deliver()
    })
  }

  leases(caller: Caller): Promise<Outcome<Reply>> {
    return this.#for(caller, ({ leases }) =>
      reply({ items: inForce(leases, Date.now()).map(viewOfLease), nextCursor: null }),
    )
  }

  /** Reads the policy, after replacing it if one is given. */
  network(caller: Caller, replacement?: Network): Promise<Outcome<Reply>> {
    return this.#for(caller, async () => {
      if (replacement)
        await this.#provisioning.ready().then(() => this.#settings.putNetwork(replacement, caller.actor ?? 'platform'))
      return reply(replacement ?? this.#store.record.settings.network)
    })
  }

  approvals(caller: Caller): Promise<Outcome<Reply>> {
    return this.#for(caller, () => this.#collector.currentApprovals())
  }

  trace(caller: Caller, after: number, limit: number): Promise<Outcome<Reply>> {
    return this.#for(caller, () => this.#collector.trace(after, limit))
  }

  recording(caller: Caller): Promise<Outcome<Uint8Array>> {
    return this.#for(caller, () => this.#collector.recording())
  }

  clearRecording(caller: Caller): Promise<Outcome<void>> {
    return this.#for(caller, () => this.#collector.clearRecording())
  }

  /** What a host may borrow for this sandbox. */
  rightsOf(hostId: string, epoch: number): Promise<Outcome<BorrowingRights>> {
    return this.#asTenant(hostId, epoch, (record) => borrowingRights(record, this.#link.line.route))
  }

  previews(caller: Caller, apiOrigin: string): Promise<Outcome<Reply>> {
    return this.#for(caller, () => reply({ items: this.#previews.list(apiOrigin), nextCursor: null }))
  }

  deletePreview(caller: Caller, id: string): Promise<Outcome<void>> {
    return this.#for(caller, () => this.#previews.delete(id))
  }

  admitVisitor(port: number, tokenHash: string | null): Promise<Outcome<Admission>> {
    return attempt(() => this.#previews.admit(port, tokenHash))
  }

  /** For a visitor who has been admitted, as is the next. */
  previewScript(id: string): string {
    return this.#previews.scriptOf(id)
  }

  awakeRoute(): Promise<Outcome<HostRoute>> {
    return attempt(async () => {
      await this.#parts.lifecycle.resumeIfAutomatic()
      await this.#link.wake()
      return this.#link.line.route
    })
  }

  /** Says whether it had all these labels, and so was deleted. */
  delete(caller: Caller, labels: LabelFilter[] = []): Promise<Outcome<boolean>> {
    return attempt(async () => {
      const { settings } = this.#require(caller)
      const matches = labels.every(({ key, value }) => settings.labels[key] === value)
      await (matches ? this.#provisioning.delete() : this.#parts.listing.publish())
      return matches
    })
  }

  start(caller: Caller, call: Call, request: SandboxRequest): Promise<Outcome<Reply | null>> {
    return this.#for(caller, async () => {
      if (request.kind === 'guest' || request.kind === 'wake') await this.#parts.lifecycle.resumeIfAutomatic()
      return this.#calls.start(call, request.kind === 'guest' ? toOperation(this.#store, request) : request)
    })
  }

  follow(caller: Caller, callId: string): Promise<Outcome<Reply | null>> {
    return this.#for(caller, () => this.#calls.follow(callId))
  }

  /** For bulk bytes, which the Worker streams to the host itself. `wake` makes sure that the route works. */
  route(caller: Caller, { wake }: { wake: boolean }): Promise<Outcome<HostRoute & { sudo: boolean }>> {
    return attempt(async () => {
      await this.#ready(caller)
      await this.#parts.lifecycle.resumeIfAutomatic()
      if (wake || !this.#link.directRoute) await this.#link.wake()
      return { ...this.#link.line.route, sudo: this.#store.record.settings.sudo }
    })
  }

  /** An event from a host's outbox. False if the sandbox has been deleted. */
  async report(hostId: string, event: MachineEvent): Promise<boolean> {
    const record = this.#store.recordIfAny
    if (!record || record.stage === 'deleting') return false
    if (event.deleted) await takeLastEvent(this.#parts, hostId, event)
    if (event.deleted || !isTenant(this.#store.recordIfAny, hostId, event.status.epoch) || !record.host?.hasArrived)
      return true
    this.#store.observe(event.status)
    this.#store.update({})
    this.#settings.catchUp()
    this.ctx.waitUntil(this.#collector.follow(event.status))
    await this.#parts.announce()
    return true
  }

  /** Returns a grant for each blob that R2 still lacks. */
  commit(hostId: string, commit: Commit): Promise<Outcome<Grant[]>> {
    return attempt(async () => {
      const grants = await this.#parts.durability.commit(hostId, commit)
      if (grants.length === 0) await this.#parts.listing.publish()
      return grants
    })
  }

  evict(hostId: string, { epoch, reason }: Eviction): Promise<Outcome<void>> {
    return this.#asTenant(hostId, epoch, () => this.#parts.lifecycle.evict(epoch, reason))
  }

  driveRights(hostId: string, epoch: number, driveId: string): Promise<Outcome<{ readOnly: boolean }>> {
    return this.#asTenant(hostId, epoch, ({ drives, stage }) => {
      const drive = drives.find(({ id }) => id === driveId)
      if (!drive || stage === 'deleting') throw new ApiError('forbidden', 'The sandbox does not mount this drive.')
      return { readOnly: drive.readOnly }
    })
  }

  /** From Placement, as is the next. */
  hostLost(hostId: string, epoch: number): void {
    if (isTenant(this.#store.recordIfAny, hostId, epoch))
      this.#parts.moves.lose(`its host ${this.#store.record.host?.name} was lost`)
  }

  /** False if the sandbox is not on that host, and is not on its way there either. */
  async evacuate(hostId: string, epoch: number): Promise<boolean> {
    const { moves, lifecycle } = this.#parts
    if (!isTenant(this.#store.recordIfAny, hostId, epoch)) return moves.isArriving
    const { id, stage } = this.#store.record
    try {
      if (stage !== 'live') return true
      await moves.bring()
      await lifecycle.evacuate(epoch)
    } catch (error) {
      if (!(error instanceof ApiError)) throw error
      log('info', 'a sandbox could not leave its host yet', { sandbox: id, problem: messageOf(error) })
    }
    return true
  }

  /** Only for a session's upgrade, which RPC cannot carry. */
  override fetch(request: Request): Promise<Response> {
    return this.#sessions.accept(request, () => this.#collector.approvals)
  }

  override webSocketMessage(socket: WebSocket, message: string | ArrayBuffer): void {
    this.#sessions.receive(socket, message)
  }

  override webSocketClose(socket: WebSocket): void {
    this.#sessions.leave(socket)
  }

  override webSocketError(socket: WebSocket): void {
    this.#sessions.leave(socket)
  }

  override async alarm(): Promise<void> {
    const record = this.#store.recordIfAny
    if (!record) return
    await this.#calls.sweep()
    await this.#sessions.sweep()
    if (!hasUnfinishedWork(record)) return this.#parts.watchExpiry()
    await this.#parts.retryLater()
    await finishWork(this.#parts, this.#provisioning).catch((error: unknown) => {
      if (hasCode(error, 'no_capacity', 'unavailable', 'not_found')) return
      logFailure('unfinished work failed again', error, { sandbox: record.id })
    })
    const after = this.#store.recordIfAny
    if (after && !hasUnfinishedWork(after)) await this.#parts.watchExpiry()
  }

  #asTenant<Value>(
    hostId: string,
    epoch: number,
    work: (record: SandboxRecord) => Value | Promise<Value>,
  ): Promise<Outcome<Value>> {
    return attempt(() => {
      requireTenant(this.#store.record, hostId, epoch)
      return work(this.#store.record)
    })
  }

  #require({ projectId, name }: Caller): SandboxRecord {
    const record = this.#store.recordIfAny
    if (record?.projectId !== projectId || (name !== null && record.settings.name !== name)) throw notFound()
    return record
  }

  #for<Value>(caller: Caller, work: (record: SandboxRecord) => Value | Promise<Value>): Promise<Outcome<Value>> {
    return attempt(() => work(this.#require(caller)))
  }

  async #ready(caller: Caller): Promise<void> {
    this.#require(caller)
    await this.#provisioning.ready()
  }

  async #view(caller: Caller): Promise<Reply> {
    this.#require(caller)
    const status = await this.#link.line.currentStatus()
    return reply(viewOf(this.#store.record, status ?? undefined))
  }
}
