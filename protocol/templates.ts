// Templates and their builds, which docs/templates.md describes.
import { z } from 'zod'
import { isBuiltIn } from './built-ins.ts'
import { Cmd } from './exec.ts'
import { ANY_COUNT, byteLength, Env, Flag, integer, Name, Path, Port, queryInteger, Time } from './fields.ts'
import { idPattern } from './ids.ts'
import { LIMITS } from './limits.ts'
import { Network, OPEN_NETWORK } from './network.ts'
import { DEFAULT_SIZE, Size } from './sandboxes.ts'
import { SecretVariables } from './secrets.ts'
import { GitSource, TarballSource } from './source.ts'

export const Tag = z
  .string()
  .regex(
    /^(?!\d+$)\w[\w.-]{0,127}$/,
    'must be up to 128 letters, digits and "_.-", and not a number, which is a version',
  )

const InContext = Path.refine(
  (path) => !path.startsWith('/') && !path.split('/').includes('..'),
  'must be a path within the context, such as app/Dockerfile',
)

const Definition = z.union(
  [
    z
      .string()
      .refine((text) => text.trim() !== '', 'must not be empty')
      .refine((text) => !text.includes('\0'), 'has a NUL character; save the file as UTF-8')
      .refine((text) => byteLength(text) <= LIMITS.definitionBytes, `must be at most ${LIMITS.definitionBytes} bytes`),
    z.strictObject({ path: InContext }),
  ],
  { error: "must be the file's text, or {path} for a file in the context" },
)
export type Definition = z.infer<typeof Definition>

export const ImageReference = z
  .string()
  .regex(/^[a-zA-Z0-9[][\w.:/@[\]-]{0,511}$/, "must be an image's reference, such as ghcr.io/acme/app:1.2")
  .refine((text) => !text.includes('://'), 'must not start with a scheme such as https://')

const BuildContext = z
  .strictObject({
    upload: z.string().regex(idPattern('context'), "must be a build context's id").optional(),
    files: z
      .record(InContext, z.string())
      .refine(
        (files) => Object.keys(files).length <= LIMITS.inlineFiles,
        `may have ${LIMITS.inlineFiles} files; upload more`,
      )
      .optional(),
    git: GitSource.optional(),
    tarball: TarballSource.optional(),
  })
  .refine((context) => Object.keys(context).length === 1, 'needs one of upload, files, git and tarball')

const Registry = z
  .strictObject({
    username: GitSource.shape.username.unwrap().optional(),
    secret: Name.optional().meta({ description: 'Holds the password or token.' }),
    insecure: z.boolean().optional().meta({ description: 'Allows plain HTTP, and any certificate.' }),
  })
  .refine(({ username, secret }) => !username === !secret, 'needs both username and secret, or neither')

export const KINDS = ['dockerfile', 'image', 'devcontainer', 'compose'] as const

const BuildFields = z.strictObject({
  name: Name.refine((name) => !isBuiltIn(name), "is a built-in template's"),
  dockerfile: Definition.optional(),
  image: ImageReference.optional(),
  devcontainer: Definition.optional(),
  compose: Definition.optional(),
  context: BuildContext.optional(),
  start: Cmd.nullish().meta({ description: "Null starts nothing. By default the image's own, if it serves a port." }),
  readyPort: Port.optional(),
  readyCommand: Cmd.optional(),
  readyTimeoutSeconds: integer(LIMITS.readySeconds).default(LIMITS.readySeconds.byDefault),
  tags: z.array(Tag).max(LIMITS.tagsPerTemplate).default(['latest']),
  vcpus: Size.shape.vcpus.default(DEFAULT_SIZE.vcpus),
  memoryMiB: Size.shape.memoryMiB.default(DEFAULT_SIZE.memoryMiB),
  diskMiB: Size.shape.diskMiB.default(DEFAULT_SIZE.diskMiB),
  buildArgs: Env.default({}),
  target: z
    .string()
    .regex(/^\w[\w.-]{0,127}$/, "must be a stage's name")
    .optional(),
  noCache: z.boolean().default(false),
  secrets: SecretVariables.default({}),
  registries: z
    .record(z.string().regex(/^[a-z0-9][a-z0-9.-]{0,252}(:\d{1,5})?$/, 'must be a host, such as ghcr.io'), Registry)
    .refine((all) => Object.keys(all).length <= LIMITS.registries, `may have at most ${LIMITS.registries} entries`)
    .default({}),
  network: Network.default(OPEN_NETWORK),
  region: Name.default('default'),
  builder: z
    .strictObject({ vcpus: Size.shape.vcpus.default(2), memoryMiB: Size.shape.memoryMiB.default(2048) })
    .prefault({}),
  timeoutSeconds: integer(LIMITS.buildSeconds).default(LIMITS.buildSeconds.byDefault),
})
export type BuildTemplate = z.infer<typeof BuildFields>
export type BuildTemplateInput = z.input<typeof BuildFields>

function* problemsOf(build: BuildTemplate): Generator<[keyof BuildTemplate, string]> {
  const [kind, another] = KINDS.filter((each) => build[each] !== undefined)
  if (!kind || another) return yield [another ?? 'dockerfile', `a template is built from one of ${KINDS.join(', ')}`]
  if (typeof build[kind] === 'object' && !build.context) yield ['context', `is required, since ${kind} is a path in it`]
  if (kind === 'image' && build.context) yield ['context', 'is of no use with an image']
  if (kind !== 'dockerfile' && build.target) yield ['target', 'goes only with a dockerfile']
  if (kind === 'compose' && build.start !== undefined) yield ['start', 'is not for compose, whose services are started']
  if (build.start === null && (build.readyPort || build.readyCommand))
    yield ['start', 'is null, so nothing can get ready']
  if (byteLength(JSON.stringify(build)) > LIMITS.buildRequestBytes)
    yield ['context', `the request may have ${LIMITS.buildRequestBytes} bytes; upload the context`]
}

export const BuildTemplate = BuildFields.superRefine((build, context) => {
  for (const [field, message] of problemsOf(build)) context.addIssue({ code: 'custom', path: [field], message })
}).meta({ id: 'BuildTemplate' })

export const BuildError = z.object({
  message: z.string(),
  line: z.int().nullable().meta({ description: 'Of the step that failed, in its Dockerfile or devcontainer.json.' }),
  output: z.string().meta({ description: 'The end of what that step printed.' }),
})
export type BuildError = z.infer<typeof BuildError>

const TemplateState = z.enum(['building', 'ready', 'failed'])

export const Template = z
  .object({
    id: z.string().meta({ description: 'Of this version.' }),
    name: z.string(),
    version: z.int().nullable().meta({ description: 'Null for a built-in template.' }),
    tags: z.array(z.string()),
    kind: z.enum([...KINDS, 'builtIn']),
    state: TemplateState,
    error: BuildError.nullable(),
    warnings: z.array(z.string()),
    ...Size.shape,
    digest: z.string().nullable().meta({ description: 'Two versions that have the same one have the same image.' }),
    storedBytes: z.number(),
    createdAt: Time,
    finishedAt: Time.nullable(),
  })
  .meta({ id: 'Template' })
export type Template = z.infer<typeof Template>

export const MoveTag = z.strictObject({ version: integer({ ...ANY_COUNT, min: 1 }) }).meta({ id: 'MoveTag' })

export const LogQuery = z.strictObject({ offset: queryInteger(ANY_COUNT).default(0), follow: Flag })

export const LogLine = z
  .discriminatedUnion('type', [
    z.object({ type: z.literal('log'), offset: z.int().meta({ description: 'In UTF-16 units.' }), text: z.string() }),
    z.object({ type: z.literal('end'), state: TemplateState }),
  ])
  .meta({ id: 'LogLine' })
export type LogLine = z.infer<typeof LogLine>

export const UploadedContext = z.object({ id: z.string(), expiresAt: Time }).meta({ id: 'UploadedContext' })
export type UploadedContext = z.infer<typeof UploadedContext>
