import type { Context } from 'hono'
import { ApiError } from '../../protocol/errors.ts'
import { Empty } from '../../protocol/fields.ts'
import { ID_FORM, idFrom, newId } from '../../protocol/ids.ts'
import { CreateToken, SessionQuery, Token } from '../../protocol/session.ts'
import { unwrap } from '../http/outcome.ts'
import { type App, type AppEnv, type Input, NoBody, parameter, route } from '../http/route.ts'
import { callSandbox, withSandbox } from '../sandboxes/resolve.ts'
import { type Admission, ADMISSION_HEADER } from './sessions.ts'
import { type Grant, type Rights, TOKEN_PREFIX, verifyToken } from './tokens.ts'

/** So that a session does not outlive a revoked key by more than this. */
const KEY_SESSION_MS = 3_600_000

async function grantOf(c: Context<AppEnv>): Promise<Grant | undefined> {
  const bearer = /^Bearer +(\S+)$/i.exec(c.req.header('Authorization') ?? '')?.[1]
  const token = c.req.query('token') ?? (bearer?.startsWith(TOKEN_PREFIX) ? bearer : undefined)
  return token === undefined ? undefined : verifyToken(c.env, token)
}

async function identify(input: Input): Promise<Rights & { sandboxId: string }> {
  const grant = await grantOf(input.c)
  if (!grant) {
    const { sandboxId } = await withSandbox(input, ({ stub, caller }) => stub.route(caller, { wake: false }))
    return { sandboxId, access: 'write', name: null, expiresAtMs: Date.now() + KEY_SESSION_MS }
  }
  const { sandboxId, projectId } = grant
  const reference = parameter(input, 'sandbox')
  const name = ID_FORM.test(reference) ? null : reference
  if (name === null && reference !== sandboxId) throw new ApiError('forbidden', 'The token is for another sandbox.')
  unwrap(await input.env.SANDBOXES.getByName(sandboxId).route({ projectId, name }, { wake: false }))
  return grant
}

export function addSessionRoutes(app: App): void {
  const path = '/v1/sandboxes/{sandbox}'

  route(
    app,
    {
      method: 'post',
      path: `${path}/tokens`,
      summary: "Make a short-lived token for this sandbox's sessions",
      access: 'developer',
      query: Empty,
      body: CreateToken,
      replies: { 201: Token },
    },
    (input) => {
      const { access, name = null, ttlSeconds } = input.body
      return callSandbox(input, { kind: 'token', access, name, expiresAtMs: Date.now() + ttlSeconds * 1000 })
    },
  )

  route(
    app,
    {
      method: 'get',
      path: `${path}/session`,
      summary: 'Open a WebSocket session, with a key or a token',
      access: 'developer',
      admit: async (c) => (await grantOf(c))?.projectId,
      query: SessionQuery,
      body: NoBody,
      replies: { 101: NoBody },
    },
    async (input) => {
      const { sandboxId, access, name, expiresAtMs } = await identify(input)
      // Last, since a browser learns why an upgrade was refused only by asking again without one.
      if (input.c.req.header('Upgrade')?.toLowerCase() !== 'websocket')
        throw new ApiError('invalid_request', 'A session is a WebSocket. Connect with a WebSocket client.')
      const { client } = input.query
      const admission: Admission = {
        id: client ? await idFrom('client', client) : newId('client'),
        access,
        name,
        expiresAtMs,
      }
      const headers = { Upgrade: 'websocket', [ADMISSION_HEADER]: encodeURIComponent(JSON.stringify(admission)) }
      const reply = await input.env.SANDBOXES.getByName(sandboxId).fetch('https://sandbox/session', { headers })
      return new Response(reply.body, reply)
    },
  )
}
