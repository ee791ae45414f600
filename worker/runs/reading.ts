// A run as the Worker reads it from its object, piece by piece.
import { ApiError } from '../../protocol/errors.ts'
import { idPattern } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { HEARTBEAT_MS } from '../../protocol/lines.ts'
import { hasEnded, type Run } from '../../protocol/runs.ts'
import type { TraceEvent } from '../../protocol/trace.ts'
import { unwrap } from '../http/outcome.ts'
import type { Input } from '../http/route.ts'
import { PART_BYTES } from './harvest.ts'
import { noRun } from './record.ts'
import type { Read, RunObject, Stream } from './run-object.ts'

/** A request may make only so many calls. Its reader goes on with another, from where it has got to. */
const MAX_READS = 400

export class RunReader {
  readonly projectId: string
  readonly #env: Input['env']
  readonly #id: string

  constructor({ env, projectId }: Pick<Input, 'env' | 'projectId'>, id: string) {
    if (!idPattern('run').test(id)) throw noRun()
    this.projectId = projectId
    this.#env = env
    this.#id = id
  }

  get stub(): DurableObjectStub<RunObject> {
    return this.#env.RUNS.getByName(this.#id)
  }

  async view(): Promise<Run> {
    return JSON.parse(unwrap(await this.stub.get(this.projectId)).json)
  }

  async read(stream: Stream, after: number, limit: number, waitMs = 0): Promise<Read> {
    return JSON.parse(unwrap(await this.stub.read(this.projectId, stream, after, limit, waitMs)))
  }

  async *pages(stream: Stream): AsyncGenerator<TraceEvent[]> {
    for (let cursor: string | null = '0'; cursor !== null;) {
      const { items, nextCursor } = await this.read(stream, Number(cursor), LIMITS.pageSize)
      yield items
      cursor = nextCursor
    }
  }

  async *follow(stream: Stream, first: number): AsyncGenerator<object | object[]> {
    for (let [after, reads] = [first, 0]; reads < MAX_READS; reads++) {
      const read = await this.read(stream, after, LIMITS.pageSize, reads === 0 ? 0 : HEARTBEAT_MS)
      after = read.items.at(-1)?.seq ?? after
      const isOver = hasEnded(read) && read.nextCursor === null
      if (isOver) return yield [...read.items, { type: 'end', state: read.state }]
      yield read.items.length > 0 ? read.items : { type: 'heartbeat' }
    }
    throw new ApiError('unavailable', 'The stream has run for long. Go on after its last seq.')
  }

  async *toJson(run: Run): AsyncGenerator<string> {
    const diff = await this.stub.diff(this.projectId)
    yield `{"run":${JSON.stringify(run)},"diff":${diff.ok ? diff.value.json : 'null'}`
    for (const stream of ['trace', 'logs'] as const) {
      yield `,"${stream}":[`
      let comma = ''
      for await (const events of this.pages(stream)) {
        if (events.length > 0) yield comma + JSON.stringify(events).slice(1, -1)
        comma = ','
      }
      yield ']'
    }
    yield '}\n'
  }

  async *artifact(index: number, size: number): AsyncGenerator<Uint8Array> {
    for (let part = 0; part * PART_BYTES < size; part++)
      yield unwrap(await this.stub.artifactPart(this.projectId, index, part))
  }
}
