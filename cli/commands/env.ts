import type { Command } from 'commander'
import { toE2bKey } from '../../protocol/e2b.ts'
import { command, type JsonOption, print } from '../output.ts'
import { requireCredentials } from '../credentials.ts'

function quoted(value: string): string {
  return /^[\w:/.-]+$/.test(value) ? value : `'${value.replaceAll("'", `'\\''`)}'`
}

export function addEnvCommand(program: Command): void {
  command(program, 'env', 'print the variables that clients need, for `eval "$(catnap env)"`')
    .option('--e2b', "those of E2B's SDKs and CLI")
    .action(({ e2b, ...options }: JsonOption & { e2b?: boolean }) => {
      const { url, apiKey } = requireCredentials()
      const variables = e2b
        ? // With the domain too, nothing that a client builds from it leads to E2B's own service.
          { E2B_API_URL: url, E2B_SANDBOX_URL: url, E2B_DOMAIN: new URL(url).host, E2B_API_KEY: toE2bKey(apiKey) }
        : { CATNAP_URL: url, CATNAP_API_KEY: apiKey }
      const lines = Object.entries(variables).map(([name, value]) => `export ${name}=${quoted(value)}`)
      print(options, variables, lines.join('\n'))
    })
}
