import { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import { Empty, pageOf, queryInteger } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput } from '../../protocol/parse.ts'
import { CreatePreview, NewPreview, Preview } from '../../protocol/previews.ts'
import { SessionQuery } from '../../protocol/session.ts'
import { toResponse } from '../http/outcome.ts'
import { apiOriginOf, type App, idParameter, NoBody, noContent, parameter, route } from '../http/route.ts'
import { sendDirect } from '../relay/ways.ts'
import { callSandbox, withSandbox } from '../sandboxes/resolve.ts'
import { grantOf, identify, requireWebSocket } from '../sessions/identity.ts'
import { draftPreview } from './previews.ts'

const PortParameter = z.object({ port: queryInteger(LIMITS.port) })

export function addPreviewRoutes(app: App): void {
  const all = { path: '/v1/sandboxes/{sandbox}/previews', access: 'developer', query: Empty, body: NoBody } as const

  route(
    app,
    { ...all, method: 'post', summary: 'Give a port a URL', body: CreatePreview, replies: { 201: NewPreview } },
    (input) => callSandbox(input, { kind: 'preview', draft: draftPreview(input.body, input.c.req.url) }),
  )

  route(
    app,
    {
      ...all,
      method: 'get',
      summary: 'List previews, without their tokens',
      access: 'viewer',
      replies: { 200: pageOf(Preview) },
    },
    async (input) =>
      toResponse(await withSandbox(input, ({ stub, caller }) => stub.previews(caller, apiOriginOf(input)))),
  )

  route(
    app,
    {
      ...all,
      method: 'delete',
      path: `${all.path}/{preview}`,
      summary: 'Delete a preview, which revokes its token',
      replies: { 204: NoBody },
    },
    async (input) => {
      const id = idParameter(input, 'preview', 'preview_not_found')
      await withSandbox(input, ({ stub, caller }) => stub.deletePreview(caller, id))
      return noContent()
    },
  )

  route(
    app,
    {
      ...all,
      method: 'get',
      path: '/v1/sandboxes/{sandbox}/ports/{port}',
      summary: 'Open a TCP connection to a port, as a WebSocket, with a key or a token that can write',
      admit: async (c) => (await grantOf(c))?.projectId,
      query: SessionQuery.pick({ token: true }),
      replies: { 101: NoBody },
    },
    async (input) => {
      if ((await identify(input)).access !== 'write')
        throw new ApiError('forbidden', 'Connecting to a port needs a token with write access.')
      const { port } = parseInput(PortParameter, { port: parameter(input, 'port') })
      requireWebSocket(input)
      const request = { method: 'GET', path: `/ports/${port}`, headers: { Upgrade: 'websocket' } }
      const { webSocket } = await sendDirect(input, () => request)
      return new Response(null, { status: 101, webSocket })
    },
  )
}
