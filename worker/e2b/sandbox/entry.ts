// Who may call into a sandbox, and as which of its users.
import type { Context } from 'hono'
import { auth } from 'hono/utils/basic-auth'
import { z } from 'zod'
import { ApiError } from '../../../protocol/errors.ts'
import { UserName } from '../../../protocol/fields.ts'
import { parseInput } from '../../../protocol/parse.ts'
import type { AppEnv } from '../../http/route.ts'
import { previewAddressOf } from '../../previews/address.ts'
import { RemoteSandbox } from '../../sandboxes/remote.ts'
import { holderOf, type TokenKind } from '../tokens.ts'

const HEADERS: Record<TokenKind, string> = { access: 'X-Access-Token', traffic: 'E2B-Traffic-Access-Token' }
const User = z.object({ user: UserName.optional() })

export function sandboxIdOf(c: Context<AppEnv>): string | undefined {
  return previewAddressOf(c.env, c.req.url)?.sandboxId ?? c.req.header('E2b-Sandbox-Id')
}

/** The access token always does. */
export async function enter(c: Context<AppEnv>, { alsoWith }: { alsoWith?: TokenKind } = {}): Promise<RemoteSandbox> {
  const id = sandboxIdOf(c)
  if (!id) throw new ApiError('unauthenticated', 'Name the sandbox in the header E2b-Sandbox-Id.')
  const kind = (c.req.header(HEADERS.access) === undefined && alsoWith) || 'access'
  const holder = await holderOf(c.env, kind, id, c.req.header(HEADERS[kind]) ?? '')
  if (!holder) throw new ApiError('unauthenticated', `The header ${HEADERS[kind]} does not have this sandbox's token.`)
  return new RemoteSandbox({ env: c.env, projectId: holder.projectId }, id)
}

/** Undefined for the template's own. */
export function userOf(c: Context<AppEnv>): string | undefined {
  return parseInput(User, { user: auth(c.req.raw)?.username || undefined }).user
}
