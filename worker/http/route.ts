import type { OpenAPIHono, RouteConfig } from '@hono/zod-openapi'
import type { Context } from 'hono'
import { z } from 'zod'
import { ApiError, type ErrorCode } from '../../protocol/errors.ts'
import { ErrorBody, Name, Pending } from '../../protocol/fields.ts'
import { type IdKind, idPattern } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { NDJSON } from '../../protocol/lines.ts'
import { parseInput, parseJson, readLimited } from '../../protocol/parse.ts'
import { type Access, authorize } from '../auth/authorize.ts'
import type { Env } from '../env.ts'

export interface AppEnv {
  Bindings: Env
  Variables: { requestId: string }
}
export type App = OpenAPIHono<AppEnv>

/** The route takes no body. */
export const NoBody = z.undefined()
/** The body is raw bytes, which the handler streams. */
export const Bytes = z.undefined()

const lineSchemas = new WeakMap<z.ZodType, z.ZodType>()
const COMMON_LINES = [
  z.object({ type: z.literal('heartbeat') }),
  z.object({ type: z.literal('error'), code: z.string(), message: z.string() }),
]
const REPEATABLE = ['label', 'include', 'exclude']

/** The reply is NDJSON, with lines of this schema. */
export function linesOf(line: z.ZodType): z.ZodType {
  const marker = z.undefined()
  lineSchemas.set(marker, z.union([line, ...COMMON_LINES]))
  return marker
}

interface Definition<Query, Body> {
  method: 'get' | 'post' | 'put' | 'patch' | 'delete'
  /** With `{parameters}`. */
  path: string
  summary: string
  access: Access
  /** Another way in than an API key. It gives the caller's project, or nothing to leave it to the key. */
  admit?: (c: Context<AppEnv>) => Promise<string | undefined>
  query: Query
  body: Body
  maxBodyBytes?: number
  /** Refuses an empty body, which otherwise counts as `{}`. */
  needsBody?: boolean
  /** By status: a schema, `Bytes` or `NoBody`. */
  replies: Record<number, z.ZodType>
}

export interface Input<Query = unknown, Body = unknown> {
  c: Context<AppEnv>
  env: Env
  /** OPERATOR for the operator's key. */
  projectId: string
  /** The id of the caller's key, or `token` for one who came another way. */
  actor: string
  query: Query
  body: Body
}

function contentOf(schema: z.ZodType): Partial<NonNullable<NonNullable<RouteConfig['request']>['body']>> {
  if (schema === NoBody) return {}
  if (schema === Bytes)
    return { content: { 'application/octet-stream': { schema: { type: 'string', format: 'binary' } } } }
  const line = lineSchemas.get(schema)
  return { content: line ? { [NDJSON]: { schema: line } } : { 'application/json': { schema } } }
}

function document({
  method,
  path,
  summary,
  access,
  query,
  body,
  replies,
}: Definition<z.ZodObject, z.ZodType>): RouteConfig {
  const names = [...path.matchAll(/\{(\w+)\}/g)].map(([, name]) => [name, z.string()])
  const { content } = contentOf(body)
  const successes = Object.entries(replies).map(([status, schema]) => [
    status,
    { description: 'Done', ...contentOf(schema) },
  ])
  const isPost = method === 'post'
  return {
    method,
    path,
    summary,
    description: `Needs the role: ${access}.`,
    request: {
      params: z.object(Object.fromEntries(names)),
      query,
      ...(isPost && {
        headers: z.object({ 'Idempotency-Key': z.string().max(LIMITS.idempotencyKeyLength).optional() }),
      }),
      ...(content && { body: { content } }),
    },
    responses: {
      ...((isPost || path.includes('{sandbox}/')) && {
        202: { description: 'Unfinished after 60 s: GET the URL', ...contentOf(Pending) },
      }),
      ...Object.fromEntries(successes),
      default: { description: 'An error', ...contentOf(ErrorBody) },
    },
  }
}

function readQuery(url: string): Record<string, string | string[]> {
  const parameters = new URL(url).searchParams
  // A form or a script that has no filter or cursor yet sends it empty.
  for (const name of ['state', 'cursor']) parameters.delete(name, '')
  const entries = [...new Set(parameters.keys())].map((name): [string, string | string[]] => {
    const values = parameters.getAll(name)
    if (REPEATABLE.includes(name)) return [name, values]
    if (values.length > 1) throw new ApiError('invalid_request', `The query has "${name.slice(0, 80)}" more than once.`)
    return [name, values[0] ?? '']
  })
  return Object.fromEntries(entries)
}

/**
 * Adds a route and its entry in /openapi.json from the same schemas. A JSON body is read whatever its
 * Content-Type says: the bridge's own validator would skip it, and so drop the caller's settings unseen.
 */
export function route<Query extends z.ZodObject, Body extends z.ZodType>(
  app: App,
  definition: Definition<Query, Body>,
  handle: (input: Input<z.infer<Query>, z.infer<Body>>) => Promise<Response>,
): void {
  app.openAPIRegistry.registerPath(document(definition))
  const isJson = ![NoBody, Bytes].some((marker: z.ZodType) => marker === definition.body)
  app.on(definition.method, definition.path.replaceAll(/\{(\w+)\}/g, ':$1'), async (c) => {
    const admitted = await definition.admit?.(c)
    const identity = admitted
      ? { projectId: admitted, actor: 'token' }
      : await authorize(c.env, c.req.header('Authorization'), definition.access)
    const query = parseInput(definition.query, readQuery(c.req.url), 'query parameter')
    const { maxBodyBytes = LIMITS.jsonBodyBytes, needsBody } = definition
    const json = isJson ? parseJson(await readLimited(c.req.raw.body, maxBodyBytes), { needsBody }) : undefined
    return handle({ c, env: c.env, ...identity, query, body: parseInput(definition.body, json) })
  })
}

export function parameter({ c }: Pick<Input, 'c'>, name: string): string {
  return c.req.param(name) ?? ''
}

export function apiOriginOf({ c }: Input): string {
  return new URL(c.req.url).origin
}

/** For a name that the call gives to something. */
export function nameParameter(input: Pick<Input, 'c'>, kind: string): string {
  return parseInput(z.object({ name: Name }), { name: parameter(input, kind) }).name
}

/** A parameter that is named after the kind of id that it holds. */
export function idParameter(input: Pick<Input, 'c'>, kind: IdKind, missing: ErrorCode): string {
  const id = parameter(input, kind)
  if (idPattern(kind).test(id)) return id
  throw new ApiError(missing, `The sandbox has no ${kind} "${id.slice(0, 80)}".`)
}

export function noContent(): Response {
  return new Response(null, { status: 204 })
}
