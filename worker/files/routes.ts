import { Empty } from '../../protocol/fields.ts'
import {
  ChangeMode,
  Dir,
  FileQuery,
  FileStatus,
  Globbed,
  GlobQuery,
  MakeFolder,
  Matches,
  Move,
  RemoveQuery,
  SearchQuery,
  StatQuery,
  WatchLine,
  WatchQuery,
} from '../../protocol/files.ts'
import type { MachineWatch } from '../../protocol/host-api.ts'
import { callGuest, download, passOn, sendDirect } from '../relay/ways.ts'
import { type App, linesOf, NoBody, route } from '../http/route.ts'

export function addFileRoutes(app: App): void {
  const path = '/v1/sandboxes/{sandbox}/files'
  const read = { method: 'get', access: 'developer', body: NoBody } as const
  const change = { method: 'post', access: 'developer', query: Empty, replies: { 200: FileStatus } } as const

  route(
    app,
    { ...read, path: '/v1/sandboxes/{sandbox}/dir', summary: 'List a folder', query: FileQuery, replies: { 200: Dir } },
    (input) => download(input, { op: 'list', target: input.query }),
  )

  route(
    app,
    {
      ...read,
      path: `${path}/stat`,
      summary: 'Describe a file, folder or link',
      query: StatQuery,
      replies: { 200: FileStatus },
    },
    (input) => {
      const { follow, ...target } = input.query
      return callGuest(input, { request: { op: 'stat', target, follow } })
    },
  )

  route(
    app,
    { ...read, path: `${path}/glob`, summary: 'Find files by a pattern', query: GlobQuery, replies: { 200: Globbed } },
    (input) => {
      const { path: folder, user, ...query } = input.query
      return download(input, { op: 'glob', target: { path: folder, user }, query })
    },
  )

  route(
    app,
    { ...read, path: `${path}/search`, summary: 'Find text in files', query: SearchQuery, replies: { 200: Matches } },
    (input) => {
      const { path: folder, user, ...query } = input.query
      return download(input, { op: 'search', target: { path: folder, user }, query })
    },
  )

  route(
    app,
    {
      ...read,
      path: `${path}/watch`,
      summary: 'Follow the changes in a folder',
      query: WatchQuery,
      replies: { 200: linesOf(WatchLine) },
    },
    async (input) => {
      const { path: folder, user, ...query } = input.query
      const reply = await sendDirect(input, (sudo) => {
        const json: MachineWatch = { ...query, target: { path: folder, user, sudo }, wake: true, untilStandby: false }
        return { method: 'POST', path: '/watch', json }
      })
      return passOn(reply)
    },
  )

  route(
    app,
    { ...change, path: `${path}/mkdir`, summary: 'Make a folder, and those above it', body: MakeFolder },
    (input) => {
      const { mode, ...target } = input.body
      return callGuest(input, { request: { op: 'mkdir', target, mode } })
    },
  )

  route(app, { ...change, path: `${path}/move`, summary: 'Move or rename a file or folder', body: Move }, (input) => {
    const { from, user, ...rest } = input.body
    return callGuest(input, { request: { op: 'move', target: { path: from, user }, ...rest } })
  })

  route(app, { ...change, path: `${path}/chmod`, summary: 'Change permissions', body: ChangeMode }, (input) => {
    const { mode, recursive, ...target } = input.body
    return callGuest(input, { request: { op: 'chmod', target, newMode: mode, recursive } })
  })

  route(
    app,
    {
      ...read,
      method: 'delete',
      path,
      summary: 'Remove a file or a folder',
      query: RemoveQuery,
      replies: { 204: NoBody },
    },
    (input) => {
      const { recursive, ...target } = input.query
      return callGuest(input, { request: { op: 'remove', target, recursive }, status: 204 })
    },
  )
}
