import { Empty, pageOf } from '../../protocol/fields.ts'
import { PutSecret, Secret } from '../../protocol/secrets.ts'
import { requirePublic } from '../http/outbound.ts'
import { unwrap } from '../http/outcome.ts'
import { type App, nameParameter, NoBody, noContent, parameter, route } from '../http/route.ts'
import { projectOf } from '../projects/operations.ts'

export function addSecretRoutes(app: App): void {
  const all = { path: '/v1/secrets', access: 'viewer', method: 'get', query: Empty, body: NoBody } as const
  const one = { ...all, path: '/v1/secrets/{secret}', replies: { 200: Secret } } as const

  route(
    app,
    { ...all, summary: 'List secrets, without their values', replies: { 200: pageOf(Secret) } },
    async (input) => Response.json({ items: await projectOf(input).secrets(), nextCursor: null }),
  )

  route(app, { ...one, summary: 'Read a secret, without its value' }, async (input) =>
    Response.json(unwrap(await projectOf(input).secret(parameter(input, 'secret').slice(0, 100)))),
  )

  route(
    app,
    { ...one, method: 'put', summary: 'Store or rotate a secret', access: 'developer', body: PutSecret },
    async (input) => {
      const { env, projectId, actor, body } = input
      if (body.kind === 'github-app') requirePublic(env, 'apiUrl', body.apiUrl)
      return Response.json(
        unwrap(await projectOf(input).putSecret({ projectId, actor }, nameParameter(input, 'secret'), body)),
      )
    },
  )

  route(
    app,
    { ...one, method: 'delete', summary: 'Delete a secret', access: 'developer', replies: { 204: NoBody } },
    async (input) => {
      const { projectId, actor } = input
      unwrap(await projectOf(input).deleteSecret({ projectId, actor }, parameter(input, 'secret').slice(0, 100)))
      return noContent()
    },
  )
}
