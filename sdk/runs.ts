import type { RunDiff } from '../protocol/run-watch.ts'
import type { CreateRunInput, Difference, Run, RunQueue, RunState, RunSummary } from '../protocol/runs.ts'
import type { TraceEvent } from '../protocol/trace.ts'
import { follow } from './follow.ts'
import { Jobs } from './management.ts'
import type { CallOptions } from './transport.ts'

export interface FollowOptions {
  /** The `seq` of the last event that is known. */
  after?: number
  /** Goes on to the end of the run. */
  follow?: boolean
  signal?: AbortSignal
}

export class Runs extends Jobs<CreateRunInput, RunSummary, Run> {
  protected readonly path = '/v1/runs'
  protected readonly goneCode = 'run_not_found'

  override list({
    signal,
    ...query
  }: CallOptions & { state?: RunState; trigger?: string; simulation?: string } = {}): AsyncGenerator<RunSummary> {
    return this.transport.items({ path: this.path, query, signal })
  }

  trace(id: string, options?: FollowOptions): AsyncGenerator<TraceEvent> {
    return this.#events(id, '/trace', options)
  }

  /** Events of the types `stdout` and `stderr`, each with a `text`. */
  logs(id: string, options?: FollowOptions): AsyncGenerator<TraceEvent> {
    return this.#events(id, '/logs', options)
  }

  async *#events(
    id: string,
    rest: string,
    { after = 0, signal, ...options }: FollowOptions = {},
  ): AsyncGenerator<TraceEvent> {
    const path = this.pathOf(id, rest)
    if (!options.follow) return yield* this.transport.items<TraceEvent>({ path, query: { after }, signal })
    let last = after
    const request = () => ({ path, query: { after: last, follow: true }, signal })
    for await (const line of follow<TraceEvent>(this.transport, { request, isLast: ({ type }) => type === 'end' })) {
      if (line.type === 'end') continue
      last = line.seq
      yield line
    }
  }

  async diff(id: string, options?: CallOptions): Promise<RunDiff> {
    return this.transport.json({ ...options, method: 'GET', path: this.pathOf(id, '/diff') })
  }

  /** Null if the two traces have the same structure. */
  async compare(id: string, otherId: string, options?: CallOptions): Promise<Difference | null> {
    const request = { ...options, method: 'GET', path: this.pathOf(id, '/compare'), query: { with: otherId } } as const
    return (await this.transport.json<{ firstDifference: Difference | null }>(request)).firstDifference
  }

  async artifact(id: string, name: string, options?: CallOptions): Promise<ReadableStream<Uint8Array>> {
    return this.transport.stream({ ...options, method: 'GET', path: this.pathOf(id, '/artifacts'), query: { name } })
  }

  /** The bytes of a JSON document. */
  async export(
    id: string,
    { format, ...options }: CallOptions & { format?: 'json' | 'otlp' } = {},
  ): Promise<ReadableStream<Uint8Array>> {
    return this.transport.stream({ ...options, method: 'GET', path: this.pathOf(id, '/export'), query: { format } })
  }

  /** With a `concurrency`, it sets how many of the project's runs may run at once. */
  queue({ concurrency, ...options }: CallOptions & { concurrency?: number | null } = {}): Promise<RunQueue> {
    const change =
      concurrency === undefined ? ({ method: 'GET' } as const) : ({ method: 'PATCH', json: { concurrency } } as const)
    return this.transport.json({ ...options, ...change, path: '/v1/run-queue' })
  }
}
