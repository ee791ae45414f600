import {
  Cell,
  CodeContext,
  CodeLine,
  CodeResult,
  ContextSettings,
  Execution,
  ExecutionQuery,
  RunCode,
} from '../../protocol/code.ts'
import { Empty, pageOf } from '../../protocol/fields.ts'
import type { MachineExecution } from '../../protocol/host-api.ts'
import { newId } from '../../protocol/ids.ts'
import { NDJSON } from '../../protocol/lines.ts'
import { type App, idParameter, type Input, linesOf, nameParameter, NoBody, route } from '../http/route.ts'
import { type GuestOrder, toMs } from '../relay/commands.ts'
import { callGuest, passOn, sendDirect } from '../relay/ways.ts'

function toCell(op: 'runCode' | 'startCode', { language, code, context, env, timeoutSeconds }: Cell): GuestOrder {
  const cell = { language, code, context, env, timeoutMs: toMs(timeoutSeconds) }
  return { request: { op, id: newId('execution'), cell }, status: op === 'startCode' ? 201 : 200 }
}

async function follow(input: Input, json: MachineExecution): Promise<Response> {
  return passOn(await sendDirect(input, () => ({ method: 'POST', path: '/execution', json })))
}

export function addCodeRoutes(app: App): void {
  const code = { method: 'post', path: '/v1/sandboxes/{sandbox}/code', access: 'developer', query: Empty } as const
  const contexts = { ...code, path: `${code.path}/contexts`, body: NoBody } as const
  const context = { ...contexts, path: `${contexts.path}/{context}`, replies: { 200: CodeContext } } as const
  const nameOf = (input: Input): string => nameParameter(input, 'context')

  route(
    app,
    {
      ...code,
      summary: 'Run Python or JavaScript in a context that keeps its variables',
      body: RunCode,
      replies: { 200: CodeResult },
    },
    async (input) => {
      if (!input.body.stream && input.c.req.header('Accept') !== NDJSON)
        return callGuest(input, toCell('runCode', input.body))
      const started = await callGuest(input, toCell('startCode', input.body))
      return started.status === 201 ? follow(input, { id: Execution.parse(await started.json()).id, skip: 0 }) : started
    },
  )

  route(
    app,
    {
      ...code,
      path: `${code.path}/executions`,
      summary: 'Start code without waiting for it',
      body: Cell,
      replies: { 201: Execution },
    },
    (input) => callGuest(input, toCell('startCode', input.body)),
  )

  route(
    app,
    {
      ...code,
      method: 'get',
      path: `${code.path}/executions/{execution}`,
      summary: "Follow an execution's output and results to its end",
      query: ExecutionQuery,
      body: NoBody,
      replies: { 200: linesOf(CodeLine) },
    },
    (input) => follow(input, { id: idParameter(input, 'execution', 'execution_not_found'), ...input.query }),
  )

  route(app, { ...contexts, method: 'get', summary: 'List contexts', replies: { 200: pageOf(CodeContext) } }, (input) =>
    callGuest(input, { request: { op: 'listContexts' } }),
  )

  route(
    app,
    { ...context, method: 'put', summary: 'Start a context, or start it afresh', body: ContextSettings },
    (input) =>
      callGuest(input, { request: { op: 'resetContext', id: '', cell: { ...input.body, context: nameOf(input) } } }),
  )

  route(
    app,
    { ...context, path: `${context.path}/interrupt`, summary: 'Interrupt the code that it runs', body: Empty },
    (input) => callGuest(input, { request: { op: 'interruptContext', id: nameOf(input) } }),
  )

  route(app, { ...context, method: 'delete', summary: 'End a context', replies: { 204: NoBody } }, (input) =>
    callGuest(input, { request: { op: 'deleteContext', id: nameOf(input) }, status: 204 }),
  )
}
