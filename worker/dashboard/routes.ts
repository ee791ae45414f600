import type { Context, Next } from 'hono'
import { allowsSignIn, CreateDashboardLink, DashboardLink, NEEDS_HTTPS, SignIn } from '../../protocol/dashboard.ts'
import { ApiError } from '../../protocol/errors.ts'
import { Empty } from '../../protocol/fields.ts'
import { readInput } from '../../protocol/parse.ts'
import { toTime } from '../database/database.ts'
import { apiOriginOf, type App, type AppEnv, route } from '../http/route.ts'
import { callProject } from '../projects/operations.ts'
import { endSession, findSession, proofOf, requireSession, startSession } from './cookie.ts'
import { identify, toKeys } from './identity.ts'
import { requireOwnOrigin } from './origin.ts'
import { openPass, type Pass, sealPass } from './passes.ts'

const LINK_MS = 10 * 60_000
const SESSION_MS = 12 * 3_600_000
const SIGN_IN_BYTES = 8 << 10
const SESSION_PATH = '/dashboard-session'

async function passToSignIn(c: Context<AppEnv>): Promise<Pass> {
  const { key, link = '' } = await readInput(SignIn, c.req.raw.body, SIGN_IN_BYTES)
  const expiresAtMs = Date.now() + SESSION_MS
  // A second key joins the session, and does not prolong it.
  if (key !== undefined) return { expiresAtMs, ...(await findSession(c)), ...(await toKeys(c.env, key)) }
  const pass = await openPass(c.env, 'link', link)
  if (pass) return { ...pass, expiresAtMs }
  throw new ApiError('unauthenticated', 'The link has expired, or is not whole. `catnap dashboard` prints a new one.')
}

/** The API then sees the key itself, so its role and its revocation count as for any other caller. */
async function swapInKey(c: Context<AppEnv>, next: Next): Promise<void> {
  const given = proofOf(c)
  if (!given) return next()
  requireOwnOrigin(c.req.raw)
  const { apiKey, operatorKey } = await requireSession(c)
  const headers = new Headers(c.req.raw.headers)
  // With only the other key, the route says which one it needs.
  headers.set('Authorization', `Bearer ${given.wantsOperator ? (operatorKey ?? apiKey) : (apiKey ?? operatorKey)}`)
  c.req.raw = new Request(c.req.raw, { headers })
  return next()
}

/** Add these before the rest of the API. */
export function addDashboardRoutes(app: App): void {
  // Ahead of the cookie, so that a session cannot renew itself.
  route(
    app,
    {
      method: 'post',
      path: '/v1/dashboard-links',
      summary: 'Make a link that signs in to the dashboard with this key, for ten minutes',
      access: 'any',
      query: Empty,
      body: CreateDashboardLink,
      replies: { 201: DashboardLink },
    },
    async (input) => {
      const { c, env, body } = input
      const keys = { ...(await toKeys(env, c.req.header('Authorization')?.split(' ').at(-1) ?? '')), ...body }
      await identify(env, keys)
      const expiresAtMs = Date.now() + LINK_MS
      // A fragment reaches no server's log.
      const url = `${apiOriginOf(input)}/dashboard#${await sealPass(env, 'link', { ...keys, expiresAtMs })}`
      const link = { url, expiresAt: toTime(expiresAtMs) }
      // With the keys as the body, a repeat by another key of the project is a conflict, and does not get this link.
      return callProject({ ...input, body: keys }, { kind: 'dashboardLink', link })
    },
  )

  app.use('/v1/*', swapInKey)

  app.post(SESSION_PATH, async (c) => {
    if (!allowsSignIn(requireOwnOrigin(c.req.raw))) throw new ApiError('forbidden', NEEDS_HTTPS)
    const pass = await passToSignIn(c)
    await identify(c.env, pass)
    return c.json({ proof: await startSession(c, pass) }, 201)
  })

  app.get(SESSION_PATH, async (c) => {
    requireOwnOrigin(c.req.raw)
    return c.json(await identify(c.env, await requireSession(c)))
  })

  app.delete(SESSION_PATH, (c) => {
    requireOwnOrigin(c.req.raw)
    endSession(c)
    return c.body(null, 204)
  })
}
