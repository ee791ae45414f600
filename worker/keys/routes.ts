import { CreateKey, Key, NewKey } from '../../protocol/accounts.ts'
import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { type App, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callProject } from '../projects/operations.ts'
import { draftKey, listKeys, revokeKey } from './keys.ts'

export function addKeyRoutes(app: App): void {
  const keys = { path: '/v1/keys', access: 'admin', query: Empty, body: NoBody } as const

  route(
    app,
    {
      ...keys,
      method: 'post',
      summary: 'Make a key; its value is shown once',
      body: CreateKey,
      replies: { 201: NewKey },
    },
    (input) => callProject(input, { kind: 'createKey', key: draftKey(input, input.body) }),
  )

  route(
    app,
    { ...keys, method: 'get', summary: 'List keys', query: PageQuery, replies: { 200: pageOf(Key) } },
    async (input) => Response.json(await listKeys(input.env, input.projectId, input.query)),
  )

  route(
    app,
    { ...keys, method: 'delete', path: '/v1/keys/{key}', summary: 'Revoke a key', replies: { 204: NoBody } },
    async (input) => {
      await revokeKey(input.env, input, parameter(input, 'key'))
      return noContent()
    },
  )
}
