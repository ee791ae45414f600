import path from 'node:path'
import { type Command, InvalidArgumentError, Option } from 'commander'
import { command, type JsonOption, print } from '../output.ts'
import { parseDomain, wholeNumber } from '../values.ts'
import { Account } from './cloudflare.ts'
import { carryOut, plan, rehearse } from './deploy.ts'
import { defaultFile, type Deployment, readDeployment, type SettingFlags, settle } from './deployment.ts'
import { claim, survey } from './survey.ts'
import { readTemplate, requireKnownVariables } from './worker-config.ts'

interface DeployOptions extends JsonOption, SettingFlags {
  file?: string
  adopt?: boolean
  dryRun?: boolean
  printEnv?: boolean
  patience: number
}

/** What a Worker, a database and a bucket can all be called. */
export function parseName(text: string): string {
  if (/^[a-z][a-z0-9-]{1,52}[a-z0-9]$/.test(text)) return text
  throw new InvalidArgumentError('Give 3 to 54 lower-case letters, digits and hyphens, starting with a letter.')
}

function parseAccount(text: string): string {
  if (/^[0-9a-f]{32}$/.test(text.trim())) return text.trim()
  throw new InvalidArgumentError("Give the account's id: 32 hexadecimal digits.")
}

export function addVar(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ''] = /^([A-Z][A-Z0-9_]{0,99})=(.{0,1000})$/s.exec(text) ?? []
  if (!name) throw new InvalidArgumentError('Give NAME=value, with a value of at most 1,000 characters.')
  return { ...earlier, [name]: value }
}

/** Each is set, so that none of another deployment's is left in the shell. */
function printEnvironment(options: JsonOption, { domain, operatorKey, apiKey }: Deployment): void {
  const variables = { CATNAP_URL: `https://${domain}`, CATNAP_API_KEY: apiKey ?? '', CATNAP_OPERATOR_KEY: operatorKey }
  const lines = Object.entries(variables).map(([name, value]) => `export ${name}='${value.replaceAll("'", `'\\''`)}'`)
  print(options, variables, lines.join('\n'))
}

function accountOf({ accountId }: Deployment, { dryRun }: DeployOptions): Account | null {
  const token = process.env.CLOUDFLARE_API_TOKEN?.trim()
  // fetch would quote a header that it refuses.
  if (token && !/^[!-~]+$/.test(token)) throw new Error('CLOUDFLARE_API_TOKEN has a space or another stray character.')
  if (token && accountId) return new Account(accountId, token)
  if (dryRun) return null
  const needed = token ? 'Give --account, or set CLOUDFLARE_ACCOUNT_ID' : 'Set CLOUDFLARE_API_TOKEN'
  throw new Error(`Deploying needs a Cloudflare account. ${needed}; docs/deployment.md says how.`)
}

async function deploy(options: DeployOptions): Promise<void> {
  const { name, adopt } = options
  const file = path.resolve(options.file ?? defaultFile(name))
  const known = readDeployment(file, name)
  if (options.printEnv) {
    if (!known) throw new Error(`There is no deployment "${name}": ${file} does not exist.`)
    return printEnvironment(options, known)
  }
  const wanted = settle(known, options)
  const account = accountOf(wanted, options)
  const found = account && (await survey(account, wanted))
  const deployment = found ? claim(wanted, found, { file, isKnown: known !== null, adopt }) : wanted
  const template = await readTemplate()
  requireKnownVariables(template, deployment)
  if (found && found.previewZone.name !== deployment.previewDomain)
    console.error(
      `catnap: warning: the zone's free certificate does not cover *.${deployment.previewDomain}; order one`,
    )

  const steps = plan(deployment, found)
  const summary = {
    name,
    url: `https://${deployment.domain}`,
    file,
    steps: steps.map(({ description }) => description),
  }
  if (options.dryRun || !account || !found) {
    await rehearse(template, deployment, found)
    const heading = found ? 'Nothing was changed. It would:' : 'Cloudflare was not asked. In an empty account it would:'
    return print(options, { ...summary, dryRun: true }, [heading, ...summary.steps].join('\n  '))
  }
  await carryOut({ file, deployment, template, account, found, patienceSeconds: options.patience }, steps)
  const text = [
    `${name} is at ${summary.url}`,
    `  keys  ${file} (back this up: Cloudflare does not give them back)`,
    '  next  the same command with --print-env gives the variables for clients; then `catnap host add`',
  ]
  print(options, { ...summary, dryRun: false }, text.join('\n'))
}

export function addDeployCommand(program: Command): void {
  command(program, 'deploy', 'deploy the Worker to your Cloudflare account, or upgrade it')
    .option('--name <name>', 'of the deployment, and so of its Worker, database and bucket', parseName, 'catnap')
    .option('--domain <domain>', "the API's, such as catnap.example.com", parseDomain)
    .option('--preview-domain <domain>', 'previews are PORT-ID.DOMAIN, in a zone of their own', parseDomain)
    .addOption(
      new Option('--account <id>', 'the Cloudflare account').env('CLOUDFLARE_ACCOUNT_ID').argParser(parseAccount),
    )
    .option('--var <name=value>', 'set a variable of wrangler.toml, or reset it with no value; repeatable', addVar)
    .option('--file <path>', 'where its settings and keys are kept (default: deployments/NAME.json in the home)')
    .option('--change-domains', 'move an existing deployment to other domains')
    .option('--adopt', 'take over a deployment whose file is lost')
    .option('--patience <seconds>', 'how long the API may take to answer', wholeNumber(0, 3600), 300)
    .option('--dry-run', 'build and check everything, and change nothing')
    .option('--print-env', "only print the shell's variables for its clients, keys included")
    .action(deploy)
}
