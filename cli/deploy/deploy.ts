// The steps of a deployment. Each looks at what is there first, so a run takes up where the last one failed.
import { setTimeout as sleep } from 'node:timers/promises'
import { messageOf } from '../../protocol/errors.ts'
import { Catnap } from '../../sdk/index.ts'
import type { Account } from './cloudflare.ts'
import { type Deployment, saveDeployment } from './deployment.ts'
import type { Survey } from './survey.ts'
import { configFor, type Template } from './worker-config.ts'
import { Wrangler } from './wrangler.ts'

const POLL_MS = 2000

export interface Job {
  file: string
  deployment: Deployment
  template: Template
  account: Account
  found: Survey
  patienceSeconds: number
}

export interface Step {
  description: string
  perform: (job: Job, wrangler: Wrangler) => Promise<void>
}

/** With its own URL and key, so that neither CATNAP_URL nor a local platform's client.json can be taken for it. */
function clientOf({ domain, operatorKey }: Deployment): Catnap {
  return new Catnap({ url: `https://${domain}`, operatorKey, apiKey: operatorKey, maxRetries: 0 })
}

async function fullConfig({ template, deployment, account, found }: Job): Promise<object> {
  found.databaseId ??= await account.databaseId(deployment.name)
  if (!found.databaseId) throw new Error(`Cloudflare does not list the database "${deployment.name}" yet.`)
  return configFor(template, deployment, found.databaseId)
}

function create(kind: string[]): Step['perform'] {
  return ({ deployment: { name, accountId } }, wrangler) =>
    wrangler.run({ account_id: accountId }, [...kind, 'create', name, '--update-config=false'])
}

async function uploadWorker(job: Job, wrangler: Wrangler): Promise<void> {
  const { masterKey, operatorKey } = job.deployment
  const first = !job.found.hasMasterKey && masterKey !== null && { MASTER_KEY: masterKey }
  await wrangler.deploy(await fullConfig(job), { ...first, OPERATOR_KEY: operatorKey })
}

/** A new domain needs its certificate first, and a new secret takes a moment to spread. */
async function untilHealthy({ deployment, patienceSeconds }: Job): Promise<void> {
  for (const untilMs = performance.now() + patienceSeconds * 1000; ; await sleep(POLL_MS)) {
    try {
      await clientOf(deployment).platform.health({ signal: AbortSignal.timeout(30_000) })
      return
    } catch (cause) {
      if (performance.now() > untilMs)
        throw new Error(`The Worker is deployed, but not healthy after ${patienceSeconds} s: ${messageOf(cause)}`, {
          cause,
        })
    }
  }
}

async function createProject({ file, deployment }: Job): Promise<void> {
  // If a reply is lost, the next run gets the same project.
  const once = { idempotencyKey: `deploy-${deployment.id}` }
  const { apiKey } = await clientOf(deployment).projects.create({ name: 'default' }, once)
  saveDeployment(file, { ...deployment, apiKey })
}

/** Without a survey, all the steps of a first deployment. */
export function plan({ name, domain, previewDomain, apiKey, masterKey }: Deployment, found: Survey | null): Step[] {
  const secrets = found?.hasMasterKey ? 'keeping its MASTER_KEY' : 'with its MASTER_KEY'
  const steps: (Step | false)[] = [
    !found?.databaseId && { description: `create the D1 database ${name}`, perform: create(['d1']) },
    !found?.hasBucket && { description: `create the R2 bucket ${name}`, perform: create(['r2', 'bucket']) },
    {
      description: 'apply the migrations that D1 lacks',
      perform: async (job, wrangler) =>
        wrangler.run(await fullConfig(job), ['d1', 'migrations', 'apply', name, '--remote']),
    },
    { description: `deploy the Worker ${name} to ${domain} and *.${previewDomain}, ${secrets}`, perform: uploadWorker },
    !found?.hasPreviewRecord && {
      description: `add the DNS record *.${previewDomain}`,
      perform: (job) => job.account.addProxiedRecord(job.found.previewZone, `*.${previewDomain}`),
    },
    { description: `check https://${domain}`, perform: untilHealthy },
    // An adopted deployment has its projects.
    apiKey === null && masterKey !== null && { description: 'create the first project', perform: createProject },
  ]
  return steps.filter((step) => step !== false)
}

export async function carryOut(job: Job, steps: Step[]): Promise<void> {
  // First, so that no key is ever in use that the file lacks.
  saveDeployment(job.file, job.deployment)
  using wrangler = new Wrangler()
  for (const { description, perform } of steps) {
    console.error(`catnap: ${description}`)
    await perform(job, wrangler).catch((cause: unknown) => {
      throw new Error(`${messageOf(cause)} Run the same command again to go on.`, { cause })
    })
  }
}

export async function rehearse(template: Template, deployment: Deployment, found: Survey | null): Promise<void> {
  using wrangler = new Wrangler()
  await wrangler.run(configFor(template, deployment, found?.databaseId ?? null), ['deploy', '--dry-run'])
}
