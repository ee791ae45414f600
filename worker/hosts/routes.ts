import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { CreateHost, Host, HostStatus, NewHost, RemoveHostQuery } from '../../protocol/hosts.ts'
import { type App, type Input, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callProject } from '../projects/operations.ts'
import { draftHost, type HostRow, listHosts, requireHost } from './hosts.ts'
import { describeHost, removeHost } from './retirement.ts'

function hostOf(input: Input): Promise<HostRow> {
  return requireHost(input.env, parameter(input, 'host'))
}

async function setDraining(input: Input, isDraining: boolean): Promise<Response> {
  return callProject(input, { kind: 'setDraining', hostId: (await hostOf(input)).id, isDraining })
}

export function addHostRoutes(app: App): void {
  const hosts = { path: '/v1/hosts', access: 'operator', query: Empty, body: NoBody } as const
  const one = { ...hosts, path: '/v1/hosts/{host}', replies: { 200: HostStatus } } as const
  const action = { ...one, method: 'post', body: Empty } as const

  route(
    app,
    {
      ...hosts,
      method: 'post',
      summary: 'Add a host, and get its join token',
      body: CreateHost,
      replies: { 201: NewHost },
    },
    (input) => callProject(input, { kind: 'addHost', host: draftHost(input.body) }),
  )

  route(
    app,
    { ...hosts, method: 'get', summary: 'List hosts', query: PageQuery, replies: { 200: pageOf(Host) } },
    async (input) => Response.json(await listHosts(input.env, input.query)),
  )

  route(
    app,
    {
      ...hosts,
      method: 'post',
      path: '/v1/hosts/{host}/token',
      summary: 'Get a new join token',
      body: Empty,
      replies: { 200: NewHost },
    },
    async (input) => {
      const host = await hostOf(input)
      return callProject(input, { kind: 'renewHostToken', host: draftHost(host, host.id) })
    },
  )

  route(app, { ...one, method: 'get', summary: 'Read a host, with what depends on it' }, async (input) =>
    Response.json(await describeHost(input.env, await hostOf(input))),
  )

  route(app, { ...action, path: `${one.path}/drain`, summary: 'Begin to move its sandboxes away' }, (input) =>
    setDraining(input, true),
  )

  route(app, { ...action, path: `${one.path}/undrain`, summary: 'Let it take sandboxes again' }, (input) =>
    setDraining(input, false),
  )

  route(
    app,
    { ...one, method: 'delete', summary: 'Remove a host', query: RemoveHostQuery, replies: { 204: NoBody } },
    async (input) => {
      await removeHost(input.env, await hostOf(input), input.query)
      return noContent()
    },
  )
}
