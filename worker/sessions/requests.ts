import { ApiError, retryAfterSeconds } from '../../protocol/errors.ts'
import { newId } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { Serial } from '../../protocol/serial.ts'
import type { ClientMessage } from '../../protocol/session.ts'
import { CLOSE } from '../../protocol/session-codes.ts'
import { type GuestOrder, toRun, toSignal } from '../relay/commands.ts'
import { type GuestOperation, performInGuest, toOperation } from '../relay/operation.ts'
import { toApiError } from '../http/outcome.ts'
import type { Client } from './client.ts'
import type { Shared } from './shared.ts'

const MAX_WAITING = { count: 4096, length: 4 << 20 }
/** Of all clients together. An isolate has 128 MB. */
const MAX_SHARED_LENGTH = 16 << 20
const ROOM_MS = 30_000

export type GuestMessage = Extract<ClientMessage, { type: 'list' | 'open' | 'input' | 'resize' | 'signal' }>

function toOrder(message: GuestMessage): GuestOrder {
  switch (message.type) {
    case 'list':
      return { request: { op: 'listProcesses' } }
    case 'open':
      return {
        ...toRun('start', { ...message, pty: message.pty || message.cmd === undefined }, message.processId),
        generation: message.generation,
      }
    case 'input': {
      const { processId: id, writer = newId('client'), offset = 0, eof, text, data } = message
      return { request: { op: 'input', id, input: { writer, offset, eof } }, body: { text, data } }
    }
    case 'resize':
      return { request: { op: 'resize', id: message.processId, window: { rows: message.rows, cols: message.cols } } }
    case 'signal':
      return toSignal(message.processId, message)
  }
}

/** One client's calls to the guest. Those of one kind to one process are made in the order they came. */
export class Requests {
  readonly #client: Client
  readonly #shared: Shared
  readonly #queues = new Map<string, Serial>()
  readonly #waiting = { count: 0, length: 0 }
  /** Once input could not be delivered, none that came after it may be. */
  #isBroken = false

  constructor(client: Client, shared: Shared) {
    this.#client = client
    this.#shared = shared
  }

  async add(message: GuestMessage, length: number): Promise<void> {
    const waiting = this.#waiting
    if (
      waiting.count >= MAX_WAITING.count ||
      waiting.length + length > MAX_WAITING.length ||
      this.#shared.waitingLength + length > MAX_SHARED_LENGTH
    )
      return this.#client.close(CLOSE.tryAgain, 'Too many messages are waiting. Wait for answers before sending more.')
    const key = `${message.type} ${'processId' in message ? message.processId : ''}`
    const queue = this.#queues.get(key) ?? new Serial()
    this.#queues.set(key, queue)
    this.#count(1, length)
    await queue.add(() => this.#answer(message))
    this.#count(-1, -length)
    if (queue.length === 0) this.#queues.delete(key)
  }

  #count(count: number, length: number): void {
    this.#waiting.count += count
    this.#waiting.length += length
    this.#shared.waitingLength += length
  }

  async #answer(message: GuestMessage): Promise<void> {
    const { id, type } = message
    if (this.#isBroken || (type === 'list' && this.#client.closed.aborted)) return
    // The one answer that can be large.
    if (type === 'list' && !(await this.#client.awaitRoom(ROOM_MS)))
      return this.#client.close(CLOSE.tryAgain, 'Too much was sent and not acknowledged.')
    try {
      if (type !== 'list' && this.#client.state.access !== 'write')
        throw new ApiError('forbidden', `This session is read-only, and "${type}" needs a token with write access.`)
      const result = await this.#perform(toOrder(message))
      this.#client.send({ id, type: 'done', result: type === 'input' ? undefined : result })
      this.#shared.onAwake()
    } catch (error) {
      const { code, message: text } = toApiError(error)
      if (type !== 'input' || retryAfterSeconds(code) === undefined)
        return this.#client.send({ id, type: 'error', code, message: text })
      this.#isBroken = true
      this.#client.close(CLOSE.tryAgain, `Input could not be delivered (${code}). Connect and send it again.`)
    }
  }

  /** What a client sent before it left is still delivered, unless the process keeps it waiting. */
  async #perform(order: GuestOrder): Promise<unknown> {
    let operation = toOperation(this.#shared.store, order)
    const revise = async (revised: GuestOperation): Promise<void> => void (operation = revised)
    for (let isFirst = true; isFirst || !this.#client.closed.aborted; isFirst = false) {
      const deadlineMs = Date.now() + LIMITS.callWaitMs
      const ended = await performInGuest(this.#shared.store, this.#shared.link, operation, {
        isFirst,
        deadlineMs,
        revise,
      })
      if (ended) return ended.result
    }
    throw new ApiError('unavailable', 'The client has left.')
  }
}
