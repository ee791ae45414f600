import {
  Checkpoint,
  CheckpointQuery,
  CreateCheckpoint,
  Diff,
  DiffQuery,
  Fork,
  PatchCheckpoint,
  Rollback,
} from '../../protocol/checkpoints.ts'
import { Empty, listOf, pageOf } from '../../protocol/fields.ts'
import { newId } from '../../protocol/ids.ts'
import { Sandbox } from '../../protocol/sandboxes.ts'
import { unwrap } from '../http/outcome.ts'
import { type App, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callProject, projectOf } from '../projects/operations.ts'
import { callSandbox } from '../sandboxes/resolve.ts'

export function addCheckpointRoutes(app: App): void {
  const sandbox = '/v1/sandboxes/{sandbox}'
  const action = { method: 'post', access: 'developer', query: Empty } as const
  const fork = { ...action, body: Fork, replies: { 201: listOf(Sandbox) } } as const
  const all = { method: 'get', path: '/v1/checkpoints', access: 'viewer', body: NoBody } as const
  const one = { ...all, path: `${all.path}/{checkpoint}`, query: Empty, replies: { 200: Checkpoint } } as const

  route(
    app,
    {
      ...action,
      path: `${sandbox}/checkpoints`,
      summary: 'Take a checkpoint, and wait until it is durable',
      body: CreateCheckpoint,
      replies: { 201: Checkpoint },
    },
    (input) => callSandbox(input, { kind: 'checkpoint', id: newId('checkpoint'), ...input.body }),
  )

  route(
    app,
    {
      ...action,
      path: `${sandbox}/rollback`,
      summary: 'Put a sandbox back to a checkpoint',
      body: Rollback,
      replies: { 200: Sandbox },
    },
    (input) => callSandbox(input, { kind: 'rollback', callId: newId('call'), ...input.body }),
  )

  route(app, { ...fork, path: `${sandbox}/fork`, summary: 'Make copies of a sandbox, all or none' }, (input) =>
    callSandbox(input, { kind: 'fork', order: { ...input.body, batchId: newId('call') } }),
  )

  route(app, { ...fork, path: `${one.path}/fork`, summary: 'Make copies of a checkpoint, all or none' }, (input) => {
    const order = { ...input.body, batchId: newId('call') }
    return callProject(input, { kind: 'forkCheckpoint', checkpoint: parameter(input, 'checkpoint'), order })
  })

  route(
    app,
    {
      ...all,
      path: `${sandbox}/diff`,
      summary: 'Compare a checkpoint with another, or with the sandbox as it is',
      access: 'developer',
      query: DiffQuery,
      replies: { 200: Diff },
    },
    (input) => callSandbox(input, { kind: 'diff', callId: newId('call'), ...input.query }),
  )

  route(
    app,
    { ...all, summary: 'List checkpoints, newest first', query: CheckpointQuery, replies: { 200: pageOf(Checkpoint) } },
    async (input) => Response.json(await projectOf(input).checkpoints(input.query)),
  )

  route(app, { ...one, summary: 'Read a checkpoint' }, async (input) =>
    Response.json(unwrap(await projectOf(input).checkpoint(parameter(input, 'checkpoint')))),
  )

  route(
    app,
    {
      ...one,
      method: 'patch',
      summary: "Change a checkpoint's name or expiry",
      access: 'developer',
      body: PatchCheckpoint,
    },
    async (input) =>
      Response.json(unwrap(await projectOf(input).updateCheckpoint(parameter(input, 'checkpoint'), input.body))),
  )

  route(
    app,
    { ...one, method: 'delete', summary: 'Delete a checkpoint', access: 'developer', replies: { 204: NoBody } },
    async (input) => {
      unwrap(await projectOf(input).deleteCheckpoint(parameter(input, 'checkpoint')))
      return noContent()
    },
  )
}
