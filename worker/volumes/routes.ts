import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { CreateVolume, Volume } from '../../protocol/mounts.ts'
import { unwrap } from '../http/outcome.ts'
import { type App, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callProject, projectOf } from '../projects/operations.ts'

export function addVolumeRoutes(app: App): void {
  const all = { method: 'get', path: '/v1/volumes', access: 'viewer', query: Empty, body: NoBody } as const
  const one = { ...all, path: `${all.path}/{volume}` } as const

  route(
    app,
    {
      ...all,
      method: 'post',
      summary: 'Create a volume',
      access: 'developer',
      body: CreateVolume,
      replies: { 201: Volume },
    },
    (input) => callProject(input, { kind: 'createVolume', id: newId('volume'), volume: input.body }),
  )

  route(
    app,
    { ...all, summary: 'List volumes, newest first', query: PageQuery, replies: { 200: pageOf(Volume) } },
    async (input) => Response.json(await projectOf(input).volumes(input.query)),
  )

  route(app, { ...one, summary: 'Read a volume', replies: { 200: Volume } }, async (input) =>
    Response.json(unwrap(await projectOf(input).volume(parameter(input, 'volume')))),
  )

  route(
    app,
    {
      ...one,
      method: 'delete',
      summary: 'Delete a volume that is not attached',
      access: 'developer',
      replies: { 204: NoBody },
    },
    async (input) => {
      unwrap(await projectOf(input).deleteVolume(parameter(input, 'volume')))
      return noContent()
    },
  )
}
