import { joinBytes, toBase64, toBytes } from '../../protocol/bytes.ts'
import type { Exit } from '../../protocol/exec.ts'
import { randomText } from '../../protocol/ids.ts'
import { INTERRUPTED, type OutputStart } from '../../protocol/output.ts'
import type { Window } from '../../protocol/processes.ts'
import { Serial } from '../../protocol/serial.ts'
import type { Answer } from '../../protocol/session.ts'
import { hasCode } from '../errors.ts'
import { type OutputEvent, toEvent } from '../processes.ts'
import { deferred } from '../deferred.ts'
import type { Exchange } from './exchange.ts'

const INPUT_PIECE_BYTES = 256 << 10

export interface AttachOptions {
  /** By default 0. */
  offset?: number
  tailBytes?: number
  /** Follows a process that has no terminal without keeping the sandbox awake. */
  passive?: boolean
  /** Once, before any output. */
  onStart?: (start: OutputStart) => void
  /** A promise that it returns is waited for, and meanwhile the server holds further output back. */
  onOutput?: (event: OutputEvent) => unknown
}

/** A process, with or without a terminal, as one client of a session has it. */
export class RemoteTerminal implements Disposable {
  readonly processId: string
  /** Resolves once the output flows. */
  readonly attached: Promise<void>
  /** Resolves after the last output, or to null after `detach`. */
  readonly ended: Promise<Exit | null>
  readonly #exchange: Exchange
  readonly #cancel: () => void
  readonly #attached = deferred<void>()
  readonly #ended = deferred<Exit | null>()
  readonly #writer = randomText(20)
  readonly #answers = new Serial()
  #hasStarted = false
  #isOver = false
  #writtenBytes = 0
  /** What was typed while earlier input was on its way. It goes as one message. */
  #batch: { chunks: Uint8Array[]; eof: boolean } | null = null
  #written: Promise<void> = Promise.resolve()

  constructor(exchange: Exchange, processId: string, options: AttachOptions) {
    const { offset, tailBytes, passive } = options
    this.processId = processId
    this.attached = this.#attached.promise
    this.ended = this.#ended.promise
    this.#exchange = exchange
    this.#cancel = exchange.subscribe(
      { type: 'attach', processId, offset, tailBytes, passive },
      {
        onAnswer: (answer) =>
          this.#answers.add(() =>
            this.#isOver ? undefined : this.#take(answer, options).catch((error: unknown) => this.#fail(error)),
          ),
        onError: (error) => void this.#answers.add(() => this.#fail(error)),
      },
    )
  }

  /** Each byte arrives once and in order, whatever becomes of the connection. */
  write(data: string | Uint8Array, { eof = false } = {}): Promise<void> {
    if (!this.#batch || this.#batch.eof) {
      const batch = (this.#batch = { chunks: [], eof: false })
      const send = (): Promise<void> => {
        if (this.#batch === batch) this.#batch = null
        return this.#send(joinBytes(batch.chunks), batch.eof)
      }
      this.#written = this.#written.then(send, send)
    }
    this.#batch.chunks.push(new Uint8Array(toBytes(data)))
    this.#batch.eof = eof
    return this.#written
  }

  async resize({ rows, cols }: Window): Promise<void> {
    await this.#exchange.ask({ type: 'resize', processId: this.processId, rows, cols })
  }

  async signal(signal: string | number = 'SIGTERM', { tree = true } = {}): Promise<void> {
    await this.#exchange.ask({ type: 'signal', processId: this.processId, signal, tree })
  }

  /** The process goes on, and can be attached to again. */
  detach(): void {
    this.#isOver = true
    this.#cancel()
    this.#attached.resolve()
    this.#ended.resolve(null)
  }

  [Symbol.dispose](): void {
    this.detach()
  }

  async #send(bytes: Uint8Array, isLast: boolean): Promise<void> {
    for (let start = 0; start === 0 || start < bytes.length; start += INPUT_PIECE_BYTES) {
      const piece = bytes.subarray(start, start + INPUT_PIECE_BYTES)
      const eof = isLast && start + piece.length === bytes.length
      const offset = this.#writtenBytes
      // A terminal takes the end of input as one more byte.
      this.#writtenBytes += piece.length + (eof ? 1 : 0)
      await this.#exchange.ask({
        type: 'input',
        processId: this.processId,
        data: toBase64(piece),
        eof,
        writer: this.#writer,
        offset,
      })
    }
  }

  async #take(answer: Answer, { onStart, onOutput }: AttachOptions): Promise<void> {
    if (answer.type === 'attached' && !this.#hasStarted) {
      this.#hasStarted = true
      onStart?.(answer)
      this.#attached.resolve()
    } else if (answer.type === 'exit') {
      const { exitCode, signal, reason } = answer
      await onOutput?.(answer)
      this.#ended.resolve({ exitCode, signal, reason })
    } else if ('data' in answer || answer.type === 'gap' || answer.type === 'resized') await onOutput?.(toEvent(answer))
  }

  #fail(error: unknown): void {
    this.#isOver = true
    this.#cancel()
    this.#attached.reject(error)
    if (hasCode(error, 'old_generation')) this.#ended.resolve(INTERRUPTED)
    else if (hasCode(error, 'session_closed')) this.#ended.resolve(null)
    else this.#ended.reject(error)
  }
}
