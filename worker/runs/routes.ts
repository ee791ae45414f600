import { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import { Empty, pageOf, Path, Pending, queryInteger } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { RunDiff } from '../../protocol/run-watch.ts'
import {
  CreateRun,
  Difference,
  FollowedLine,
  FollowQuery,
  PatchRunQueue,
  Run,
  RunId,
  RunQuery,
  RunQueue,
  RunSummary,
} from '../../protocol/runs.ts'
import { TraceEvent } from '../../protocol/trace.ts'
import { replyOrPending } from '../calls/request.ts'
import { linesResponse, streamOf } from '../http/lines.ts'
import { toResponse, unwrap } from '../http/outcome.ts'
import { type App, Bytes, type Input, NoBody, noContent, parameter, route } from '../http/route.ts'
import { INERT_HEADERS } from '../relay/ways.ts'
import { callDispatcher, dispatcherOf } from './calling.ts'
import { toOtlp } from './otlp.ts'
import { RunReader } from './reading.ts'
import { firstDifference } from './structure.ts'

export const WaitQuery = z.strictObject({
  waitSeconds: queryInteger({ min: 0, max: 60 }).default(0).meta({ description: 'Waits up to this long for its end.' }),
})

function readerOf(input: Input): RunReader {
  return new RunReader(input, parameter(input, 'run'))
}

function addQueueRoutes(app: App): void {
  const queue = { path: '/v1/run-queue', query: Empty, replies: { 200: RunQueue } } as const

  route(
    app,
    { ...queue, method: 'get', summary: 'See how many runs run and wait', access: 'viewer', body: NoBody },
    async (input) => Response.json(await dispatcherOf(input).queue()),
  )

  route(
    app,
    {
      ...queue,
      method: 'patch',
      summary: 'Set how many runs may run at once',
      access: 'developer',
      body: PatchRunQueue,
    },
    async (input) => Response.json(await dispatcherOf(input).queue(input.body.concurrency)),
  )

  route(
    app,
    {
      method: 'get',
      path: `${queue.path}/calls/{call}`,
      summary: 'Wait up to 60 s more for a call about runs that was unfinished, and get its own reply',
      access: 'developer',
      query: Empty,
      body: NoBody,
      replies: { 200: z.unknown(), 202: Pending },
    },
    async (input) =>
      replyOrPending(input, unwrap(await dispatcherOf(input).follow(parameter(input, 'call'))), input.c.req.path),
  )
}

function addResultRoutes(app: App): void {
  const below = (name: string) =>
    ({ method: 'get', path: `/v1/runs/{run}/${name}`, access: 'developer', query: Empty, body: NoBody }) as const

  for (const stream of ['trace', 'logs'] as const) {
    const summary = `Read a run's ${stream}, or with follow stream them as lines to its end`
    const replies = { 200: z.union([pageOf(TraceEvent), FollowedLine]) }
    route(app, { ...below(stream), summary, query: FollowQuery, replies }, async (input) => {
      const { after = 0, cursor = after, limit, follow } = input.query
      const reader = readerOf(input)
      const { items, nextCursor } = await reader.read(stream, cursor, follow ? 1 : limit)
      return follow ? linesResponse(reader.follow(stream, cursor)) : Response.json({ items, nextCursor })
    })
  }

  route(
    app,
    { ...below('diff'), summary: 'See what a run changed in its workspace', replies: { 200: RunDiff } },
    async (input) => toResponse(unwrap(await readerOf(input).stub.diff(input.projectId))),
  )

  route(
    app,
    {
      ...below('export'),
      summary: 'Get a run with its trace, logs and diff as one document, or its trace as OTLP',
      query: z.strictObject({ format: z.enum(['json', 'otlp']).default('json') }),
      replies: { 200: z.unknown() },
    },
    async (input) => {
      const reader = readerOf(input)
      const run = await reader.view()
      const pieces = input.query.format === 'json' ? reader.toJson(run) : toOtlp(run, reader.pages('trace'))
      return new Response(streamOf(pieces), { headers: { 'Content-Type': 'application/json' } })
    },
  )

  route(
    app,
    {
      ...below('compare'),
      summary: "Find where a run's trace first differs from another's",
      query: z.strictObject({ with: RunId }),
      replies: { 200: z.object({ firstDifference: Difference.nullable() }) },
    },
    async (input) => {
      const ids = { runId: parameter(input, 'run'), otherRunId: input.query.with }
      const structure = async (id: string) => unwrap(await new RunReader(input, id).stub.structure(input.projectId))
      const difference = firstDifference(await structure(ids.runId), await structure(ids.otherRunId))
      return Response.json({ firstDifference: difference && { ...ids, ...difference } })
    },
  )

  route(
    app,
    {
      ...below('artifacts'),
      summary: 'Download an artifact',
      query: z.strictObject({ name: Path }),
      replies: { 200: Bytes },
    },
    async (input) => {
      const reader = readerOf(input)
      const { artifacts } = await reader.view()
      const index = artifacts.findIndex(({ name }) => name === input.query.name)
      const size = artifacts[index]?.size
      if (size === undefined)
        throw new ApiError('artifact_not_found', 'The run has no such artifact. Its "artifacts" lists them.')
      // With a length, so that half of one is never taken for the whole.
      return new Response(streamOf(reader.artifact(index, size)).pipeThrough(new FixedLengthStream(size)), {
        headers: { ...INERT_HEADERS, 'Content-Type': 'application/octet-stream' },
      })
    },
  )
}

export function addRunRoutes(app: App): void {
  const all = { method: 'get', path: '/v1/runs', access: 'viewer', query: Empty, body: NoBody } as const
  const one = { ...all, path: '/v1/runs/{run}', replies: { 200: Run } } as const
  const post = { method: 'post', access: 'developer' } as const

  route(app, { ...all, ...post, summary: 'Queue a run', body: CreateRun, replies: { 202: Run } }, (input) =>
    callDispatcher(input, { kind: 'createRun', id: newId('run'), run: input.body }),
  )

  route(
    app,
    { ...all, summary: 'List runs, newest first', query: RunQuery, replies: { 200: pageOf(RunSummary) } },
    async (input) => Response.json(await dispatcherOf(input).runs(input.query)),
  )

  route(app, { ...one, summary: 'Read a run', access: 'developer', query: WaitQuery }, async (input) =>
    toResponse(unwrap(await readerOf(input).stub.get(input.projectId, input.query.waitSeconds * 1000))),
  )

  route(app, { ...one, ...post, path: `${one.path}/cancel`, summary: 'Cancel a run', body: Empty }, async (input) =>
    toResponse(unwrap(await readerOf(input).stub.cancel(input.projectId))),
  )

  route(
    app,
    { ...one, method: 'delete', summary: 'Delete a run that has ended', access: 'developer', replies: { 204: NoBody } },
    async (input) => {
      unwrap(await readerOf(input).stub.delete(input.projectId))
      return noContent()
    },
  )

  addResultRoutes(app)
  addQueueRoutes(app)
}
