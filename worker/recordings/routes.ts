import { Empty, pageOf } from '../../protocol/fields.ts'
import { Har, Recording } from '../../protocol/har.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { type App, type Input, nameParameter, NoBody, noContent, parameter, route } from '../http/route.ts'
import { withSandbox } from '../sandboxes/resolve.ts'
import { Library } from './library.ts'

/** With room for what surrounds the entries. Checking and encrypting one takes some five times its size in memory. */
const MAX_HAR_BYTES = LIMITS.recordingBytes + (256 << 10)

function libraryOf({ env, projectId }: Input): Library {
  return new Library(env, projectId)
}

function jsonResponse(json: Uint8Array): Response {
  return new Response(json, { headers: { 'Content-Type': 'application/json' } })
}

export function addRecordingRoutes(app: App): void {
  const shared = { method: 'get', access: 'developer', query: Empty, body: NoBody, replies: { 200: Har } } as const
  const removal = { method: 'delete', replies: { 204: NoBody } } as const
  const ofSandbox = { ...shared, path: '/v1/sandboxes/{sandbox}/recording' }
  const saved = { ...shared, path: '/v1/recordings/{recording}' }

  route(app, { ...ofSandbox, summary: 'Read what a sandbox has recorded, as HAR' }, async (input) =>
    jsonResponse(await withSandbox(input, ({ stub, caller }) => stub.recording(caller))),
  )

  route(app, { ...ofSandbox, ...removal, summary: 'Drop what a sandbox has recorded' }, async (input) => {
    await withSandbox(input, ({ stub, caller }) => stub.clearRecording(caller))
    return noContent()
  })

  route(
    app,
    {
      ...shared,
      path: '/v1/recordings',
      summary: 'List recordings',
      access: 'viewer',
      replies: { 200: pageOf(Recording) },
    },
    async (input) => Response.json({ items: await libraryOf(input).list(), nextCursor: null }),
  )

  route(
    app,
    {
      ...saved,
      method: 'put',
      summary: 'Store a HAR file for rules to replay',
      body: Har,
      maxBodyBytes: MAX_HAR_BYTES,
      replies: { 200: Recording },
    },
    async (input) => Response.json(await libraryOf(input).put(nameParameter(input, 'recording'), input.body)),
  )

  route(app, { ...saved, summary: 'Read a recording' }, async (input) =>
    jsonResponse(await libraryOf(input).read(parameter(input, 'recording'))),
  )

  route(app, { ...saved, ...removal, summary: 'Delete a recording' }, async (input) => {
    await libraryOf(input).delete(parameter(input, 'recording'))
    return noContent()
  })
}
