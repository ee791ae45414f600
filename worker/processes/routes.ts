import { Exec, ExecResult } from '../../protocol/exec.ts'
import { Empty, pageOf } from '../../protocol/fields.ts'
import type { MachineOutput } from '../../protocol/host-api.ts'
import { newId } from '../../protocol/ids.ts'
import {
  OutputLine,
  OutputQuery,
  Process,
  ProcessStatus,
  SendSignal,
  StartProcess,
  Stdin,
  Wait,
  Window,
} from '../../protocol/processes.ts'
import { toMs, toRun, toSignal } from '../relay/commands.ts'
import { callGuest, passOn, sendDirect } from '../relay/ways.ts'
import { type App, idParameter, type Input, linesOf, NoBody, route } from '../http/route.ts'

function idOf(input: Input): string {
  return idParameter(input, 'process', 'process_not_found')
}

export function addProcessRoutes(app: App): void {
  const all = { path: '/v1/sandboxes/{sandbox}/processes', access: 'developer', query: Empty, body: NoBody } as const
  const one = { ...all, path: `${all.path}/{process}`, replies: { 200: Process } } as const
  const action = { ...one, method: 'post' } as const

  route(
    app,
    {
      ...action,
      path: '/v1/sandboxes/{sandbox}/exec',
      summary: 'Run a command to its end',
      body: Exec,
      replies: { 200: ExecResult },
    },
    (input) => callGuest(input, toRun('exec', input.body)),
  )

  route(
    app,
    { ...all, method: 'post', summary: 'Start a process or a terminal', body: StartProcess, replies: { 201: Process } },
    (input) => callGuest(input, toRun('start', input.body)),
  )

  route(
    app,
    { ...all, method: 'get', summary: 'List processes, newest first', replies: { 200: pageOf(Process) } },
    (input) => callGuest(input, { request: { op: 'listProcesses' } }),
  )

  route(app, { ...one, method: 'get', summary: 'Read a process' }, (input) =>
    callGuest(input, { request: { op: 'getProcess', id: idOf(input) } }),
  )

  route(
    app,
    { ...one, method: 'delete', summary: 'Kill a process, and forget it and its output', replies: { 204: NoBody } },
    (input) => callGuest(input, { request: { op: 'removeProcess', id: idOf(input) }, status: 204 }),
  )

  route(
    app,
    { ...action, path: `${one.path}/wait`, summary: 'Wait for its end', body: Wait, replies: { 200: ProcessStatus } },
    (input) => {
      const { timeoutSeconds, generation } = input.body
      return callGuest(input, { request: { op: 'wait', id: idOf(input), timeoutMs: toMs(timeoutSeconds) }, generation })
    },
  )

  route(
    app,
    { ...action, path: `${one.path}/stdin`, summary: 'Send it input, or end its input', body: Stdin },
    (input) => {
      const { eof, ...body } = input.body
      return callGuest(input, {
        request: { op: 'input', id: idOf(input), input: { writer: newId('client'), offset: 0, eof } },
        body,
      })
    },
  )

  route(
    app,
    { ...action, path: `${one.path}/signal`, summary: 'Send a signal to it and its descendants', body: SendSignal },
    (input) => callGuest(input, toSignal(idOf(input), input.body)),
  )

  route(app, { ...action, path: `${one.path}/resize`, summary: "Change its terminal's size", body: Window }, (input) =>
    callGuest(input, { request: { op: 'resize', id: idOf(input), window: input.body } }),
  )

  route(
    app,
    {
      ...one,
      method: 'get',
      path: `${one.path}/output`,
      summary: 'Read its output from any offset',
      query: OutputQuery,
      replies: { 200: linesOf(OutputLine) },
    },
    async (input) => {
      const json: MachineOutput = { ...input.query, processId: idOf(input), wake: true, untilStandby: false }
      return passOn(await sendDirect(input, () => ({ method: 'POST', path: '/output', json })))
    },
  )
}
