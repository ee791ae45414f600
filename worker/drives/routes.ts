import {
  CreateDrive,
  Drive,
  DriveDirQuery,
  DriveFileQuery,
  DriveRemoveQuery,
  DriveStatus,
  DriveWriteQuery,
} from '../../protocol/drives.ts'
import { Empty, pageOf, PageQuery } from '../../protocol/fields.ts'
import { DirEntry, parseRange } from '../../protocol/files.ts'
import { newId } from '../../protocol/ids.ts'
import { toTime } from '../database/database.ts'
import { unwrap } from '../http/outcome.ts'
import { type App, Bytes, type Input, NoBody, noContent, parameter, route } from '../http/route.ts'
import { callProject, projectOf } from '../projects/operations.ts'
import { passOn } from '../relay/ways.ts'
import { explained } from './errno.ts'
import { namesOf, readFile, writeFile } from './files.ts'

async function driveOf(input: Input): Promise<Drive & { mountedBy: number }> {
  return unwrap(await projectOf(input).drive(parameter(input, 'drive')))
}

export function addDriveRoutes(app: App): void {
  const all = { method: 'get', path: '/v1/drives', access: 'viewer', query: Empty, body: NoBody } as const
  const one = { ...all, path: `${all.path}/{drive}` } as const
  const change = { access: 'developer', replies: { 204: NoBody } } as const
  const file = { ...one, ...change, path: `${one.path}/files` } as const

  route(
    app,
    {
      ...all,
      method: 'post',
      summary: 'Create a drive',
      access: 'developer',
      body: CreateDrive,
      replies: { 201: Drive },
    },
    (input) => callProject(input, { kind: 'createDrive', id: newId('drive'), name: input.body.name }),
  )

  route(
    app,
    { ...all, summary: 'List drives, newest first', query: PageQuery, replies: { 200: pageOf(Drive) } },
    async (input) => Response.json(await projectOf(input).drives(input.query)),
  )

  route(app, { ...one, summary: 'Read a drive, with its size', replies: { 200: DriveStatus } }, async (input) => {
    const drive = await driveOf(input)
    const { entries, bytes } = explained(await input.env.DRIVES.getByName(drive.id).totals(), '/')
    return Response.json({ ...drive, entries, bytes })
  })

  route(
    app,
    { ...one, ...change, method: 'delete', summary: 'Delete a drive that no sandbox mounts' },
    async (input) => {
      unwrap(await projectOf(input).deleteDrive(parameter(input, 'drive')))
      return noContent()
    },
  )

  route(
    app,
    {
      ...file,
      path: `${one.path}/dir`,
      summary: "List a drive's folder, by name",
      query: DriveDirQuery,
      replies: { 200: pageOf(DirEntry) },
    },
    async (input) => {
      const { path, cursor = '', limit } = input.query
      const drive = input.env.DRIVES.getByName((await driveOf(input)).id)
      const { entries, hasMore } = explained(await drive.listPath(namesOf(path), cursor, limit), path)
      const items = entries.map(({ name, type, size, mode, modifiedAtMs }) => ({
        name,
        type,
        size,
        mode,
        modifiedAt: toTime(modifiedAtMs),
      }))
      return Response.json({ items, nextCursor: hasMore ? items.at(-1)?.name : null })
    },
  )

  route(
    app,
    {
      ...file,
      summary: "Read a drive's file, or one Range of it",
      query: DriveFileQuery,
      replies: { 200: Bytes, 206: Bytes },
    },
    async (input) => {
      const range = parseRange(input.c.req.header('Range'))
      const reply = passOn(
        await readFile(input.env, (await driveOf(input)).id, input.query.path, range),
        'application/octet-stream',
      )
      reply.headers.set('Accept-Ranges', 'bytes')
      return reply
    },
  )

  route(
    app,
    {
      ...file,
      method: 'put',
      summary: "Write or replace a drive's file, and make its folders",
      query: DriveWriteQuery,
      body: Bytes,
    },
    async (input) => {
      await writeFile(input.env, (await driveOf(input)).id, input.query.path, input.query.mode, input.c.req.raw.body)
      return noContent()
    },
  )

  route(
    app,
    { ...file, method: 'delete', summary: "Remove a drive's file or folder", query: DriveRemoveQuery },
    async (input) => {
      const { path, recursive } = input.query
      explained(await input.env.DRIVES.getByName((await driveOf(input)).id).removePath(namesOf(path), recursive), path)
      return noContent()
    },
  )
}
