import { fromBase64, toBase64, toBytes } from '../protocol/bytes.ts'
import { LIMITS } from '../protocol/limits.ts'
import { INTERRUPTED, offsetAfter, startOf } from '../protocol/output.ts'
import type { OutputLine, Process as ProcessInfo, ProcessStatus, StartProcess, Window } from '../protocol/processes.ts'
import { Serial } from '../protocol/serial.ts'
import { hasCode } from './errors.ts'
import { follow } from './follow.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

export type StartOptions = Omit<StartProcess, 'cmd'> & CallOptions

export interface OutputOptions {
  signal?: AbortSignal
  /** Counts the bytes of both streams. By default 0. */
  offset?: number
  /** Starts this far before the end instead. */
  tailBytes?: number
  /** False stops at what has been written so far. */
  follow?: boolean
  /** Follows without keeping the sandbox awake. */
  passive?: boolean
}

type Notice = Exclude<OutputLine, { data: string }>
export type OutputEvent = { type: 'stdout' | 'stderr'; offset: number; data: Uint8Array } | Notice
export type TextEvent = { type: 'stdout' | 'stderr'; text: string } | Notice

export function toEvent(line: OutputLine): OutputEvent {
  return 'data' in line ? { type: line.type, offset: line.offset, data: fromBase64(line.data) } : line
}

/** A handle to one process, running or ended. Any number of them can read its output. */
export class Process {
  readonly id: string
  /** The process as this handle last saw it. `refresh` reads it again. */
  info: ProcessInfo
  readonly #transport: Transport
  readonly #path: string
  readonly #writes = new Serial()

  constructor(transport: Transport, processesPath: string, info: ProcessInfo) {
    this.id = info.id
    this.info = info
    this.#transport = transport
    this.#path = `${processesPath}/${info.id}`
  }

  async refresh(options?: CallOptions): Promise<ProcessInfo> {
    return (this.info = await this.#transport.json({ ...options, method: 'GET', path: this.#path }))
  }

  /** After `timeoutSeconds` it resolves with the state `running`, and the process goes on. */
  async wait({ timeoutSeconds, ...options }: CallOptions & { timeoutSeconds?: number } = {}): Promise<ProcessStatus> {
    const json = { timeoutSeconds, generation: this.info.generation }
    const status = await this.#transport.json<ProcessStatus>({
      ...options,
      method: 'POST',
      path: `${this.#path}/wait`,
      json,
    })
    if (status.reason === 'interrupted' && (await this.#hasGoneOn(options)))
      return this.wait({ timeoutSeconds, ...options })
    this.info = { ...this.info, ...status }
    return status
  }

  /** Whether the snapshot that the sandbox went back to has this process. */
  async #hasGoneOn(options: CallOptions): Promise<boolean> {
    const { generation } = this.info
    try {
      return (await this.refresh(options)).generation > generation
    } catch (error) {
      if (hasCode(error, 'process_not_found', 'wrong_state')) return false
      throw error
    }
  }

  /** The exact bytes, and then an `exit`. A stream that is cut goes on from where it was. */
  async *output({
    signal,
    follow: isFollowing = true,
    passive,
    ...from
  }: OutputOptions = {}): AsyncGenerator<OutputEvent> {
    const { generation } = this.info
    const lines = follow<OutputLine>(this.#transport, {
      request: () => ({
        path: `${this.#path}/output`,
        query: { ...from, follow: isFollowing, passive, generation },
        signal,
      }),
      onOpen: (headers) => (from = { offset: startOf(headers).offset }),
      isLast: ({ type }) => type === 'exit' || type === 'running',
    })
    try {
      for await (const line of lines) {
        from.offset = offsetAfter(line) ?? from.offset
        yield toEvent(line)
      }
    } catch (error) {
      if (!hasCode(error, 'old_generation')) throw error
      yield { type: 'exit', ...INTERRUPTED }
    }
  }

  /** As `output`, decoded as UTF-8. A character that came in two pieces is given whole. */
  async *text(options?: OutputOptions): AsyncGenerator<TextEvent> {
    const decoders = {
      stdout: new TextDecoder('utf-8', { ignoreBOM: true }),
      stderr: new TextDecoder('utf-8', { ignoreBOM: true }),
    }
    for await (const event of this.output(options)) {
      const pieces: [keyof typeof decoders, string][] =
        'data' in event
          ? [[event.type, decoders[event.type].decode(event.data, { stream: true })]]
          : event.type === 'resized'
            ? []
            : [
                ['stdout', decoders.stdout.decode()],
                ['stderr', decoders.stderr.decode()],
              ]
      for (const [type, text] of pieces) if (text) yield { type, text }
      if (!('data' in event)) yield event
    }
  }

  /** Resolves once the process's pipe or terminal has taken all of it. Writes arrive in the order of the calls. */
  write(
    data: string | Uint8Array,
    { eof = false, signal }: { eof?: boolean; signal?: AbortSignal } = {},
  ): Promise<void> {
    const bytes = toBytes(data)
    const pieceBytes = LIMITS.stdinBytes / 4
    return this.#writes.add(async () => {
      for (let start = 0; start === 0 || start < bytes.length; start += pieceBytes) {
        const end = start + pieceBytes
        await this.#act(
          'stdin',
          { data: toBase64(bytes.subarray(start, end)), eof: eof && end >= bytes.length },
          { signal },
        )
      }
    })
  }

  /** For a terminal this types Ctrl-D. */
  closeInput(options?: { signal?: AbortSignal }): Promise<void> {
    return this.write('', { ...options, eof: true })
  }

  /** To the process and all its descendants, unless `tree` is false. */
  signal(
    name: string | number = 'SIGTERM',
    { tree, ...options }: CallOptions & { tree?: boolean } = {},
  ): Promise<ProcessInfo> {
    return this.#act('signal', { signal: name, tree }, options)
  }

  /** Resolves once it and all its descendants are gone. */
  async kill(options?: { signal?: AbortSignal }): Promise<ProcessStatus> {
    await this.signal('SIGKILL', options)
    return this.wait(options)
  }

  resize({ rows, cols }: Window, options?: CallOptions): Promise<ProcessInfo> {
    return this.#act('resize', { rows, cols }, options)
  }

  /** Kills it if need be, and frees its output. */
  remove(options?: CallOptions): Promise<void> {
    return this.#transport.delete({ ...options, path: this.#path }, 'result_expired')
  }

  async #act(action: string, json: object, options?: CallOptions): Promise<ProcessInfo> {
    return (this.info = await this.#transport.json({
      ...options,
      method: 'POST',
      path: `${this.#path}/${action}`,
      json,
    }))
  }
}

/** A sandbox's processes. Each call wakes it if need be. */
export class Processes {
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport
    this.#path = `${sandboxPath}/processes`
  }

  /** Resolves as soon as it runs. Unless `stdin` is given, its input stays open for `write`. */
  async start(
    cmd: string | string[] | undefined,
    { signal, idempotencyKey, ...options }: StartOptions = {},
  ): Promise<Process> {
    return this.#handle(
      await this.#transport.json({
        method: 'POST',
        path: this.#path,
        json: { cmd, ...options },
        signal,
        idempotencyKey,
      }),
    )
  }

  async get(id: string, options?: CallOptions): Promise<Process> {
    return this.#handle(await this.#transport.json({ ...options, method: 'GET', path: `${this.#path}/${segment(id)}` }))
  }

  /** Newest first, with execs and those that have ended. */
  async list(options?: CallOptions): Promise<Process[]> {
    const { items } = await this.#transport.json<{ items: ProcessInfo[] }>({
      ...options,
      method: 'GET',
      path: this.#path,
    })
    return items.map((info) => this.#handle(info))
  }

  #handle(info: ProcessInfo): Process {
    return new Process(this.#transport, this.#path, info)
  }
}
