import { DurableObject } from 'cloudflare:workers'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import type { MachineEvent } from '../../protocol/host-api.ts'
import type { MachineAnswer } from '../../protocol/host-network.ts'
import { AnsweredApproval, type Network } from '../../protocol/network.ts'
import type { CreateSandbox, LabelFilter, PatchSandbox } from '../../protocol/sandboxes.ts'
import type { ServiceSettings } from '../../protocol/services.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import { type Call, Calls, type Try } from '../calls/calls.ts'
import type { Env } from '../env.ts'
import type { GuestOrder } from '../relay/commands.ts'
import { type GuestOperation, performInGuest, toOperation } from '../relay/operation.ts'
import type { HostRoute } from '../hosts/host-client.ts'
import { attempt, logFailure, type Outcome, type Reply, reply } from '../http/outcome.ts'
import { inForce, type LeaseChange, viewOfLease } from '../leases/leases.ts'
import { type BorrowingRights, borrowingRights } from '../network/references.ts'
import { type Admission, type PreviewDraft, Previews } from '../previews/previews.ts'
import { Sealer } from '../secrecy/sealer.ts'
import { applyPlan, withService } from '../services/plan.ts'
import { Sessions } from '../sessions/sessions.ts'
import { issueToken, type Rights } from '../sessions/tokens.ts'
import { Collector } from '../trace/collector.ts'
import { HostLink } from './host-link.ts'
import { Listing } from './listing.ts'
import { removeFromHost, startOnSomeHost } from './provisioning.ts'
import { newRecord, notFound, type Origin, RecordStore, type SandboxRecord, usageOf, viewOf } from './record.ts'
import { Settings } from './settings.ts'

/** Unfinished work is taken up again after this long. */
const RETRY_MS = 20_000

/** A name is confirmed here, since the Worker's map from names to ids may be stale. */
export interface Caller {
  projectId: string
  name: string | null
}

type Action =
  | { kind: 'wake' }
  | { kind: 'standby'; tier: 'frozen' | 'disk' }
  | ({ kind: 'lease' } & LeaseChange)
  | ({ kind: 'token' } & Rights)
  | ({ kind: 'answer' } & MachineAnswer)
  | { kind: 'preview'; draft: PreviewDraft }
type Operation = Action | GuestOperation
export type SandboxRequest = Action | ({ kind: 'guest' } & GuestOrder)

/** Owns one sandbox's settings, host and epoch. It stores nothing until the sandbox is created. */
export class SandboxObject extends DurableObject<Env> {
  readonly #sealer = new Sealer(this.env, this.ctx.id)
  readonly #store = new RecordStore(this.ctx.storage, this.#sealer)
  readonly #listing = new Listing(this.env, this.#store)
  readonly #link: HostLink = new HostLink(this.env, this.#store, () => this.#announce())
  readonly #settings = new Settings({
    env: this.env,
    store: this.#store,
    link: this.#link,
    listing: this.#listing,
    retryLater: () => this.#retryLater(),
  })
  readonly #sessions = new Sessions(this.ctx, this.#store, this.#link)
  readonly #shared = { env: this.env, kv: this.ctx.storage.kv, store: this.#store, link: this.#link }
  readonly #previews = new Previews({ ...this.#shared, settings: this.#settings })
  readonly #collector = new Collector({
    ...this.#shared,
    sealer: this.#sealer,
    onApprovals: (approvals) => this.#sessions.announceApprovals(approvals),
  })
  readonly #calls = new Calls<Operation>(this.ctx.storage, this.#sealer, (operation, context) =>
    this.#perform(operation, context).finally(() => this.#sessions.refresh(operation.kind === 'guest')),
  )
  #creating: Promise<Reply> | null = null
  #deleting: Promise<void> | null = null

  exists(): boolean {
    return this.#store.recordIfAny !== undefined
  }

  create(origin: Origin, settings: CreateSandbox): Promise<Outcome<Reply>> {
    return attempt(() => (this.#creating ??= this.#create(origin, settings).finally(() => (this.#creating = null))))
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

  usage(caller: Caller): Promise<Outcome<Reply>> {
    return this.#for(caller, async () => {
      const status = await this.#link.currentStatus()
      return reply(usageOf(this.#store.record, status?.atMs ?? Date.now()))
    })
  }

  patch(caller: Caller, patch: PatchSandbox): Promise<Outcome<Reply>> {
    return attempt(async () => {
      await this.#ready(caller)
      await this.#settings.patch(() => patch)
      return this.#view({ ...caller, name: null })
    })
  }

  /** Null removes the service. */
  setService(caller: Caller, name: string, service: ServiceSettings | null): Promise<Outcome<void>> {
    return attempt(async () => {
      await this.#ready(caller)
      await this.#settings.patch(({ services }) => ({ services: withService(services, name, service) }))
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
      if (replacement) await this.#ready(null).then(() => this.#settings.putNetwork(replacement))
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
    return attempt(() => borrowingRights(this.#store.record, this.#link.route, { hostId, epoch }))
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
    return attempt(() => this.#wake().then(() => this.#link.route))
  }

  /** Says whether it had all these labels, and so was deleted. */
  delete(caller: Caller, labels: LabelFilter[] = []): Promise<Outcome<boolean>> {
    return attempt(async () => {
      const { settings } = this.#require(caller)
      const matches = labels.every(({ key, value }) => settings.labels[key] === value)
      await (matches ? this.#delete() : this.#listing.publish())
      return matches
    })
  }

  start(caller: Caller, call: Call, request: SandboxRequest): Promise<Outcome<Reply | null>> {
    return this.#for(caller, () =>
      this.#calls.start(call, request.kind === 'guest' ? toOperation(this.#store, request) : request),
    )
  }

  follow(caller: Caller, callId: string): Promise<Outcome<Reply | null>> {
    return this.#for(caller, () => this.#calls.follow(callId))
  }

  /** For bulk bytes, which the Worker streams to the host itself. `wake` makes sure that the route works. */
  route(caller: Caller, { wake }: { wake: boolean }): Promise<Outcome<HostRoute & { sudo: boolean }>> {
    return attempt(async () => {
      await this.#ready(caller)
      if (wake) await this.#wake()
      return { ...this.#link.route, sudo: this.#store.record.settings.sudo }
    })
  }

  /** An event from a host's outbox. One from another host or epoch changes nothing. */
  async report(hostId: string, { epoch, status }: MachineEvent): Promise<void> {
    const record = this.#store.recordIfAny
    if (record?.host?.id !== hostId || record.epoch !== epoch || record.stage === 'deleting') return
    this.#store.observe(status)
    this.#store.update({})
    this.#settings.catchUp()
    this.ctx.waitUntil(this.#collector.follow(status))
    await this.#announce()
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
    if (record.stage === 'live' && record.settledVersion === record.version) return
    await this.#retryLater()
    try {
      if (record.stage === 'live') await this.#settings.settle()
      // A create that nobody is running lost its caller, who never learnt the id.
      else if (record.stage === 'deleting' || !this.#creating) await this.#delete()
    } catch (error) {
      logFailure('unfinished work failed again', error, { sandbox: record.id })
    }
  }

  #retryLater(): Promise<void> {
    return setAlarmBy(this.ctx.storage, Date.now() + RETRY_MS)
  }

  #require({ projectId, name }: Caller): SandboxRecord {
    const record = this.#store.recordIfAny
    if (record?.projectId !== projectId || (name !== null && record.settings.name !== name)) throw notFound()
    return record
  }

  #for<Value>(caller: Caller, work: (record: SandboxRecord) => Value | Promise<Value>): Promise<Outcome<Value>> {
    return attempt(() => work(this.#require(caller)))
  }

  /** Waits for a create that is under way. */
  async #ready(caller: Caller | null): Promise<void> {
    if (caller) this.#require(caller)
    // Its failure is its own caller's to report; here the sandbox is then simply gone.
    if (this.#creating) await this.#creating.catch(() => {})
    const { stage } = this.#store.record
    if (stage !== 'live') throw new ApiError('wrong_state', `The sandbox's state is "${stage}", so it takes no calls.`)
  }

  async #view(caller: Caller): Promise<Reply> {
    this.#require(caller)
    const status = await this.#link.currentStatus()
    return reply(viewOf(this.#store.record, status ?? undefined))
  }

  async #perform(operation: Operation, context: Try<Operation>): Promise<Reply | null> {
    await this.#ready(null)
    if (operation.kind === 'guest') {
      const ended = await performInGuest(this.#store, this.#link, operation, context)
      return ended && reply(ended.result, operation.status)
    }
    if (operation.kind === 'token') return reply(await issueToken(this.env, this.#store.record, operation), 201)
    if (operation.kind === 'preview') return reply(await this.#previews.create(operation.draft), 201)
    if (operation.kind === 'answer')
      return reply(
        await this.#link.call(() => ({ method: 'POST', path: '/answer', json: operation }), AnsweredApproval),
      )
    if (operation.kind === 'lease') return this.#changeLease(operation)
    const status = await this.#link.callForStatus({ method: 'POST', path: `/${operation.kind}`, json: operation })
    return reply(viewOf(this.#store.record, status))
  }

  async #changeLease(change: LeaseChange): Promise<Reply> {
    // First, so that a sandbox which cannot wake is left with no lease.
    if (change.action === 'take') await this.#wake()
    const lease = (await this.#settings.changeLease(change)).find(({ id }) => id === change.id)
    if (!lease) return reply(null, 204)
    await this.#wake()
    return reply(viewOfLease(lease), change.action === 'take' ? 201 : 200)
  }

  async #wake(): Promise<void> {
    await this.#link.callForStatus({ method: 'POST', path: '/wake' })
  }

  async #create(origin: Origin, settings: CreateSandbox): Promise<Reply> {
    if (!this.exists()) {
      await this.#retryLater()
      await this.#store.saveWithEnv(settings.env, () => newRecord(origin, settings))
    }
    const found = this.#store.record
    if (found.stage === 'live') return reply(viewOf(found), 201)
    if (found.stage === 'deleting') {
      await this.#delete()
      throw new ApiError(
        'unavailable',
        'An earlier try at this create was cut off and has been cleared away. Try again.',
      )
    }
    try {
      await startOnSomeHost(this.env, this.#store, this.#link)
      if (this.#store.record.stage === 'deleting') throw notFound()
      await applyPlan(this.#store, this.#link)
      await this.#listing.publish({ stage: 'live' })
      if (this.#store.record.stage !== 'creating') throw notFound()
      this.#store.update({ stage: 'live' })
      return reply(viewOf(this.#store.record), 201)
    } catch (error) {
      if (this.exists()) await this.#delete()
      if (hasCode(error, 'not_found'))
        throw new ApiError('wrong_state', 'The sandbox was deleted while it was being created.')
      throw error
    }
  }

  #announce(): Promise<void> {
    this.#sessions.refresh()
    return this.#listing.publish()
  }

  #delete(): Promise<void> {
    const run = async (): Promise<void> => {
      this.#store.update({ stage: 'deleting' })
      this.#sessions.refresh()
      await this.#retryLater()
      await removeFromHost(this.env, this.#store, this.#link)
      const { record } = this.#store
      await Promise.all([this.#listing.retract(record), this.#collector.erase()])
      // First here, so that this object cannot answer for the next sandbox of that name.
      this.#store.update({ settings: { ...record.settings, name: null } })
      await this.env.PROJECTS.getByName(record.projectId).release(record.id)
      this.#calls.abandon()
      await this.#store.erase()
    }
    return (this.#deleting ??= run().finally(() => (this.#deleting = null)))
  }
}
