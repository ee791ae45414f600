import type { Cell, CodeContext, CodeLine, CodeResult, ContextSettings, Execution } from '../protocol/code.ts'
import { follow } from './follow.ts'
import { type CallOptions, segment, type Transport } from './transport.ts'

export type CodeOptions = Omit<Cell, 'code'> & CallOptions

/** A sandbox's code interpreter. Each language has a lasting context of its own name, and other names make more. */
export class Code {
  readonly #transport: Transport
  readonly #path: string

  constructor(transport: Transport, sandboxPath: string) {
    this.#transport = transport
    this.#path = `${sandboxPath}/code`
  }

  /** Python by default. Code that raises is a result with an `error`, and not a failure of the call. */
  run(code: string, { signal, idempotencyKey, ...cell }: CodeOptions = {}): Promise<CodeResult> {
    return this.#transport.json({ method: 'POST', path: this.#path, json: { code, ...cell }, signal, idempotencyKey })
  }

  /** As `run`, with output and results as they come. The last line is an `end`. A stream that is cut goes on from where it was. */
  async *stream(code: string, { signal, idempotencyKey, ...cell }: CodeOptions = {}): AsyncGenerator<CodeLine> {
    const path = `${this.#path}/executions`
    const { id } = await this.#transport.json<Execution>({
      method: 'POST',
      path,
      json: { code, ...cell },
      signal,
      idempotencyKey,
    })
    let skip = 0
    const request = () => ({ path: `${path}/${id}`, query: { skip }, signal })
    for await (const line of follow<CodeLine>(this.#transport, { request, isLast: ({ type }) => type === 'end' })) {
      skip++
      yield line
    }
  }

  contexts(options?: CallOptions): Promise<CodeContext[]> {
    return this.#transport.all({ ...options, path: `${this.#path}/contexts` })
  }

  /** Starts a context, or starts it afresh without its variables. */
  async reset(
    context: string,
    { signal, ...json }: ContextSettings & { signal?: AbortSignal } = {},
  ): Promise<CodeContext> {
    return this.#transport.json({ method: 'PUT', path: this.#pathOf(context), json, signal })
  }

  /** The code that it is running ends with an error, and its variables stay. */
  async interrupt(context = 'python', options?: CallOptions): Promise<CodeContext> {
    return this.#transport.json({ ...options, method: 'POST', path: `${this.#pathOf(context)}/interrupt` })
  }

  async remove(context: string, options?: CallOptions): Promise<void> {
    await this.#transport.delete({ ...options, path: this.#pathOf(context) }, 'context_not_found')
  }

  #pathOf(context: string): string {
    return `${this.#path}/contexts/${segment(context)}`
  }
}
