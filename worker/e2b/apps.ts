// The two servers that E2B's clients expect: its API, and what runs in each of its sandboxes. docs/e2b.md describes both.
import { Hono } from 'hono'
import { ApiError } from '../../protocol/errors.ts'
import { useCommonHeaders } from '../http/common-headers.ts'
import { toApiError } from '../http/outcome.ts'
import type { AppEnv } from '../http/route.ts'
import type { PreviewAddress } from '../previews/address.ts'
import { addHistoryRoutes } from './api/history.ts'
import { addListRoutes } from './api/list.ts'
import { addSandboxRoutes } from './api/sandboxes.ts'
import { addTemplateRoutes } from './api/templates.ts'
import { apiFailure, sandboxFailure } from './failures.ts'
import { addFilesystemRoutes } from './sandbox/filesystem.ts'
import { addHealthRoute } from './sandbox/health.ts'
import { addInterpreterRoutes } from './sandbox/interpreter.ts'
import { addProcessRoutes } from './sandbox/processes.ts'
import { addTransferRoutes } from './sandbox/transfers.ts'
import { addWatchRoutes } from './sandbox/watches.ts'

const API_PATHS = /^\/(v[23]\/|(sandboxes|snapshots|templates|teams|volumes|volumecontent|secrets)(\/|$))/
const SANDBOX_PATHS = /^\/(process\.Process|filesystem\.Filesystem|files|execute|contexts)(\/|$)/
/** Those of E2B's agent and of its interpreter. */
const SANDBOX_PORTS = [49_983, 49_999]

const INSTEAD: [RegExp, string][] = [
  [/templates/, 'Build templates with `catnap template build`, and create sandboxes from them by name.'],
  [/volume/, 'Make a drive with `catnap drive create`, and give its name in volumeMounts.'],
  [/secrets/, "Store one with `catnap secret set`, and write {{secret.NAME}} in a network rule's header."],
]

function createApp(
  parts: ((app: Hono<AppEnv>) => void)[],
  toResponse: (error: ApiError, method: string) => Response,
): Hono<AppEnv> {
  const app = new Hono<AppEnv>()
  useCommonHeaders(app, ['X-Next-Token', 'Should-Retry'])
  for (const addRoutes of parts) addRoutes(app)
  app.notFound(({ req: { method, path } }) => {
    const advice = INSTEAD.find(([pattern]) => pattern.test(path))?.[1] ?? 'Its page docs/e2b.md lists what it does.'
    const message = `catnap does not support E2B's ${method} ${path.slice(0, 200)}. ${advice}`
    return toResponse(new ApiError('not_supported', message), method)
  })
  app.onError((error, c) => toResponse(toApiError(error, c.var.requestId), c.req.method))
  return app
}

const api = createApp([addListRoutes, addSandboxRoutes, addHistoryRoutes, addTemplateRoutes], apiFailure)
const inSandbox = createApp(
  [addHealthRoute, addProcessRoutes, addFilesystemRoutes, addWatchRoutes, addTransferRoutes, addInterpreterRoutes],
  sandboxFailure,
)

/** Null for a request that is not E2B's. Without E2B_SANDBOX_URL, its clients call a sandbox on a preview's origin. */
export function e2bAppFor({ url, headers }: Request, preview: PreviewAddress | null): Hono<AppEnv> | null {
  if (preview && !SANDBOX_PORTS.includes(preview.port)) return null
  const { pathname } = new URL(url)
  const isHealth = pathname === '/health' && (preview !== null || headers.has('E2b-Sandbox-Id'))
  if (isHealth || SANDBOX_PATHS.test(pathname)) return inSandbox
  return !preview && API_PATHS.test(pathname) ? api : null
}
