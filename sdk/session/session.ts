import { newId } from '../../protocol/ids.ts'
import type { Approval } from '../../protocol/network.ts'
import type { Process as ProcessInfo, StartProcess } from '../../protocol/processes.ts'
import type { Participant, SessionAccess, SessionMessage, SessionState } from '../../protocol/session.ts'
import { CatnapError, hasCode } from '../errors.ts'
import type { FileEvent } from '../files.ts'
import { Connection, type ConnectionSettings } from './connection.ts'
import { deferred } from '../deferred.ts'
import { Exchange } from './exchange.ts'
import { type AttachOptions, RemoteTerminal } from './terminal.ts'

export interface SessionListeners {
  /** Closes the session, also while it is still connecting. */
  signal?: AbortSignal
  onState?: (state: SessionState) => void
  onPresence?: (clients: Participant[]) => void
  /** With all that `ask` rules are holding, whenever that changes. */
  onApprovals?: (approvals: Approval[]) => void
  /** With false when the connection is lost, and with true whenever there is one. */
  onConnection?: (isConnected: boolean) => void
}

export type SessionOptions = ConnectionSettings & SessionListeners
export type OpenOptions = Omit<StartProcess, 'user' | 'stdin'>

export interface SessionWatch extends Disposable {
  /** Resolves when the folder is removed, or after `close`. */
  ended: Promise<void>
  close(): void
}

/**
 * One client's live view of a sandbox. It stays open through standby, and connects again by itself after a
 * cut, with nothing missed and nothing twice.
 */
export class Session implements Disposable {
  clientId = ''
  access: SessionAccess = 'read'
  state: SessionState = { state: 'creating', tier: null, stateReason: null, generation: 1, lastWake: null }
  clients: Participant[] = []
  approvals: Approval[] = []
  /** Resolves after `close`. Rejects if the session cannot go on: its token expired, or the sandbox is gone. */
  readonly closed: Promise<void>
  readonly #listeners: SessionListeners
  readonly #connection: Connection
  readonly #exchange = new Exchange((message) => this.#connection.send(message))
  readonly #greeted = deferred<Session>()

  /** Connecting wakes nothing. */
  static async connect(options: SessionOptions): Promise<Session> {
    options.signal?.throwIfAborted()
    return new Session(options).#greeted.promise
  }

  private constructor(options: SessionOptions) {
    const closed = deferred<void>()
    this.closed = closed.promise
    this.#listeners = options
    this.#connection = new Connection(options, {
      onMessage: (message) => this.#receive(message),
      onLost: () => options.onConnection?.(false),
    })
    const abort = (): void => {
      this.#greeted.reject(options.signal?.reason)
      this.close()
    }
    options.signal?.addEventListener('abort', abort)
    this.#connection
      .run()
      .finally(() => options.signal?.removeEventListener('abort', abort))
      .then(closed.resolve, (error: unknown) => {
        this.#exchange.fail(error)
        this.#greeted.reject(error)
        closed.reject(error)
      })
  }

  /** Newest first. */
  async processes(): Promise<ProcessInfo[]> {
    return (await this.#exchange.ask<{ items: ProcessInfo[] }>({ type: 'list' })).items
  }

  /** Starts a process, by default a shell in a terminal, and attaches to it. */
  async open({
    cmd,
    cwd,
    env,
    pty,
    keepAwake,
    timeoutSeconds,
    ...options
  }: OpenOptions & AttachOptions = {}): Promise<RemoteTerminal> {
    const processId = newId('process')
    await this.#exchange.ask({ type: 'open', processId, cmd, cwd, env, pty, keepAwake, timeoutSeconds })
    return this.attach(processId, options)
  }

  async attach(processId: string, options: AttachOptions = {}): Promise<RemoteTerminal> {
    const terminal = new RemoteTerminal(this.#exchange, processId, options)
    await terminal.attached
    return terminal
  }

  /** Resolves once the folder is watched. */
  async watch(
    path: string,
    onEvent: (event: FileEvent) => unknown,
    options: { recursive?: boolean; exclude?: string[] } = {},
  ): Promise<SessionWatch> {
    const [begun, ended] = [deferred<void>(), deferred<void>()]
    const cancel = this.#exchange.subscribe(
      { ...options, type: 'watch', path },
      {
        onAnswer: async (answer) => {
          if (answer.type === 'file' || answer.type === 'overflow') await onEvent(answer)
          if (answer.type === 'watching') begun.resolve()
          if (answer.type === 'end') ended.resolve()
        },
        onError: (error) => {
          begun.reject(error)
          if (hasCode(error, 'session_closed')) ended.resolve()
          else ended.reject(error)
        },
      },
    )
    await begun.promise
    const close = (): void => {
      cancel()
      ended.resolve()
    }
    return { ended: ended.promise, close, [Symbol.dispose]: close }
  }

  /** Its processes go on. */
  close(): void {
    this.#connection.close()
    this.#exchange.fail(new CatnapError('session_closed', 'The session was closed.'))
  }

  [Symbol.dispose](): void {
    this.close()
  }

  #takeApprovals(approvals: Approval[]): void {
    this.approvals = approvals
    this.#listeners.onApprovals?.(approvals)
  }

  #receive(message: SessionMessage): void | Promise<void> {
    if (message.type === 'presence') {
      this.clients = message.clients
      // The first one follows the greeting at once.
      this.#greeted.resolve(this)
      return this.#listeners.onPresence?.(message.clients)
    }
    if (message.type === 'approvals') return this.#takeApprovals(message.approvals)
    const handled = this.#exchange.receive(message)
    if (message.type === 'hello') {
      this.clientId = message.clientId
      this.access = message.access
      // Those that still wait follow the greeting.
      if (this.approvals.length > 0) this.#takeApprovals([])
      this.#listeners.onConnection?.(true)
    }
    if (message.type === 'hello' || message.type === 'state') {
      const { state, tier, stateReason, generation, lastWake } = message
      this.state = { state, tier, stateReason, generation, lastWake }
      this.#listeners.onState?.(this.state)
    }
    return handled
  }
}
