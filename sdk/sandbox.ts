import type { Checkpoint, CreateCheckpoint, Diff, DiffQuery, ForkInput } from '../protocol/checkpoints.ts'
import type { Exec, ExecResult } from '../protocol/exec.ts'
import type { PatchSandbox, Sandbox as SandboxInfo, Tier } from '../protocol/sandboxes.ts'
import type { CreateToken, Token } from '../protocol/session.ts'
import type { TraceEvent } from '../protocol/trace.ts'
import type { Usage } from '../protocol/usage.ts'
import { Code } from './code.ts'
import { hasCode } from './errors.ts'
import { Files } from './files.ts'
import { Leases } from './leases.ts'
import { SandboxNetwork } from './network.ts'
import { Previews } from './previews.ts'
import { Processes } from './processes.ts'
import { Services } from './services.ts'
import { attachTerminal, type TerminalScreen, type ScreenOptions } from './session/screen.ts'
import { Session, type SessionListeners, type SessionOptions } from './session/session.ts'
import type { RemoteTerminal } from './session/terminal.ts'
import type { CallOptions, Request, Transport } from './transport.ts'

export type ExecOptions = Omit<Exec, 'cmd'> & CallOptions
export type DiffOptions = Partial<DiffQuery> & { from: string; signal?: AbortSignal }
/** `access` is `write` by default here, since the caller has a key that can write anyway. */
export type JoinOptions = Partial<CreateToken> & SessionListeners

/** A handle to one sandbox. It holds no connection, so it can be kept for as long as the sandbox lives. */
export class Sandbox implements AsyncDisposable {
  readonly id: string
  readonly files: Files
  readonly processes: Processes
  readonly code: Code
  readonly services: Services
  readonly leases: Leases
  readonly network: SandboxNetwork
  readonly previews: Previews
  /** The sandbox as this handle last saw it. `refresh` reads it again. */
  info: SandboxInfo
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, info: SandboxInfo) {
    this.id = info.id
    this.info = info
    this.#transport = transport
    this.#path = `/v1/sandboxes/${info.id}`
    this.files = new Files(transport, this.#path)
    this.processes = new Processes(transport, this.#path)
    this.code = new Code(transport, this.#path)
    this.services = new Services(transport, this.#path)
    this.leases = new Leases(transport, this.#path)
    this.network = new SandboxNetwork(transport, this.#path)
    this.previews = new Previews(transport, this.#path)
  }

  /**
   * Runs a string with bash, or an array as it is, and waits for its end however long that takes.
   * A command that fails is a result, not an error.
   */
  exec(cmd: string | string[], { signal, idempotencyKey, ...options }: ExecOptions = {}): Promise<ExecResult> {
    return this.#transport.json({
      method: 'POST',
      path: `${this.#path}/exec`,
      json: { cmd, ...options },
      signal,
      idempotencyKey,
    })
  }

  /** For a browser, which passes it to `Session.connect` or `attachTerminal`. By default read-only, for an hour. */
  async createToken({ signal, idempotencyKey, ...json }: Partial<CreateToken> & CallOptions = {}): Promise<
    Token & { url: string }
  > {
    const token = await this.#transport.json<Token>({
      method: 'POST',
      path: `${this.#path}/tokens`,
      json,
      signal,
      idempotencyKey,
    })
    return { ...token, url: this.#transport.server.url }
  }

  /** Opens a WebSocket session, which gets new tokens as it needs them. */
  session(options: JoinOptions = {}): Promise<Session> {
    return Session.connect(this.#toJoin(options))
  }

  /** Makes an xterm.js terminal a shell in this sandbox, or joins the terminal `processId`. */
  attachTerminal(screen: TerminalScreen, options: JoinOptions & ScreenOptions = {}): Promise<RemoteTerminal> {
    return attachTerminal(screen, { ...options, ...this.#toJoin(options) })
  }

  /** Wakes nothing. */
  refresh(options?: CallOptions): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'GET', path: this.#path })
  }

  /** Null removes a variable or a label, and puts any other setting back to its default. */
  update(patch: PatchSandbox, options?: CallOptions): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'PATCH', path: this.#path, json: patch })
  }

  standby({ tier, ...options }: CallOptions & { tier?: Tier } = {}): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'POST', path: `${this.#path}/standby`, json: { tier } })
  }

  /** Rarely needed: any call that needs the guest wakes it. */
  wake(options?: CallOptions): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'POST', path: `${this.#path}/wake` })
  }

  /** Resolves once it is durable. Until `resume`, calls that need the guest fail with `wrong_state`. */
  pause(options?: CallOptions): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'POST', path: `${this.#path}/pause` })
  }

  /** As `pause`, but its processes and memory are dropped. */
  stop(options?: CallOptions): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'POST', path: `${this.#path}/stop` })
  }

  /** With `boot`, it starts afresh from its disk, whatever state it is in. */
  resume({ boot, ...options }: CallOptions & { boot?: boolean } = {}): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'POST', path: `${this.#path}/resume`, json: { boot } })
  }

  /** Resolves once it is durable. The sandbox goes on as it was. */
  checkpoint({ signal, idempotencyKey, ...json }: Partial<CreateCheckpoint> & CallOptions = {}): Promise<Checkpoint> {
    return this.#transport.json({ method: 'POST', path: `${this.#path}/checkpoints`, json, signal, idempotencyKey })
  }

  /** Takes a checkpoint's id or name. */
  rollback(checkpoint: string, options?: CallOptions): Promise<SandboxInfo> {
    return this.#forInfo({ ...options, method: 'POST', path: `${this.#path}/rollback`, json: { checkpoint } })
  }

  /** All the copies are made, or none. */
  fork(options: ForkInput & CallOptions = {}): Promise<Sandbox[]> {
    return forkAt(this.#transport, this.#path, options)
  }

  /** From a checkpoint to another, or without `to` up to now. */
  diff({ signal, ...query }: DiffOptions): Promise<Diff> {
    return this.#transport.json({ method: 'GET', path: `${this.#path}/diff`, query, signal })
  }

  usage(options?: CallOptions): Promise<Usage> {
    return this.#transport.json({ ...options, method: 'GET', path: `${this.#path}/usage` })
  }

  /** The events after the one numbered `after`, oldest first, up to now. It wakes nothing. */
  trace({ after, ...options }: CallOptions & { after?: number } = {}): AsyncGenerator<TraceEvent> {
    return this.#transport.items({ ...options, path: `${this.#path}/trace`, query: { after } })
  }

  delete(options?: CallOptions): Promise<void> {
    return this.#transport.delete({ ...options, path: this.#path })
  }

  /** `await using` deletes the sandbox at the end of the block, unless it is gone already. */
  async [Symbol.asyncDispose](): Promise<void> {
    await this.delete().catch((error: unknown) => {
      if (!hasCode(error, 'not_found')) throw error
    })
  }

  #toJoin({ access = 'write', name, ttlSeconds, ...listeners }: JoinOptions): SessionOptions {
    const token = async (): Promise<string> => (await this.createToken({ access, name, ttlSeconds })).token
    return { ...listeners, ...this.#transport.server, sandboxId: this.id, token }
  }

  async #forInfo(request: Request): Promise<SandboxInfo> {
    return (this.info = await this.#transport.json<SandboxInfo>(request))
  }
}

export async function forkAt(
  transport: Transport,
  path: string,
  { signal, idempotencyKey, ...json }: ForkInput & CallOptions,
): Promise<Sandbox[]> {
  const request: Request = { method: 'POST', path: `${path}/fork`, json, signal, idempotencyKey }
  const { items } = await transport.json<{ items: SandboxInfo[] }>(request)
  return items.map((info) => new Sandbox(transport, info))
}
