import { Empty, pageOf } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { AwakeLease, RenewLease, TakeLease } from '../../protocol/leases.ts'
import { toResponse } from '../http/outcome.ts'
import { type App, idParameter, type Input, NoBody, route } from '../http/route.ts'
import { callSandbox, withSandbox } from '../sandboxes/resolve.ts'

function idOf(input: Input): string {
  return idParameter(input, 'lease', 'lease_not_found')
}

export function addLeaseRoutes(app: App): void {
  const all = { path: '/v1/sandboxes/{sandbox}/leases', access: 'developer', query: Empty, body: NoBody } as const
  const one = { ...all, path: `${all.path}/{lease}` } as const

  route(
    app,
    {
      ...all,
      method: 'post',
      summary: 'Wake a sandbox and keep it awake for a time',
      body: TakeLease,
      replies: { 201: AwakeLease },
    },
    (input) => {
      const { seconds, reason = null } = input.body
      return callSandbox(input, { kind: 'lease', action: 'take', id: newId('lease'), seconds, reason })
    },
  )

  route(
    app,
    {
      ...all,
      method: 'get',
      summary: 'List the leases in force',
      access: 'viewer',
      replies: { 200: pageOf(AwakeLease) },
    },
    async (input) => toResponse(await withSandbox(input, ({ stub, caller }) => stub.leases(caller))),
  )

  route(
    app,
    {
      ...one,
      method: 'put',
      summary: 'Make a lease end this long from now',
      body: RenewLease,
      replies: { 200: AwakeLease },
    },
    (input) => callSandbox(input, { kind: 'lease', action: 'renew', id: idOf(input), ...input.body }),
  )

  route(app, { ...one, method: 'delete', summary: 'Release a lease', replies: { 204: NoBody } }, (input) =>
    callSandbox(input, { kind: 'lease', action: 'release', id: idOf(input) }),
  )
}
