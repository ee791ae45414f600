import { z } from 'zod'
import { byteLength, EnvName, FutureTime, Name, Time, WebUrl } from './fields.ts'
import { HEADER_NAME, isHopByHop } from './headers.ts'
import { HostPattern } from './host-names.ts'
import { LIMITS } from './limits.ts'

/** A header that a user may set: none that frames a message or says where it goes. */
export const HeaderName = z
  .string()
  .regex(HEADER_NAME, 'must be the name of a header')
  .refine((name) => !isHopByHop(name) && !/^(host|content-length)$/i.test(name), 'is set by the proxy alone')

export const HeaderValue = z
  .string()
  .regex(/^\P{Cc}*$/u, 'must not contain a line break or another control character')
  .refine((text) => byteLength(text) <= LIMITS.headerBytes, `must be at most ${LIMITS.headerBytes} bytes`)

const Hosts = z
  .array(HostPattern.refine((host) => host !== '*', 'must not be "*": a guest could send it to itself'))
  .min(1, 'must name at least one host')
  .max(LIMITS.secretHosts)

const Shared = z.strictObject({
  headers: z.array(HeaderName).max(LIMITS.headers).default(['Authorization', 'X-Api-Key']),
  expiresAt: FutureTime.nullable().default(null),
})

const ValueSecret = Shared.extend({
  kind: z.literal('value').optional(),
  value: HeaderValue.min(1, 'must not be empty').refine(
    (text) => text === text.trim(),
    'must not begin or end with a space',
  ),
  hosts: Hosts,
})

const GithubId = z.union([z.int().positive(), z.string().regex(/^\w[\w.]{0,99}$/)], {
  error: 'must be the id that GitHub shows',
})

const GITHUB_API = 'https://api.github.com'
const GITHUB_HOSTS = ['github.com', 'api.github.com', 'uploads.github.com']

const GithubApp = z.strictObject({
  appId: GithubId,
  installationId: GithubId,
  privateKey: z.string().max(LIMITS.headerBytes),
  repositories: z
    .array(z.string().regex(/^[\w.-]{1,100}$/, "must be a repository's name, without its owner"))
    .min(1)
    .max(500)
    .optional(),
  permissions: z
    .record(z.string().max(100), z.enum(['read', 'write', 'admin']))
    .refine((permissions) => Object.keys(permissions).length <= 200, 'may have 200 permissions')
    .optional(),
  apiUrl: WebUrl.default(GITHUB_API),
})
export type GithubApp = z.infer<typeof GithubApp>

const GithubAppSecret = Shared.extend({
  kind: z.literal('github-app'),
  ...GithubApp.shape,
  hosts: Hosts.default(GITHUB_HOSTS),
}).refine(({ apiUrl, hosts }) => apiUrl.startsWith(GITHUB_API) || hosts.join() !== GITHUB_HOSTS.join(), {
  path: ['hosts'],
  error: "is required with apiUrl, since another server's tokens are not for github.com",
})

export const PutSecret = z
  .discriminatedUnion('kind', [ValueSecret, GithubAppSecret], {
    error: 'must be an object whose kind is "value" or "github-app"',
  })
  .meta({ id: 'PutSecret' })
export type PutSecret = z.infer<typeof PutSecret>
export type PutSecretInput = z.input<typeof PutSecret>

export const Secret = z
  .object({
    name: z.string(),
    kind: z.enum(['value', 'github-app']),
    hosts: z.array(z.string()),
    headers: z.array(z.string()),
    placeholder: z.string(),
    expiresAt: Time.nullable(),
    createdAt: Time,
    updatedAt: Time,
  })
  .meta({ id: 'Secret' })
export type Secret = z.infer<typeof Secret>

/** From a variable's name to a secret's. */
export const SecretVariables = z
  .record(EnvName, Name)
  .refine(
    (secrets) => Object.keys(secrets).length <= LIMITS.secretsPerSandbox,
    `must have at most ${LIMITS.secretsPerSandbox} variables`,
  )

/** It need not be hard to guess, since it is swapped only for a sandbox that was given the secret. */
export function placeholderOf(name: string): string {
  return `catnap_secret_${name}_placeholder`
}

/** In a rule's header. */
export const SECRET_REFERENCE = /\{\{ *secret\.([a-z0-9][a-z0-9-]{0,62}) *\}\}/g

export function secretsIn(template: string): string[] {
  return Array.from(template.matchAll(SECRET_REFERENCE), ([, name = '']) => name)
}
