// E2B's code interpreter, on ours.
import type { Context, Hono } from 'hono'
import { z } from 'zod'
import { toBytes } from '../../../protocol/bytes.ts'
import {
  Cell,
  CodeContext,
  type CodeLine,
  ContextSettings,
  Execution,
  Language,
  type RichResult,
} from '../../../protocol/code.ts'
import { ApiError } from '../../../protocol/errors.ts'
import { listOf, Name } from '../../../protocol/fields.ts'
import { newId, randomText } from '../../../protocol/ids.ts'
import { NDJSON } from '../../../protocol/lines.ts'
import { streamOf } from '../../http/lines.ts'
import { logFailure, toApiError } from '../../http/outcome.ts'
import type { AppEnv } from '../../http/route.ts'
import { followCell } from '../../relay/feeds.ts'
import type { RemoteSandbox } from '../../sandboxes/remote.ts'
import { bodyOf } from '../api/call.ts'
import { isGone } from '../failures.ts'
import { enter } from './entry.ts'

const KEEPALIVE = '{"type":"keepalive"}\n'
/** E2B's own. Its Python client times out on silence alone, so a shorter one would undo its shorter timeouts. */
const KEEPALIVE_MS = 5000

/** The time follows it, so that a list by name has the newest last, as E2B's has. */
const CONTEXT_PREFIX = 'e2b-'

const FIELDS = new Map([
  ['text/plain', 'text'],
  ['text/html', 'html'],
  ['text/markdown', 'markdown'],
  ['text/latex', 'latex'],
  ['image/svg+xml', 'svg'],
  ['image/png', 'png'],
  ['image/jpeg', 'jpeg'],
  ['application/pdf', 'pdf'],
  ['application/json', 'json'],
  ['application/javascript', 'javascript'],
  ['e2b/data', 'data'],
  ['e2b/chart', 'chart'],
])

const GivenLanguage = z
  .string()
  .trim()
  .toLowerCase()
  .transform((name) => (name === 'js' ? 'javascript' : name))
  .pipe(z.enum(Language.options, 'catnap runs "python" and "javascript". Run any other as a command'))
  .nullish()

const Execute = z.strictObject({
  code: Cell.shape.code,
  context_id: z.string().nullish(),
  language: GivenLanguage,
  env_vars: Cell.shape.env.nullable(),
})
const NewContext = z.strictObject({ language: GivenLanguage, cwd: ContextSettings.shape.cwd.nullable() })

/** As with E2B, a string's text has no quotes. */
function resultOf(data: RichResult): object {
  const entries = Object.entries(data)
  const known = entries.flatMap(([type, value]) => {
    const isText = type === 'text/plain' && typeof value === 'string'
    return FIELDS.has(type) ? [[FIELDS.get(type), isText ? value.replace(/^(['"])(.*)\1$/s, '$2') : value]] : []
  })
  return { ...Object.fromEntries(known), extra: Object.fromEntries(entries.filter(([type]) => !FIELDS.has(type))) }
}

function printed(type: 'stdout' | 'stderr', text: string): object {
  return { type, text, timestamp: Date.now() * 1e6 }
}

function linesOf(line: CodeLine): object[] {
  switch (line.type) {
    case 'started':
      return [{ type: 'number_of_executions', execution_count: line.number }]
    case 'result':
      return [{ type: 'result', ...resultOf(line.data), is_main_result: line.isLastValue }]
    case 'end': {
      const { error, truncated } = line
      return [
        ...(truncated
          ? [printed('stderr', 'catnap: some output or a result passed its limit, and was left out.\n')]
          : []),
        ...(error ? [{ type: 'error', name: error.name, value: error.message, traceback: error.traceback }] : []),
        { type: 'end_of_execution' },
      ]
    }
    default:
      return [printed(line.type, line.text)]
  }
}

async function contextsOf(sandbox: RemoteSandbox): Promise<CodeContext[]> {
  return (await sandbox.ask({ op: 'listContexts' }, listOf(CodeContext))).items
}

/** Ours are made at their first use, and E2B's must exist. */
async function requireContext(sandbox: RemoteSandbox, id: string): Promise<string> {
  if (Name.safeParse(id).success && (await contextsOf(sandbox)).some(({ name }) => name === id)) return id
  throw new ApiError('context_not_found', `The sandbox has no context "${id.slice(0, 80)}".`)
}

function viewOf({ name, language, cwd }: CodeContext): object {
  return { id: name, language, cwd }
}

/** workerd on its own learns that a client has left only by writing to it, and the next cell waits for that. */
function withKeepalives(): TransformStream<Uint8Array, Uint8Array> {
  let timer: number | null = null
  const stop = (): void => clearInterval(timer)
  return new TransformStream({
    start: (controller) => void (timer = setInterval(() => controller.enqueue(toBytes(KEEPALIVE)), KEEPALIVE_MS)),
    flush: stop,
    cancel: stop,
  })
}

/** A client's timeout is that it leaves, and that interrupts its code. */
async function execute(c: Context<AppEnv>): Promise<Response> {
  const sandbox = await enter(c)
  const { code, context_id: contextId, language, env_vars: env } = await bodyOf(c, Execute)
  const context = contextId ? await requireContext(sandbox, contextId) : undefined
  const cell = { code, context, language: language ?? undefined, env: env ?? undefined }
  const { id } = await sandbox.ask({ op: 'startCode', id: newId('execution'), cell }, Execution)
  const leaving = new AbortController()
  const leave = (): void => {
    if (leaving.signal.aborted) return
    leaving.abort()
    const interrupting = sandbox.ask({ op: 'interruptCode', id }, z.unknown())
    c.executionCtx.waitUntil(
      interrupting.catch(
        (error: unknown) => error instanceof ApiError || logFailure('code was not interrupted', error),
      ),
    )
  }
  c.req.raw.signal.addEventListener('abort', leave)
  async function* texts(): AsyncGenerator<string> {
    const text = (lines: object[]): string => lines.map((line) => `${JSON.stringify(line)}\n`).join('')
    try {
      for await (const line of followCell(sandbox, id, leaving.signal))
        if (line.type !== 'heartbeat') yield text(linesOf(line))
    } catch (thrown) {
      const error = toApiError(thrown, c.var.requestId)
      yield text([{ type: 'error', name: 'SandboxError', value: error.message, traceback: '' }])
      // The clients report a killed sandbox only when their connection breaks.
      if (isGone(error)) throw error
    }
  }
  return new Response(streamOf(texts(), leave).pipeThrough(withKeepalives()), { headers: { 'Content-Type': NDJSON } })
}

export function addInterpreterRoutes(app: Hono<AppEnv>): void {
  // The clients send no access token with these.
  const sandboxOf = (c: Context<AppEnv>): Promise<RemoteSandbox> => enter(c, { alsoWith: 'traffic' })
  app.post('/execute', execute)

  app.get('/contexts', async (c) => {
    const rank = ({ name }: CodeContext): number => Number(name.startsWith(CONTEXT_PREFIX))
    return c.json((await contextsOf(await sandboxOf(c))).toSorted((a, b) => rank(a) - rank(b)).map(viewOf))
  })

  app.post('/contexts', async (c) => {
    const sandbox = await sandboxOf(c)
    const { language, cwd } = await bodyOf(c, NewContext)
    const context = CONTEXT_PREFIX + Date.now().toString(36) + randomText(12)
    const cell = { context, language: language ?? undefined, cwd: cwd ?? undefined }
    return c.json(viewOf(await sandbox.ask({ op: 'resetContext', id: '', cell }, CodeContext)))
  })

  app.post('/contexts/:id/restart', async (c) => {
    const sandbox = await sandboxOf(c)
    const cell = { context: await requireContext(sandbox, c.req.param('id')) }
    return c.json(viewOf(await sandbox.ask({ op: 'resetContext', id: '', cell }, CodeContext)))
  })

  app.delete('/contexts/:id', async (c) =>
    c.json(await (await sandboxOf(c)).ask({ op: 'deleteContext', id: c.req.param('id').slice(0, 80) }, z.object({}))),
  )
}
