// What a sandbox's workspace is filled from, which docs/workspaces.md describes.
import { z } from 'zod'
import { integer, Name, Path } from './fields.ts'
import { LIMITS } from './limits.ts'

export const DEFAULT_WORKSPACE = '~/workspace'

function urlOf(protocols: string[], advice: string): z.ZodString {
  return z
    .string()
    .max(LIMITS.urlLength)
    .refine((text) => /^[^\s\p{Cc}]+$/u.test(text) && protocols.includes(URL.parse(text)?.protocol ?? ''), {
      error: advice,
      abort: true,
    })
    .refine((text) => !URL.parse(text)?.password, 'must not have a password, which replies would show; give a secret')
}

/** By git's rules for a ref's name. */
const RefName = z
  .string()
  .max(255)
  .regex(
    /^(?![-./])(?!.*(\.\.|\/[./]|@\{|\.lock(\/|$)|[./]$))[^\s\p{Cc}~^:?*[\\]+$/u,
    "must be a branch, tag, ref or commit's hash",
  )

export const GitSource = z.strictObject({
  url: urlOf(
    ['https:', 'http:', 'git:'],
    'must be a URL such as https://github.com/acme/app.git; SSH is not supported',
  ),
  ref: RefName.optional(),
  depth: integer(LIMITS.gitDepth).optional(),
  secret: Name.optional().meta({ description: 'Holds the password or token.' }),
  username: z
    .string()
    .regex(/^[!-9;-~]{1,255}$/, 'must be a user name, without a colon')
    .optional()
    .meta({ default: 'x-access-token' }),
})
export type GitSource = z.infer<typeof GitSource>

export const TarballSource = z.strictObject({
  url: urlOf(['https:', 'http:'], 'must be an http or https URL'),
  secret: Name.optional().meta({ description: 'Holds a bearer token.' }),
  stripComponents: integer({ min: 0, max: 100 }).optional(),
})
export type TarballSource = z.infer<typeof TarballSource>

const AutoCommit = z.strictObject({
  ref: RefName.regex(/^refs\/[^/]+\/./, 'must be a whole ref, such as refs/catnap/work')
    .optional()
    .meta({ description: "By default refs/catnap/ and the sandbox's id." }),
  push: z.boolean().optional(),
})

export const Source = z
  .strictObject({
    git: GitSource.extend({
      autoCommit: z
        .union([z.boolean(), AutoCommit], { error: 'must be true, or {ref, push} with a whole ref' })
        .optional(),
    }).optional(),
    tarball: TarballSource.optional(),
    path: Path.regex(/^~?\/[^/]/, 'must be a folder such as /app or ~/app')
      .optional()
      .meta({ default: DEFAULT_WORKSPACE }),
  })
  .refine(({ git, tarball }) => !git !== !tarball, 'needs one of git and tarball')
  .meta({ id: 'Source' })
export type Source = z.infer<typeof Source>

export function secretsOfSource(source: Pick<Source, 'git' | 'tarball'> | null | undefined): string[] {
  return [source?.git?.secret ?? source?.tarball?.secret ?? []].flat()
}

function withoutTokens<Part extends { url: string }>(part: Part | undefined): Part | undefined {
  return part && { ...part, url: Object.assign(new URL(part.url), { username: '', search: '' }).href }
}

/** A URL's user name or query may be a token. */
export function shownSource(source: Source): Source {
  return { ...source, git: withoutTokens(source.git), tarball: withoutTokens(source.tarball) }
}

/** For a create from a checkpoint, which gets none of the secrets of the sandbox that it was taken of, and does not push for it. */
export function inheritedSource(source: Source): Source {
  const { git, tarball } = shownSource(source)
  return { path: source.path, git: git && { url: git.url, ref: git.ref }, tarball: tarball && { url: tarball.url } }
}
