import { Empty } from '../../protocol/fields.ts'
import { idFrom, newId } from '../../protocol/ids.ts'
import { CreateToken, SessionQuery, Token } from '../../protocol/session.ts'
import { type App, NoBody, route } from '../http/route.ts'
import { callSandbox } from '../sandboxes/resolve.ts'
import { grantOf, identify, requireWebSocket } from './identity.ts'
import { type Admission, ADMISSION_HEADER } from './sessions.ts'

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
      requireWebSocket(input)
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
