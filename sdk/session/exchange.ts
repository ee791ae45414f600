import { offsetAfter } from '../../protocol/output.ts'
import type { Answer, ClientMessageInput, SessionMessage, SessionState } from '../../protocol/session.ts'
import { CatnapError } from '../errors.ts'

type WithoutId<Message> = Message extends unknown ? Omit<Message, 'id'> : never
type Sendable = Exclude<ClientMessageInput, { type: 'ack' }>
export type Request = WithoutId<Exclude<Sendable, { type: 'attach' | 'watch' | 'cancel' }>>
export type Subscribe = WithoutId<Extract<Sendable, { type: 'attach' | 'watch' }>>

export interface Subscriber {
  onAnswer(answer: Answer): void | Promise<void>
  onError(error: unknown): void
}

interface Pending extends Subscriber {
  message: Request | Subscribe
  wasSent: boolean
  /** The wake after which the subscription had everything that there was, if nothing has come since. */
  sleptAfter?: string
}

/** Moves a subscription on, so that sending it again asks for what has not come yet. */
function advance(message: Request | Subscribe, answer: Answer): void {
  if (message.type === 'watch' && 'cursor' in answer) message.cursor = answer.cursor
  if (message.type !== 'attach') return
  if (answer.type === 'attached')
    Object.assign(message, { offset: answer.offset, generation: answer.generation, tailBytes: undefined })
  else if (answer.type === 'gap' || 'data' in answer) message.offset = offsetAfter(answer) ?? message.offset
}

/** What a session has asked for and not yet got all of. It is asked for again on each new connection. */
export class Exchange {
  readonly #send: (message: ClientMessageInput) => boolean
  readonly #pending = new Map<number, Pending>()
  #lastId = 0
  #state: SessionState | null = null
  #failure: unknown = null

  constructor(send: (message: ClientMessageInput) => boolean) {
    this.#send = send
  }

  /** The result has the form that the request's type gives it. */
  ask<Result>(message: Request): Promise<Result> {
    return new Promise((resolve, reject) => {
      const onAnswer = (answer: Answer): void => {
        if (answer.type === 'done') resolve(JSON.parse(JSON.stringify(answer.result ?? null)))
      }
      this.#add(message, { onAnswer, onError: reject })
    })
  }

  /** Returns what cancels it. */
  subscribe(message: Subscribe, subscriber: Subscriber): () => void {
    const id = this.#add({ ...message }, subscriber)
    return () => this.#cancel(id)
  }

  receive(message: Exclude<SessionMessage, { type: 'presence' | 'approvals' }>): void | Promise<void> {
    if (message.type === 'hello' || message.type === 'state') {
      this.#state = message
      if (message.type === 'hello') for (const [id, pending] of this.#pending) this.#transmit(id, pending)
      return
    }
    const id = message.id ?? -1
    const pending = this.#pending.get(id)
    if (!pending) return
    if (['done', 'error', 'exit', 'end'].includes(message.type)) this.#pending.delete(id)
    if (message.type === 'error') return pending.onError(new CatnapError(message.code, message.message))
    pending.sleptAfter = message.type === 'asleep' ? this.#lastWake() : undefined
    advance(pending.message, message)
    const handle = async (): Promise<void> => pending.onAnswer(message)
    return handle().catch((error: unknown) => {
      this.#cancel(id)
      pending.onError(error)
    })
  }

  /** Fails all that is pending, and all that is asked later. */
  fail(error: unknown): void {
    this.#failure = error
    for (const pending of this.#pending.values()) pending.onError(error)
    this.#pending.clear()
  }

  #lastWake(): string {
    return this.#state?.lastWake?.at ?? ''
  }

  #cancel(id: number): void {
    if (this.#pending.delete(id)) this.#send({ type: 'cancel', id })
  }

  #add(message: Request | Subscribe, subscriber: Subscriber): number {
    const id = ++this.#lastId
    const pending = { ...subscriber, message, wasSent: false }
    if (this.#failure) subscriber.onError(this.#failure)
    else {
      this.#pending.set(id, pending)
      this.#transmit(id, pending)
    }
    return id
  }

  #transmit(id: number, pending: Pending): void {
    const { message, wasSent, sleptAfter } = pending
    if (wasSent && message.type === 'signal') {
      this.#pending.delete(id)
      return pending.onError(
        new CatnapError('connection_failed', 'The connection was lost, and the signal may not have been sent.'),
      )
    }
    // Connecting again must not wake a sandbox that has nothing new to say.
    const letSleep = sleptAfter === this.#lastWake() && { wake: false }
    pending.wasSent = this.#send({ ...message, ...letSleep, id }) || wasSent
    // A guest that has rebooted would not know that a repeat is one.
    if (pending.wasSent && message.type === 'open') message.generation ??= this.#state?.generation
  }
}
