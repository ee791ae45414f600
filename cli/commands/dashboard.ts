import type { Command } from 'commander'
import { allowsSignIn, NEEDS_HTTPS } from '../../protocol/dashboard.ts'
import { Catnap, type Credentials, type DashboardLink, findCredentials } from '../../sdk/index.ts'
import { command, type JsonOption, print } from '../output.ts'

/** It signs in with both keys, or with the one that there is. */
export async function linkFor({ url, apiKey, operatorKey }: Credentials): Promise<DashboardLink> {
  const link = await new Catnap({ url, apiKey: apiKey ?? operatorKey }).dashboardLink({ operatorKey })
  // Behind a proxy, the Worker does not know by which address it was reached.
  const { pathname, hash } = new URL(link.url)
  return { ...link, url: url + pathname + hash }
}

export function warnIfInsecure(url: string): void {
  if (!allowsSignIn(new URL(url))) console.error(`catnap: ${NEEDS_HTTPS}`)
}

export function addDashboardCommand(program: Command): void {
  command(program, 'dashboard', 'print a link that signs in to the dashboard, for ten minutes')
    .option('--no-operator', "leave the operator's key out, and so the hosts")
    .action(async ({ operator, ...options }: JsonOption & { operator: boolean }) => {
      const credentials = findCredentials()
      const link = await linkFor(operator ? credentials : { ...credentials, operatorKey: undefined })
      warnIfInsecure(link.url)
      print(options, link, link.url)
    })
}
