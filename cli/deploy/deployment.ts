// The file in which `catnap deploy` keeps one deployment's settings and keys.
import { randomBytes } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { z } from 'zod'
import { randomText } from '../../protocol/ids.ts'
import { parseJson } from '../../protocol/parse.ts'
import { defaultHome } from '../paths.ts'
import { PRIVATE, toJsonText, writeWhole } from '../whole-files.ts'

const Deployment = z.object({
  format: z.literal(1),
  /** Also a variable of the Worker, by which a later run knows that the Worker of this name is this one. */
  id: z.string(),
  name: z.string(),
  accountId: z.string(),
  domain: z.string(),
  previewDomain: z.string(),
  vars: z.record(z.string(), z.string()),
  /** Null for a deployment that was adopted, since Cloudflare never gives a secret back. */
  masterKey: z.string().nullable(),
  operatorKey: z.string(),
  /** The first project's. */
  apiKey: z.string().nullable(),
})
export type Deployment = z.infer<typeof Deployment>

export interface SettingFlags {
  name: string
  account?: string
  domain?: string
  previewDomain?: string
  changeDomains?: boolean
  var?: Record<string, string>
}

export function defaultFile(name: string): string {
  return path.join(defaultHome(), 'deployments', `${name}.json`)
}

export function readDeployment(file: string, name: string): Deployment | null {
  if (!fs.existsSync(file)) return null
  let deployment: Deployment
  try {
    deployment = Deployment.parse(parseJson(fs.readFileSync(file)))
  } catch (cause) {
    throw new Error(`${file} is damaged or from a newer catnap. It holds a deployment's keys: restore it.`, { cause })
  }
  if (deployment.name !== name)
    throw new Error(`${file} is of the deployment "${deployment.name}", not "${name}". Check --name and --file.`)
  return deployment
}

export function saveDeployment(file: string, deployment: Deployment): void {
  writeWhole(file, toJsonText(deployment), PRIVATE)
}

function requireSame(known: Deployment, { account, domain, previewDomain, changeDomains }: SettingFlags): void {
  const another = 'For another deployment, give another --name.'
  if (account && account !== known.accountId)
    throw new Error(`"${known.name}" is in the account ${known.accountId}, not ${account}. ${another}`)
  const moves =
    (domain ?? known.domain) !== known.domain || (previewDomain ?? known.previewDomain) !== known.previewDomain
  if (moves && !changeDomains) {
    const present = `"${known.name}" is at ${known.domain}, with previews at ${known.previewDomain}.`
    throw new Error(`${present} ${another} To move this one, give --change-domains.`)
  }
}

function isWithin(name: string, domain: string): boolean {
  return `.${name}`.endsWith(`.${domain}`)
}

/** What is remembered, changed by the flags; or a new deployment with new keys. An empty variable is forgotten. */
export function settle(known: Deployment | null, flags: SettingFlags): Deployment {
  if (known) requireSame(known, flags)
  const { name, account = known?.accountId, domain = known?.domain, previewDomain = known?.previewDomain } = flags
  if (!domain || !previewDomain)
    throw new Error(`The first deployment of "${name}" needs --domain and --preview-domain.`)
  if (isWithin(domain, previewDomain) || isWithin(previewDomain, domain))
    throw new Error("Previews serve sandboxes' own pages, so --preview-domain must be a domain apart from the API's.")
  return {
    format: 1,
    id: randomText(20),
    masterKey: randomBytes(32).toString('base64url'),
    operatorKey: `catnap_operator_${randomText(40)}`,
    apiKey: null,
    ...known,
    name,
    accountId: account ?? '',
    domain,
    previewDomain,
    vars: Object.fromEntries(Object.entries({ ...known?.vars, ...flags.var }).filter(([, value]) => value !== '')),
  }
}
