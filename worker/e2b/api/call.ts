import type { Context } from 'hono'
import type { z } from 'zod'
import type { Role } from '../../../protocol/accounts.ts'
import { fromE2bKey } from '../../../protocol/e2b.ts'
import { ApiError, hasCode } from '../../../protocol/errors.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { parseInput, readInput } from '../../../protocol/parse.ts'
import type { Sandbox } from '../../../protocol/sandboxes.ts'
import { authorize, identify } from '../../auth/authorize.ts'
import type { AppEnv } from '../../http/route.ts'
import { findRemote, type Remoteness, type RemoteSandbox } from '../../sandboxes/remote.ts'
import { stateOf } from './views.ts'

export async function admit(c: Context<AppEnv>, role: Role, check = authorize): Promise<Remoteness> {
  const key = fromE2bKey(c.req.header('X-API-Key') ?? '')
  const { projectId, actor } = await check(c.env, `Bearer ${key}`, role).catch((error: unknown) => {
    if (!hasCode(error, 'unauthenticated')) throw error
    const cause = key ? 'The API key is unknown or was revoked' : 'There is no key in the header X-API-Key'
    throw new ApiError('unauthenticated', `${cause}. \`catnap env --e2b\` prints the E2B_API_KEY to set.`)
  })
  return { env: c.env, projectId, actor }
}

export function isDeveloper(c: Context<AppEnv>): Promise<boolean> {
  return admit(c, 'developer', identify).then(
    () => true,
    (error: unknown) => (hasCode(error, 'forbidden') ? false : Promise.reject(error)),
  )
}

export function bodyOf<Schema extends z.ZodType>(c: Context<AppEnv>, schema: Schema): Promise<z.infer<Schema>> {
  return readInput(schema, c.req.raw.body, LIMITS.jsonBodyBytes)
}

export function queryOf<Schema extends z.ZodType>(c: Context<AppEnv>, schema: Schema): z.infer<Schema> {
  // A list may come with commas, or as a repeated name.
  const entries = Object.entries(c.req.queries()).map(([name, values]) => [name, values?.join()])
  return parseInput(schema, Object.fromEntries(entries.filter(([, value]) => value !== '')), 'query parameter')
}

export interface Found {
  from: Remoteness
  sandbox: RemoteSandbox
  view: Sandbox
}

/** The sandbox in the path. With `mustRun`, a paused one is not found, as it is not by E2B. */
export async function sandboxOf(c: Context<AppEnv>, role: Role, { mustRun = false } = {}): Promise<Found> {
  const from = await admit(c, role)
  const sandbox = await findRemote(from, c.req.param('id') ?? '')
  const view = await sandbox.view()
  const state = stateOf(view)
  if (state === null || (mustRun && state !== 'running'))
    throw new ApiError(
      'not_found',
      `The sandbox is ${view.state}. ${view.state === 'lost' ? view.recovery?.reason : ''}`.trim(),
    )
  return { from, sandbox, view }
}

export function pageResponse(items: object[], nextCursor: string | null): Response {
  return Response.json(items, { headers: nextCursor === null ? {} : { 'X-Next-Token': nextCursor } })
}
