import { ApiError } from '../../protocol/errors.ts'
import { Empty, pageOf } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import {
  CreateQuery,
  CreateSandbox,
  DeletedSome,
  DeleteQuery,
  type LabelFilter,
  ListQuery,
  PatchSandbox,
  Resume,
  Sandbox,
  Standby,
} from '../../protocol/sandboxes.ts'
import { toResponse, unwrap } from '../http/outcome.ts'
import { type App, type Input, NoBody, noContent, route } from '../http/route.ts'
import { callProject } from '../projects/operations.ts'
import { listSandboxes } from './listing.ts'
import { callSandbox, withSandbox } from './resolve.ts'

const DELETE_BY_LABEL = { atOnce: 6, perCall: 500, forMs: 45_000 }

/** 204 when none is left; 200 when the call's bounds were reached first. */
async function deleteByLabel({ env, projectId }: Input, label: LabelFilter[]): Promise<Response> {
  const deadlineMs = Date.now() + DELETE_BY_LABEL.forMs
  let deleted = 0
  let cursor: string | undefined
  do {
    if (deleted >= DELETE_BY_LABEL.perCall || Date.now() > deadlineMs) return Response.json({ deleted })
    const page = await listSandboxes(env, projectId, { label, cursor, limit: DELETE_BY_LABEL.atOnce })
    const outcomes = await Promise.all(
      page.items.map(({ id }) => env.SANDBOXES.getByName(id).delete({ projectId, name: null }, label)),
    )
    deleted += outcomes.filter((outcome) => (outcome.ok || outcome.code !== 'not_found') && unwrap(outcome)).length
    cursor = page.nextCursor ?? undefined
  } while (cursor)
  return new Response(null, { status: 204, headers: { 'Catnap-Deleted': String(deleted) } })
}

export function addSandboxRoutes(app: App): void {
  const all = { path: '/v1/sandboxes', access: 'developer', body: NoBody } as const
  const one = { ...all, path: '/v1/sandboxes/{sandbox}', query: Empty, replies: { 200: Sandbox } } as const
  const action = { ...one, method: 'post' } as const

  route(
    app,
    {
      ...all,
      method: 'post',
      summary: 'Create a sandbox',
      query: CreateQuery,
      body: CreateSandbox,
      replies: { 200: Sandbox, 201: Sandbox },
    },
    async (input) => {
      const { body: settings } = input
      const reuse = input.query.existing === 'reuse'
      if (reuse && settings.name === null)
        throw new ApiError('invalid_request', 'existing=reuse needs a name in the body.')
      return callProject(input, { kind: 'createSandbox', sandboxId: newId('sandbox'), settings, reuse })
    },
  )

  route(
    app,
    {
      ...all,
      method: 'get',
      summary: 'List sandboxes, newest first',
      access: 'viewer',
      query: ListQuery,
      replies: { 200: pageOf(Sandbox) },
    },
    async ({ env, projectId, query }) => {
      const { items, nextCursor } = await listSandboxes(env, projectId, query)
      const json = `{"items":[${items.map((item) => item.json).join()}],"nextCursor":${JSON.stringify(nextCursor)}}`
      return toResponse({ status: 200, json })
    },
  )

  route(
    app,
    {
      ...all,
      method: 'delete',
      summary: 'Delete by label; repeat after a 200',
      query: DeleteQuery,
      replies: { 200: DeletedSome, 204: NoBody },
    },
    (input) => deleteByLabel(input, input.query.label),
  )

  route(app, { ...one, method: 'get', summary: 'Read a sandbox without waking it', access: 'viewer' }, async (input) =>
    toResponse(await withSandbox(input, ({ stub, caller }) => stub.get(caller))),
  )

  route(
    app,
    { ...one, method: 'patch', summary: 'Change settings, by a JSON merge patch', body: PatchSandbox },
    async (input) => toResponse(await withSandbox(input, ({ stub, caller }) => stub.patch(caller, input.body))),
  )

  route(app, { ...one, method: 'delete', summary: 'Delete a sandbox', replies: { 204: NoBody } }, async (input) => {
    await withSandbox(input, ({ stub, caller }) => stub.delete(caller))
    return noContent()
  })

  route(app, { ...action, path: `${one.path}/standby`, summary: 'Put a sandbox in standby', body: Standby }, (input) =>
    callSandbox(input, { kind: 'standby', ...input.body }),
  )

  route(app, { ...action, path: `${one.path}/pause`, summary: 'Pause a sandbox, durably', body: Empty }, (input) =>
    callSandbox(input, { kind: 'pause' }),
  )

  route(
    app,
    { ...action, path: `${one.path}/stop`, summary: 'Stop a sandbox, and keep its disk alone', body: Empty },
    (input) => callSandbox(input, { kind: 'stop' }),
  )

  route(
    app,
    {
      ...action,
      path: `${one.path}/resume`,
      summary: 'Continue a paused sandbox, or boot a stopped one',
      body: Resume,
    },
    (input) => callSandbox(input, { kind: 'resume', ...input.body }),
  )

  route(app, { ...action, path: `${one.path}/wake`, summary: 'Wake a sandbox', body: Empty }, (input) =>
    callSandbox(input, { kind: 'wake' }),
  )
}
