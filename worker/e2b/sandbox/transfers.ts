// Files' content, with the access token or by a signed URL.
import type { Context, Hono } from 'hono'
import { z } from 'zod'
import { ApiError } from '../../../protocol/errors.ts'
import { Path, UserName } from '../../../protocol/fields.ts'
import { parseRange } from '../../../protocol/files.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { parseInput } from '../../../protocol/parse.ts'
import { streamOf } from '../../http/lines.ts'
import type { AppEnv } from '../../http/route.ts'
import { passOn } from '../../relay/ways.ts'
import { RemoteSandbox } from '../../sandboxes/remote.ts'
import { type SignedUrl, signerOf } from '../tokens.ts'
import { METADATA_PREFIX } from './entries.ts'
import { enter, sandboxIdOf } from './entry.ts'
import { partsOf } from './multipart.ts'

const METADATA_HEADER = 'x-metadata-'

const Query = z.object({
  path: Path.optional(),
  username: UserName.optional(),
  signature: z.string().max(100).optional(),
  signature_expiration: z
    .string()
    .regex(/^-?\d{1,15}$/, 'must be a Unix time in seconds')
    .optional(),
  /** Ours, for a signed URL. */
  sandbox: z.string().max(100).optional(),
})

interface Transfer {
  sandbox: RemoteSandbox
  path: string | undefined
  user: string | undefined
}

async function admit(c: Context<AppEnv>, operation: SignedUrl['operation']): Promise<Transfer> {
  const given = [...new URL(c.req.url).searchParams].filter(([, value]) => value !== '')
  const query = parseInput(Query, Object.fromEntries(given), 'query parameter')
  const { path, username: user, signature, signature_expiration: expiration } = query
  if (signature === undefined) return { sandbox: await enter(c), path, user }
  // Clients compare these words.
  if (Number(expiration) < Date.now() / 1000) throw new ApiError('unauthenticated', 'signature is already expired')
  const url = { path: path ?? '', operation, username: user ?? '', expiration, signature }
  const signer = await signerOf(c.env, sandboxIdOf(c) ?? query.sandbox, url)
  if (!signer) {
    const advice = 'If its sandbox exists, connect to that again, or add &sandbox=ID to the URL.'
    throw new ApiError('unauthenticated', `The signature is not that of any sandbox in use. ${advice}`)
  }
  return { sandbox: new RemoteSandbox({ env: c.env, projectId: signer.projectId }, signer.id), path, user }
}

function requirePath(path: string | undefined): string {
  return parseInput(z.object({ path: Path }), { path: path ?? '' }).path
}

function metadataOf(headers: Headers): [string, string][] {
  const entries = [...headers].flatMap(([name, value]): [string, string][] =>
    name.startsWith(METADATA_HEADER) ? [[name.slice(METADATA_HEADER.length), value]] : [],
  )
  const text = entries.flat().join('')
  if (/^[ -~]*$/.test(text) && text.length + entries.length * METADATA_PREFIX.length <= LIMITS.e2bMetadataBytes)
    return entries
  throw new ApiError(
    'invalid_request',
    `A file's metadata is printable ASCII, of at most ${LIMITS.e2bMetadataBytes} bytes.`,
  )
}

function isGzipped({ req }: Context<AppEnv>, isForm: boolean): boolean {
  const encoding = req.header('Content-Encoding')?.toLowerCase() ?? 'identity'
  if (encoding === 'identity' || (encoding === 'gzip' && !isForm)) return encoding === 'gzip'
  throw new ApiError('invalid_request', 'An upload is plain, or in gzip if it is not a form.')
}

async function* bodyOf({ req }: Context<AppEnv>): AsyncGenerator<Uint8Array> {
  try {
    yield* req.raw.body ?? []
  } catch (cause) {
    throw new ApiError('invalid_request', 'The body was cut off.', { cause })
  }
}

async function upload(c: Context<AppEnv>): Promise<Response> {
  const { sandbox, path: givenPath, user } = await admit(c, 'write')
  const metadata = metadataOf(c.req.raw.headers)
  const attributes = Object.fromEntries(metadata.map(([key, value]) => [METADATA_PREFIX + key, value]))
  const type = c.req.header('Content-Type') ?? ''
  const isForm = /^multipart\//i.test(type)
  const gzip = isGzipped(c, isForm)
  const write = (path: string | undefined, content: AsyncIterable<Uint8Array>): Promise<string> =>
    sandbox.write({ path: requirePath(path), user }, content, { attributes, gzip })
  const paths: string[] = []
  if (!isForm) paths.push(await write(givenPath, bodyOf(c)))
  else {
    for await (const { name, filename, content } of partsOf(type, streamOf(bodyOf(c)))) {
      if (name !== 'file') continue
      if (paths.length === (givenPath === undefined ? LIMITS.e2bUploadFiles : 1))
        throw new ApiError(
          'too_large',
          `An upload has one file if its URL has a path, and else up to ${LIMITS.e2bUploadFiles}. That many were written.`,
        )
      paths.push(await write(givenPath ?? filename, content))
    }
  }
  if (paths.length === 0) throw new ApiError('invalid_request', 'The form has no part named "file".')
  const described = metadata.length > 0 && { metadata: Object.fromEntries(metadata) }
  return c.json(paths.map((path) => ({ name: path.split('/').at(-1), type: 'file', path, ...described })))
}

export function addTransferRoutes(app: Hono<AppEnv>): void {
  app.post('/files', upload)

  app.get('/files', async (c) => {
    const { sandbox, path, user } = await admit(c, 'read')
    const target = { path: requirePath(path), user }
    const reply = passOn(
      await sandbox.download({ op: 'read', target, range: parseRange(c.req.header('Range')) }),
      'application/octet-stream',
    )
    const name = encodeURIComponent(target.path.split('/').at(-1) ?? '').replaceAll(/['()*]/g, '_')
    reply.headers.set('Content-Disposition', `attachment; filename*=UTF-8''${name}`)
    reply.headers.set('Accept-Ranges', 'bytes')
    return reply
  })
}
