import type { Participant, ServerMessage, SessionAccess, Subscription } from '../../protocol/session.ts'
import { CLOSE } from '../../protocol/session-codes.ts'
import { toTime } from '../database/database.ts'
import { logFailure } from '../http/outcome.ts'
import { SendWindow, type WindowState } from './send-window.ts'

/** A subscription, whose offset or cursor moves on with each line that is sent. */
export type Position = Subscription & { hasBegun: boolean }

/** All that must outlast the object's hibernation. It is kept on the socket. */
export interface Attachment {
  format: 1
  id: string
  name: string | null
  access: SessionAccess
  sinceMs: number
  expiresAtMs: number
  /** The sandbox's state as this client was last told it. */
  toldState: string
  positions: Position[]
  window: WindowState
}

/** One WebSocket of a session. */
export class Client {
  readonly state: Attachment
  readonly #socket: WebSocket
  readonly #window: SendWindow
  readonly #onClose: () => void
  readonly #closing = new AbortController()
  #room = Promise.withResolvers<void>()

  constructor(socket: WebSocket, state: Attachment, onClose: () => void) {
    this.#socket = socket
    this.state = state
    this.#window = new SendWindow(state.window)
    this.#onClose = onClose
  }

  get closed(): AbortSignal {
    return this.#closing.signal
  }

  get participant(): Participant {
    const { id, name, access, sinceMs } = this.state
    return { id, name, access, since: toTime(sinceMs) }
  }

  get hasRoom(): boolean {
    return !this.#window.isFull
  }

  /** Closes the socket if its token has expired. */
  isAdmitted(): boolean {
    if (this.state.expiresAtMs <= Date.now()) this.close(CLOSE.tokenExpired, 'The token has expired.')
    return !this.closed.aborted
  }

  save(): void {
    try {
      if (!this.closed.aborted) this.#socket.serializeAttachment(this.state)
    } catch (error) {
      logFailure("a session's state was not saved", error)
      this.close(CLOSE.tryAgain, 'The session could not be saved.')
    }
  }

  /** It saves too, so move a position on before sending its line. */
  send(message: ServerMessage): void {
    if (!this.isAdmitted()) return
    if (this.#window.isOverrun) return this.close(CLOSE.tryAgain, 'Too much was sent and not acknowledged.')
    const text = JSON.stringify(message)
    try {
      this.#socket.send(text)
      for (const mark of this.#window.count(text.length)) this.#socket.send(JSON.stringify({ type: 'mark', mark }))
    } catch {
      // The runtime knows that the connection is gone, and has yet to say so.
      this.close(CLOSE.tryAgain, 'The connection failed.')
    }
    this.save()
  }

  acknowledge(mark: string): void {
    this.#window.acknowledge(mark)
    this.save()
    this.#room.resolve()
    this.#room = Promise.withResolvers()
  }

  /** Says whether there is room by then. */
  async awaitRoom(ms: number): Promise<boolean> {
    const { promise: expired, resolve } = Promise.withResolvers<'expired'>()
    const timer = setTimeout(() => resolve('expired'), ms)
    while (!this.hasRoom && (await Promise.race([this.#room.promise, expired])) !== 'expired');
    clearTimeout(timer)
    return this.hasRoom
  }

  close(code: number, reason: string): void {
    if (this.closed.aborted) return
    this.#closing.abort()
    try {
      // workerd leaves the connection of a client that has sent nothing open, and many clients wait for its end.
      if (this.#socket.readyState === WebSocket.OPEN)
        this.#socket.send(JSON.stringify({ type: 'closing', code, reason }))
      this.#socket.close(code, reason)
    } catch {
      // It is closed already.
    }
    this.#onClose()
  }
}
