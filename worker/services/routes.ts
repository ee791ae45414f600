import { Empty, pageOf } from '../../protocol/fields.ts'
import { parseInput } from '../../protocol/parse.ts'
import { AwaitService, NamedService, Service, ServiceSettings } from '../../protocol/services.ts'
import { toMs } from '../relay/commands.ts'
import { callGuest } from '../relay/ways.ts'
import { type App, type Input, NoBody, noContent, parameter, route } from '../http/route.ts'
import { withSandbox } from '../sandboxes/resolve.ts'

function nameOf(input: Input): string {
  return parseInput(NamedService.pick({ name: true }), { name: parameter(input, 'service') }).name
}

function readService(input: Input): Promise<Response> {
  return callGuest(input, { request: { op: 'getService', id: nameOf(input) } })
}

export function addServiceRoutes(app: App): void {
  const all = { path: '/v1/sandboxes/{sandbox}/services', access: 'developer', query: Empty, body: NoBody } as const
  const one = { ...all, path: `${all.path}/{service}`, replies: { 200: Service } } as const

  route(
    app,
    { ...all, method: 'get', summary: 'List services as they are running', replies: { 200: pageOf(Service) } },
    (input) => callGuest(input, { request: { op: 'listServices' } }),
  )

  route(app, { ...one, method: 'get', summary: 'Read a service' }, readService)

  route(
    app,
    { ...one, method: 'put', summary: 'Add or change a service, and start it', body: ServiceSettings },
    async (input) => {
      const name = nameOf(input)
      await withSandbox(input, ({ stub, caller }) => stub.setService(caller, name, input.body))
      return readService(input)
    },
  )

  route(
    app,
    { ...one, method: 'delete', summary: 'Stop and remove a service', replies: { 204: NoBody } },
    async (input) => {
      const name = nameOf(input)
      await withSandbox(input, ({ stub, caller }) => stub.setService(caller, name, null))
      return noContent()
    },
  )

  route(
    app,
    {
      ...one,
      method: 'post',
      path: `${one.path}/wait`,
      summary: 'Wait until it listens on its port',
      body: AwaitService,
    },
    (input) =>
      callGuest(input, {
        request: { op: 'awaitService', id: nameOf(input), timeoutMs: toMs(input.body.timeoutSeconds) },
      }),
  )

  route(
    app,
    { ...one, method: 'post', path: `${one.path}/restart`, summary: 'Restart a service', body: Empty },
    (input) => callGuest(input, { request: { op: 'restartService', id: nameOf(input) } }),
  )
}
