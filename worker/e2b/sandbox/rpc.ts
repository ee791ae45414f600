// Connect's protocol, with JSON. Its own server needs code generated from E2B's files, so only its framing is used.
import { Code, ConnectError } from '@connectrpc/connect'
import { encodeEnvelope, transformSplitEnvelope } from '@connectrpc/connect/protocol'
import {
  codeToHttpStatus,
  contentTypeStreamJson,
  endStreamFlag,
  errorToJson,
  parseContentType,
  parseTimeout,
} from '@connectrpc/connect/protocol-connect'
import type { Context, Hono } from 'hono'
import type { z } from 'zod'
import { toBytes } from '../../../protocol/bytes.ts'
import { ApiError, type ErrorCode, ERRORS } from '../../../protocol/errors.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { parseInput, parseJson, readInput } from '../../../protocol/parse.ts'
import { streamOf } from '../../http/lines.ts'
import { toApiError } from '../../http/outcome.ts'
import type { AppEnv } from '../../http/route.ts'
import type { RemoteSandbox } from '../../sandboxes/remote.ts'
import { goneMessage, isGone } from '../failures.ts'
import { enter, userOf } from './entry.ts'

const CODES_BY_STATUS: Record<number, Code> = {
  400: Code.InvalidArgument,
  401: Code.Unauthenticated,
  403: Code.PermissionDenied,
  404: Code.NotFound,
  409: Code.FailedPrecondition,
  413: Code.InvalidArgument,
  429: Code.ResourceExhausted,
  503: Code.Unavailable,
}
const CODES: Partial<Record<ErrorCode, Code>> = {
  file_conflict: Code.InvalidArgument,
  not_supported: Code.Unimplemented,
}

export interface Rpc {
  sandbox: RemoteSandbox
  user: string | undefined
}

export interface StreamRpc extends Rpc {
  timeoutMs: number | undefined
  /** Fires when the client has left. */
  signal: AbortSignal
}

function toConnectError(c: Context<AppEnv>, thrown: unknown): ConnectError {
  if (thrown instanceof ConnectError) return thrown
  const error = toApiError(thrown, c.var.requestId)
  if (isGone(error)) return new ConnectError(goneMessage(error), Code.Unavailable)
  return new ConnectError(
    error.message,
    CODES[error.code] ?? CODES_BY_STATUS[ERRORS[error.code].status] ?? Code.Internal,
  )
}

async function begin(c: Context<AppEnv>, { isStream }: { isStream: boolean }): Promise<Rpc> {
  const sandbox = await enter(c)
  const type = parseContentType(c.req.header('Content-Type') ?? null)
  const encoding = c.req.header(isStream ? 'Connect-Content-Encoding' : 'Content-Encoding') ?? 'identity'
  if (type?.binary !== false || type.stream !== isStream || encoding !== 'identity')
    throw new ApiError('not_supported', 'catnap speaks Connect with JSON alone, and without compression.')
  return { sandbox, user: userOf(c) }
}

export function unary<Request extends z.ZodType>(
  app: Hono<AppEnv>,
  method: string,
  schema: Request,
  handle: (request: z.infer<Request>, rpc: Rpc) => Promise<object>,
): void {
  app.post(`/${method}`, async (c) => {
    try {
      const rpc = await begin(c, { isStream: false })
      const request = await readInput(schema, c.req.raw.body, LIMITS.jsonBodyBytes)
      return c.json(await handle(request, rpc))
    } catch (thrown) {
      const error = toConnectError(c, thrown)
      return Response.json(errorToJson(error, undefined), { status: codeToHttpStatus(error.code) })
    }
  })
}

async function* messagesOf<Request extends z.ZodType>(
  body: ReadableStream<Uint8Array> | null,
  schema: Request,
): AsyncGenerator<z.infer<Request>> {
  for await (const { data } of body ? transformSplitEnvelope(LIMITS.jsonBodyBytes)(body) : [])
    yield parseInput(schema, parseJson(data))
}

function frame(message: unknown, flags = 0): Uint8Array {
  return encodeEnvelope(flags, toBytes(JSON.stringify(message)))
}

/** Many messages each way. A failure is in the last frame, also one that comes before any message. */
export function streaming<Request extends z.ZodType>(
  app: Hono<AppEnv>,
  method: string,
  schema: Request,
  handle: (requests: AsyncIterable<z.infer<Request>>, rpc: StreamRpc) => AsyncIterable<object>,
): void {
  app.post(`/${method}`, async (c) => {
    const leaving = new AbortController()
    async function* frames(): AsyncGenerator<Uint8Array> {
      try {
        const rpc = await begin(c, { isStream: true })
        const { timeoutMs, error } = parseTimeout(c.req.header('Connect-Timeout-Ms') ?? null, Infinity)
        if (error) throw error
        const signal = AbortSignal.any([leaving.signal, c.req.raw.signal])
        const replies = handle(messagesOf(c.req.raw.body, schema), { ...rpc, timeoutMs, signal })
        for await (const reply of replies) yield frame(reply)
        yield frame({}, endStreamFlag)
      } catch (thrown) {
        yield frame({ error: errorToJson(toConnectError(c, thrown), undefined) }, endStreamFlag)
      }
    }
    const rest = frames()
    // Awaited here, since a reply that has begun may cut off what is left of the request.
    const first = await rest.next()
    async function* all(): AsyncGenerator<Uint8Array> {
      if (!first.done) yield first.value
      yield* rest
    }
    return new Response(
      streamOf(all(), () => leaving.abort()),
      { headers: { 'Content-Type': contentTypeStreamJson } },
    )
  })
}

/** One request, and many replies. */
export function serverStream<Request extends z.ZodType>(
  app: Hono<AppEnv>,
  method: string,
  schema: Request,
  handle: (request: z.infer<Request>, rpc: StreamRpc) => AsyncIterable<object>,
): void {
  streaming(app, method, schema, async function* (requests, rpc) {
    let only: { request: z.infer<Request> } | undefined
    for await (const request of requests) {
      if (only) throw new ApiError('invalid_request', 'The call takes one message, and has more.')
      only = { request }
    }
    if (!only) throw new ApiError('invalid_request', 'The call has no message.')
    yield* handle(only.request, rpc)
  })
}
