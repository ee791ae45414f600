import { Empty, pageOf } from '../../protocol/fields.ts'
import { AnswerApproval, AnsweredApproval, Approval, Network } from '../../protocol/network.ts'
import { TraceEvent, TraceQuery } from '../../protocol/trace.ts'
import { toResponse } from '../http/outcome.ts'
import { type App, idParameter, NoBody, route } from '../http/route.ts'
import { callSandbox, withSandbox } from '../sandboxes/resolve.ts'

export function addNetworkRoutes(app: App): void {
  const path = '/v1/sandboxes/{sandbox}'
  const reading = { method: 'get', access: 'developer', query: Empty, body: NoBody } as const
  const policy = { ...reading, path: `${path}/network`, replies: { 200: Network } }

  route(app, { ...policy, summary: 'Read the network policy', access: 'viewer' }, async (input) =>
    toResponse(await withSandbox(input, ({ stub, caller }) => stub.network(caller))),
  )

  route(
    app,
    {
      ...policy,
      method: 'put',
      summary: 'Replace the network policy without waking the guest',
      body: Network,
      // `{}` is the open network, and curl sends nothing for a file that it cannot find.
      needsBody: true,
    },
    async (input) => toResponse(await withSandbox(input, ({ stub, caller }) => stub.network(caller, input.body))),
  )

  route(
    app,
    { ...reading, path: `${path}/approvals`, summary: 'List what ask rules hold', replies: { 200: pageOf(Approval) } },
    async (input) => toResponse(await withSandbox(input, ({ stub, caller }) => stub.approvals(caller))),
  )

  for (const verb of ['approve', 'deny']) {
    route(
      app,
      {
        method: 'post',
        path: `${path}/approvals/{approval}/${verb}`,
        summary: `${verb === 'approve' ? 'Let out' : 'Refuse'} what an ask rule holds`,
        access: 'developer',
        query: Empty,
        body: AnswerApproval,
        replies: { 200: AnsweredApproval },
      },
      (input) => {
        const id = idParameter(input, 'approval', 'approval_not_found')
        return callSandbox(input, {
          kind: 'answer',
          id,
          approved: verb === 'approve',
          ...input.body,
          actor: input.actor,
        })
      },
    )
  }

  route(
    app,
    {
      ...reading,
      path: `${path}/trace`,
      summary: 'Read the trace, oldest first, without waking the sandbox',
      query: TraceQuery,
      replies: { 200: pageOf(TraceEvent) },
    },
    async (input) => {
      const { after: first = 0, cursor: after = first, limit } = input.query
      return toResponse(await withSandbox(input, ({ stub, caller }) => stub.trace(caller, after, limit)))
    },
  )
}
