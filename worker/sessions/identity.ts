// Who is at the other end of a WebSocket.
import type { Context } from 'hono'
import { ApiError } from '../../protocol/errors.ts'
import { ID_FORM } from '../../protocol/ids.ts'
import { unwrap } from '../http/outcome.ts'
import { type AppEnv, type Input, parameter } from '../http/route.ts'
import { withSandbox } from '../sandboxes/resolve.ts'
import { type Grant, type Rights, TOKEN_PREFIX, verifyToken } from './tokens.ts'

/** So that a session does not outlive a revoked key by more than this. */
const KEY_SESSION_MS = 3_600_000

export async function grantOf(c: Context<AppEnv>): Promise<Grant | undefined> {
  const bearer = /^Bearer +(\S+)$/i.exec(c.req.header('Authorization') ?? '')?.[1]
  const token = c.req.query('token') ?? (bearer?.startsWith(TOKEN_PREFIX) ? bearer : undefined)
  return token === undefined ? undefined : verifyToken(c.env, token)
}

export async function identify(input: Input): Promise<Rights & { sandboxId: string }> {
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

/** Check it last, since a browser learns why an upgrade was refused only by asking again without one. */
export function requireWebSocket({ c }: Input): void {
  if (c.req.header('Upgrade')?.toLowerCase() !== 'websocket')
    throw new ApiError('invalid_request', 'This route is a WebSocket. Connect with a WebSocket client.')
}
