import { z } from 'zod'
import { toBytes } from '../../protocol/bytes.ts'
import { ApiError, errorResponse } from '../../protocol/errors.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Approval } from '../../protocol/network.ts'
import { parseInput, parseJson } from '../../protocol/parse.ts'
import { ClientMessage, MessageId, type SessionState } from '../../protocol/session.ts'
import { CLOSE, KEEP_ALIVE } from '../../protocol/session-codes.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import { toTime } from '../database/database.ts'
import { log, toApiError } from '../http/outcome.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import { conditionOf, notFound, type RecordStore, type SandboxRecord } from '../sandboxes/record.ts'
import { type Attachment, Client, type Position } from './client.ts'
import { Requests } from './requests.ts'
import type { Shared } from './shared.ts'
import { Subscriptions } from './subscriptions.ts'
import { Rights } from './tokens.ts'

/** From the Worker to the object: who has been let in. */
export const ADMISSION_HEADER = 'Catnap-Admission'
const Admission = Rights.extend({ id: z.string() })
export type Admission = z.infer<typeof Admission>

const WithId = z.object({ id: MessageId })

interface Member {
  client: Client
  subscriptions: Subscriptions
  requests: Requests
}

function stateOf(record: SandboxRecord): SessionState {
  const { state, tier, stateReason, generation, lastWake } = conditionOf(record)
  return { state, tier, stateReason, generation, lastWake }
}

/** The WebSockets of one sandbox. After hibernation it is built again from what they carry. */
export class Sessions {
  readonly #ctx: DurableObjectState
  readonly #store: RecordStore
  readonly #link: HostLink
  readonly #shared: Shared
  readonly #members = new Map<WebSocket, Member>()

  constructor(ctx: DurableObjectState, store: RecordStore, link: HostLink) {
    this.#ctx = ctx
    this.#store = store
    this.#link = link
    const readOnlyPositions = (): Position[] =>
      this.#clients().flatMap(({ state }) => (state.access === 'read' ? state.positions : []))
    this.#shared = { store, link, onAwake: () => this.refresh(true), readOnlyPositions, waitingLength: 0 }
    for (const socket of ctx.getWebSockets())
      if (socket.readyState === WebSocket.OPEN) this.#enrol(socket, socket.deserializeAttachment())
    if (this.#members.size > 0) log('info', 'sessions woke from hibernation', { sandbox: store.recordIfAny?.id })
  }

  async accept(request: Request, approvals: () => Approval[]): Promise<Response> {
    const admission = Admission.parse(JSON.parse(decodeURIComponent(request.headers.get(ADMISSION_HEADER) ?? '')))
    // The last report may be behind a change that the client has just made.
    await this.#link.line.currentStatus()
    const record = this.#store.recordIfAny
    if (record?.stage !== 'live') return errorResponse(notFound(), newId('request'))
    for (const client of this.#clients())
      if (client.state.id === admission.id) client.close(CLOSE.replaced, 'The same client has connected again.')
    if (this.#members.size >= LIMITS.sessionClients) {
      const full = new ApiError('sandbox_busy', `The sandbox has ${LIMITS.sessionClients} clients, which is its limit.`)
      return errorResponse(full, newId('request'))
    }
    const { 0: theirs, 1: ours } = new WebSocketPair()
    this.#ctx.acceptWebSocket(ours)
    this.#ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair(KEEP_ALIVE.request, KEEP_ALIVE.response))
    const state = stateOf(record)
    const window = { unmarkedLength: 0, marks: [] }
    const client = this.#enrol(ours, {
      format: 1,
      ...admission,
      sinceMs: Date.now(),
      toldState: JSON.stringify(state),
      positions: [],
      window,
    })
    client.send({
      type: 'hello',
      clientId: admission.id,
      access: admission.access,
      expiresAt: toTime(admission.expiresAtMs),
      ...state,
    })
    if (approvals().length > 0) client.send({ type: 'approvals', approvals: approvals() })
    this.#announcePresence()
    await setAlarmBy(this.#ctx.storage, admission.expiresAtMs)
    return new Response(null, { status: 101, webSocket: theirs })
  }

  receive(socket: WebSocket, data: string | ArrayBuffer): void {
    const member = this.#members.get(socket)
    if (!member?.client.isAdmitted()) return
    let id: number | null = null
    try {
      const bytes = toBytes(typeof data === 'string' ? data : new Uint8Array(data))
      if (bytes.length > LIMITS.sessionMessageBytes)
        throw new ApiError('too_large', `A message may have ${LIMITS.sessionMessageBytes} bytes.`)
      const json = parseJson(bytes)
      id = WithId.safeParse(json).data?.id ?? null
      this.#dispatch(member, parseInput(ClientMessage, json), bytes.length)
    } catch (error) {
      const { code, message } = toApiError(error)
      member.client.send({ id, type: 'error', code, message })
    }
  }

  leave(socket: WebSocket): void {
    const member = this.#members.get(socket)
    // A socket whose closing woke the object was not enrolled again.
    if (member) member.client.close(1000, '')
    else this.#announcePresence()
  }

  /** Tells every client of a change of state, and takes up what standby had put off. */
  refresh(isAwake = false): void {
    if (this.#members.size === 0) return
    const record = this.#store.recordIfAny
    const state = record && stateOf(record)
    const told = JSON.stringify(state)
    for (const { client, subscriptions } of this.#members.values()) {
      if (state && client.state.toldState !== told) {
        client.state.toldState = told
        client.send({ type: 'state', ...state })
      }
      if (record?.stage === 'live')
        subscriptions.resume(isAwake || state?.state === 'running' || state?.state === 'lost')
      else client.close(CLOSE.sandboxDeleted, 'The sandbox was deleted.')
    }
  }

  announceApprovals(approvals: Approval[]): void {
    for (const client of this.#clients()) client.send({ type: 'approvals', approvals })
  }

  /** Call it from the alarm. */
  async sweep(): Promise<void> {
    const expiries = this.#clients()
      .filter((client) => client.isAdmitted())
      .map(({ state }) => state.expiresAtMs)
    if (expiries.length > 0) await setAlarmBy(this.#ctx.storage, Math.min(...expiries))
  }

  #clients(): Client[] {
    return Array.from(this.#members.values(), ({ client }) => client)
  }

  #enrol(socket: WebSocket, state: Attachment): Client {
    const client = new Client(socket, state, () => {
      this.#members.delete(socket)
      this.#announcePresence()
    })
    const subscriptions = new Subscriptions(client, this.#shared)
    const requests = new Requests(client, this.#shared)
    this.#members.set(socket, { client, subscriptions, requests })
    return client
  }

  #announcePresence(): void {
    if (this.#store.recordIfAny?.stage !== 'live') return
    // Sending may close a client, so each message has the list as it is by then.
    for (const client of this.#clients())
      client.send({ type: 'presence', clients: this.#clients().map(({ participant }) => participant) })
  }

  #dispatch({ client, subscriptions, requests }: Member, message: ClientMessage, length: number): void {
    switch (message.type) {
      case 'attach':
      case 'watch':
        return subscriptions.add(message)
      case 'cancel':
        subscriptions.cancel(message.id)
        return client.send({ id: message.id, type: 'done' })
      case 'ack':
        client.acknowledge(message.mark)
        return subscriptions.resume(conditionOf(this.#store.record).state === 'running')
      default:
        this.#ctx.waitUntil(requests.add(message, length))
    }
  }
}
