// What the account has, and whether it is this deployment's to change. Nothing here changes anything.
import type { Account, Bindings, Zone } from './cloudflare.ts'
import type { Deployment } from './deployment.ts'
import { ID_VARIABLE, previewRoute } from './worker-config.ts'

export interface Survey {
  /** The id that the Worker of this name carries, if there is such a Worker. */
  workerId: string | null
  hasMasterKey: boolean
  databaseId: string | null
  hasBucket: boolean
  previewZone: Zone
  hasPreviewRecord: boolean
}

function idOf(name: string, bindings: Bindings | null): string | null {
  if (!bindings) return null
  const id = bindings.find((binding) => binding.name === ID_VARIABLE)?.text
  if (!id) throw new Error(`The account has a Worker "${name}" that catnap did not deploy. Give another --name.`)
  return id
}

/** Without a terminal, wrangler takes a domain from another Worker or from a DNS record, and does not ask. */
async function surveyDomains(
  account: Account,
  deployment: Deployment,
): Promise<Pick<Survey, 'previewZone' | 'hasPreviewRecord'>> {
  const { name, domain, previewDomain } = deployment
  const [zone, previewZone] = await Promise.all([account.zoneOf(domain), account.zoneOf(previewDomain)])
  if (zone.id === previewZone.id)
    throw new Error(
      `Both domains are in ${zone.name}, where a preview could set cookies for the API. Give previews their own.`,
    )
  const [atDomain, atRoute, records, previewRecords] = await Promise.all([
    account.workerAtDomain(domain),
    account.workerAtRoute(previewZone, previewRoute(deployment)),
    account.addressRecords(zone, domain),
    account.addressRecords(previewZone, `*.${previewDomain}`),
  ])
  if (atDomain && atDomain !== name) throw new Error(`${domain} belongs to the Worker "${atDomain}".`)
  if (atRoute && atRoute !== name) throw new Error(`*.${previewDomain} belongs to the Worker "${atRoute}".`)
  if (!atDomain && records.length > 0)
    throw new Error(`${domain} has a DNS record. Delete it, or give another --domain.`)
  if (previewRecords.some(({ proxied }) => !proxied))
    throw new Error(`The DNS record *.${previewDomain} is not proxied, so previews would not reach the Worker.`)
  return { previewZone, hasPreviewRecord: previewRecords.length > 0 }
}

export async function survey(account: Account, deployment: Deployment): Promise<Survey> {
  const { name } = deployment
  const [bindings, databaseId, hasBucket] = await Promise.all([
    account.bindingsOf(name),
    account.databaseId(name),
    account.hasBucket(name),
  ])
  const hasMasterKey = bindings?.some((binding) => binding.name === 'MASTER_KEY') ?? false
  return {
    workerId: idOf(name, bindings),
    hasMasterKey,
    databaseId,
    hasBucket,
    ...(await surveyDomains(account, deployment)),
  }
}

/** Returns the deployment as it is to be kept. `isKnown` says whether `file` exists. */
export function claim(
  deployment: Deployment,
  { workerId, hasMasterKey, databaseId, hasBucket }: Survey,
  { file, isKnown, adopt }: { file: string; isKnown: boolean; adopt?: boolean },
): Deployment {
  const { name } = deployment
  if (isKnown && workerId && workerId !== deployment.id)
    throw new Error(
      `The Worker "${name}" is another deployment than the one in ${file}. Give its own file with --file.`,
    )
  if (!isKnown && workerId && !adopt) {
    const ways = 'Give its file with --file. If that is lost, --adopt keeps its MASTER_KEY and sets a new OPERATOR_KEY.'
    throw new Error(`"${name}" is deployed already, and there is no ${file}. ${ways}`)
  }
  if (!isKnown && !workerId && adopt) throw new Error(`There is no Worker "${name}" to adopt.`)
  if (!isKnown && !workerId && (databaseId || hasBucket))
    throw new Error(
      `The account has a ${databaseId ? 'D1 database' : 'bucket'} "${name}" already. Give another --name.`,
    )
  const claimed = !isKnown && workerId ? { ...deployment, id: workerId, masterKey: null } : deployment
  if (!hasMasterKey && claimed.masterKey === null)
    throw new Error(
      `Neither the Worker nor ${file} has the MASTER_KEY of "${name}", and a new one could not read its data.`,
    )
  return claimed
}
