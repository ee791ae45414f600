// What a sandbox's settings name of its project's secrets and recordings.
import { ApiError } from '../../protocol/errors.ts'
import { matchesHost, patternsOverlap } from '../../protocol/host-names.ts'
import { hostsOf, type Network, secretsOf } from '../../protocol/network.ts'
import { secretsOfSource, type Source } from '../../protocol/source.ts'
import type { HostRoute } from '../hosts/host-client.ts'
import type { Library } from '../recordings/library.ts'
import type { SandboxRecord } from '../sandboxes/record.ts'
import type { Vault } from '../secrets/vault.ts'

const MAX_RECORDINGS = 20

export interface References {
  network?: Network
  secrets?: Record<string, string>
  source?: Pick<Source, 'git' | 'tarball'> | null
}

/** Those whose placeholders a guest has. */
export function secretsGiven({ secrets = {}, source }: References): string[] {
  return [...Object.values(secrets), ...secretsOfSource(source)]
}

export function secretsNamed(references: References): string[] {
  return [...new Set([...secretsGiven(references), ...(references.network?.rules.flatMap(secretsOf) ?? [])])]
}

export function recordingsNamed({ network }: References): string[] {
  return [...new Set(network?.rules.flatMap(({ recording }) => recording ?? []))]
}

export interface BorrowingRights {
  projectId: string
  route: HostRoute
  secrets: string[]
  recordings: string[]
}

/** Its host gets only what the settings name. */
export function borrowingRights({ projectId, stage, settings }: SandboxRecord, route: HostRoute): BorrowingRights {
  if (stage === 'deleting') throw new ApiError('stale_epoch', 'The sandbox is being deleted.')
  return { projectId, route, secrets: secretsNamed(settings), recordings: recordingsNamed(settings) }
}

function invalid(message: string): ApiError {
  return new ApiError('invalid_request', message)
}

export function requireApart(env: Record<string, string>, secrets: Record<string, string>): void {
  const twice = Object.keys(secrets).find((name) => Object.hasOwn(env, name))
  if (twice !== undefined) throw invalid(`The variable ${twice} is in both env and secrets. Keep it in one.`)
}

/** A mistyped name is refused now, and not found out by a request that fails later. */
export async function checkReferences(references: References, vault: Vault, library: Library): Promise<void> {
  const missing = secretsNamed(references).find((name) => !vault.find(name))
  if (missing)
    throw invalid(`This project has no secret "${missing}". Store it first, with PUT /v1/secrets/${missing}.`)
  const { url, secret } = references.source?.git ?? references.source?.tarball ?? {}
  const hosts = secret ? (vault.find(secret)?.hosts ?? []) : null
  if (url && hosts?.every((pattern) => !matchesHost(pattern, new URL(url).hostname)))
    throw invalid(
      `The secret "${secret}" can be sent only to ${hosts.join(', ')}, and not to ${new URL(url).hostname}.`,
    )
  for (const [index, rule] of references.network?.rules.entries() ?? []) {
    for (const name of secretsOf(rule)) {
      const bound = vault.find(name)?.hosts ?? []
      if (!bound.some((host) => hostsOf(rule).some((pattern) => patternsOverlap(host, pattern))))
        throw invalid(`rules.${index}: the secret "${name}" can be sent only to ${bound.join(', ')}.`)
    }
  }
  const recordings = recordingsNamed(references)
  if (recordings.length > MAX_RECORDINGS) throw invalid(`A policy may replay at most ${MAX_RECORDINGS} recordings.`)
  for (const name of recordings)
    if (!(await library.has(name)))
      throw invalid(`This project has no recording "${name}". Store it first, with PUT /v1/recordings/${name}.`)
}
