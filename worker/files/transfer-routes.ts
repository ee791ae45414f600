// The routes whose bodies may be of any size.
import { Empty } from '../../protocol/fields.ts'
import {
  BeginUpload,
  CompleteUpload,
  FileQuery,
  PackQuery,
  parseRange,
  PartQuery,
  Upload,
  WriteQuery,
} from '../../protocol/files.ts'
import type { GuestUpload } from '../../protocol/guest.ts'
import { newId } from '../../protocol/ids.ts'
import { uploadRequest } from '../relay/direct.ts'
import { callGuest, download, sendDirect } from '../relay/ways.ts'
import { type App, Bytes, idParameter, type Input, NoBody, noContent, route } from '../http/route.ts'

const OCTETS = 'application/octet-stream'

async function upload(input: Input, request: (sudo: boolean) => GuestUpload): Promise<unknown> {
  const reply = await sendDirect(input, (sudo) => uploadRequest(request(sudo), input.c.req.raw.body))
  return reply.json()
}

function idOf(input: Input): string {
  return idParameter(input, 'upload', 'upload_not_found')
}

export function addTransferRoutes(app: App): void {
  const file = { path: '/v1/sandboxes/{sandbox}/files', access: 'developer', query: FileQuery, body: NoBody } as const
  const tar = { ...file, path: '/v1/sandboxes/{sandbox}/tar' } as const
  const put = { method: 'put', body: Bytes, replies: { 204: NoBody } } as const
  const uploads = { ...file, path: '/v1/sandboxes/{sandbox}/uploads', query: Empty } as const
  const one = { ...uploads, path: `${uploads.path}/{upload}`, replies: { 200: Upload } } as const

  route(
    app,
    { ...file, method: 'get', summary: 'Read a file, or one Range of it', replies: { 200: Bytes, 206: Bytes } },
    async (input) => {
      const range = parseRange(input.c.req.header('Range'))
      const reply = await download(input, { op: 'read', target: input.query, range }, OCTETS)
      reply.headers.set('Accept-Ranges', 'bytes')
      return reply
    },
  )

  route(
    app,
    { ...file, ...put, summary: 'Write or replace a file, and make its folders', query: WriteQuery },
    async (input) => {
      const { mode, ...target } = input.query
      await upload(input, (sudo) => ({ op: 'write', target: { ...target, sudo }, mode }))
      return noContent()
    },
  )

  route(
    app,
    { ...tar, method: 'get', summary: "Read a folder's contents as tar", query: PackQuery, replies: { 200: Bytes } },
    (input) => {
      const { exclude, ...target } = input.query
      return download(input, { op: 'pack', target, exclude }, OCTETS)
    },
  )

  route(app, { ...tar, ...put, summary: 'Unpack a tar or tar.gz archive in a folder' }, async (input) => {
    await upload(input, (sudo) => ({ op: 'unpack', target: { ...input.query, sudo } }))
    return noContent()
  })

  route(
    app,
    { ...uploads, method: 'post', summary: 'Begin an upload in parts', body: BeginUpload, replies: { 201: Upload } },
    (input) => {
      const { path, user, ...rest } = input.body
      return callGuest(input, {
        request: { op: 'beginUpload', id: newId('upload'), target: { path, user }, ...rest },
        status: 201,
      })
    },
  )

  route(
    app,
    { ...one, method: 'put', summary: 'Send the part at an offset', query: PartQuery, body: Bytes },
    async (input) => {
      const id = idOf(input)
      return Response.json(await upload(input, () => ({ op: 'putPart', id, ...input.query })))
    },
  )

  route(app, { ...one, method: 'get', summary: 'See how much of an upload has arrived' }, (input) =>
    callGuest(input, { request: { op: 'getUpload', id: idOf(input) } }),
  )

  route(
    app,
    {
      ...one,
      method: 'post',
      path: `${one.path}/complete`,
      summary: 'Put an upload in its place',
      body: CompleteUpload,
    },
    (input) => callGuest(input, { request: { op: 'completeUpload', id: idOf(input), ...input.body } }),
  )

  route(app, { ...one, method: 'delete', summary: 'Give an upload up', replies: { 204: NoBody } }, (input) =>
    callGuest(input, { request: { op: 'abortUpload', id: idOf(input) }, status: 204 }),
  )
}
