import path from 'node:path'
import { type Command, Option } from 'commander'
import { LocalPlatform, type PlatformOptions } from '../local/platform.ts'
import { stopSignal } from '../local/signals.ts'
import { command, type JsonOption } from '../output.ts'
import { defaultHome } from '../paths.ts'
import {
  addCidr,
  addFixedAnswer,
  addText,
  type OrNever,
  orNever,
  orNull,
  parseDomain,
  parseMiB,
  parseNumber,
  wholeNumber,
} from '../values.ts'
import { linkFor, warnIfInsecure } from './dashboard.ts'

interface UpOptions extends JsonOption, Omit<PlatformOptions, 'host' | 'onNotice'> {
  accelerator: 'auto' | 'kvm' | 'tcg'
  allowEgress?: string[]
  resolve?: PlatformOptions['host']['resolve']
  dns?: string[]
  egressProxyResolves?: boolean
  hostMemory?: number
  memoryOvercommit?: number
  cpuOvercommit?: number
  diskOvercommit?: number
  frozenBudget?: number
  minFreeDisk?: number
  uploadSeconds?: OrNever<number>
  archiveSeconds?: number
}

export function acceleratorOption(): Option {
  return new Option('--accelerator <kind>', 'how guests run').choices(['auto', 'kvm', 'tcg']).default('auto')
}

function notice(message: string): void {
  console.error(`catnap: ${message}`)
}

async function up(options: UpOptions): Promise<void> {
  const { accelerator, hostMemory, frozenBudget, memoryOvercommit, cpuOvercommit, diskOvercommit } = options
  const { allowEgress, resolve, dns: dnsServers, egressProxyResolves } = options
  const stopped = stopSignal()
  const home = path.resolve(options.home)
  const host = {
    accelerator,
    memoryMiB: hostMemory,
    frozenBudgetMiB: frozenBudget,
    memoryOvercommit,
    cpuOvercommit,
    diskOvercommit,
    allowEgress,
    resolve,
    dnsServers,
    egressProxyResolves,
    minFreeDiskMiB: options.minFreeDisk,
    uploadSeconds: orNull(options.uploadSeconds),
    archiveSeconds: options.archiveSeconds,
  }
  await using platform = new LocalPlatform({ ...options, home, host, onNotice: notice })

  const ready = await Promise.race([platform.start(), stopped])
  if (ready) {
    const { client, hosts } = ready
    if (hosts.some((each) => each.accelerator === 'tcg')) {
      notice('guests are emulated, which is slow and no security boundary: for development only (see `catnap doctor`)')
    }
    warnIfInsecure(client.url)
    const summary = {
      url: client.url,
      dashboardUrl: (await linkFor(client)).url,
      home,
      hosts: hosts.map(({ name, accelerator: used }) => ({ name, accelerator: used })),
    }
    const text = [
      `catnap is ready at ${client.url}`,
      `  hosts  ${summary.hosts.map((each) => `${each.name} (${each.accelerator})`).join(', ')}`,
      `  keys   ${path.join(home, 'client.json')}`,
      `  logs   ${path.join(home, 'logs')}`,
      'This link signs in to the dashboard for ten minutes, and `catnap dashboard` prints a new one:',
      `  ${summary.dashboardUrl}`,
      'Ctrl-C saves every sandbox and stops.',
    ]
    console.log(options.json ? JSON.stringify(summary) : text.join('\n'))
    await stopped
  }
  notice('saving every sandbox')
}

export function addUpCommand(program: Command): void {
  command(program, 'up', 'run the Worker and hostd on this machine, in the foreground')
    .option('--home <dir>', 'where all state is kept', defaultHome())
    .option('--port <n>', "the API's port; 0 takes a free one", wholeNumber(0, 65_535), 8787)
    .option('--listen <address>', "the API's address", '127.0.0.1')
    .option('--hosts <n>', 'how many hostd processes to run', wholeNumber(1, 64), 1)
    .option('--no-restart', 'do not restart a hostd that dies')
    .addOption(acceleratorOption())
    .option('--allow-egress <cidr>', 'open a private range to guests and webhooks; repeatable', addCidr)
    .option('--resolve <name=address>', "a fixed answer for hostd's resolver; repeatable", addFixedAnswer)
    .option('--dns <address>', "a DNS server for hostd's resolver; repeatable (default: the system's)", addText)
    .addOption(
      new Option('--egress-proxy <url>', "an HTTP proxy for all of the guests' connections").env('CATNAP_EGRESS_PROXY'),
    )
    .option('--egress-proxy-resolves', 'give that proxy names, and leave it to refuse private addresses')
    .option('--preview-domain <domain>', 'previews are PORT-ID.DOMAIN (default: localhost)', parseDomain)
    .option(
      '--host-memory <size>',
      "each host's memory for sandboxes (default: its share of 90% of the machine's)",
      parseMiB,
    )
    .option(
      '--memory-overcommit <ratio>',
      'memory of awake sandboxes per unit that the host has (default: 1)',
      parseNumber,
    )
    .option('--cpu-overcommit <ratio>', 'vCPUs of awake sandboxes per core (default: no limit)', parseNumber)
    .option(
      '--disk-overcommit <ratio>',
      "sandboxes' disk sizes per unit that the host has (default: no limit)",
      parseNumber,
    )
    .option('--frozen-budget <size>', "memory for frozen sandboxes (default: half of the host's)", parseMiB)
    .option(
      '--lease-seconds <n>',
      'how long a host runs guests without hearing from the Worker (default: 30)',
      wholeNumber(2, 3600),
    )
    .option(
      '--queue-seconds <n>',
      'how long a wake waits for room when no host has any (default: 20)',
      wholeNumber(0, 3600),
    )
    .option(
      '--upload-seconds <n|never>',
      "the least time between a sandbox's automatic uploads, and its background checkpoints (default: 60)",
      orNever(wholeNumber(1, 86_400)),
    )
    .option(
      '--archive-seconds <n>',
      'a sandbox unused for this long leaves its host (default: 7 days)',
      wholeNumber(1, 10 ** 9),
    )
    .option(
      '--min-free-disk <size>',
      'below this, a host takes no sandboxes and archives sleeping ones (default: 1g)',
      parseMiB,
    )
    .option(
      '--sweep-seconds <n>',
      'how long R2 keeps what nothing needs any more (default: 30)',
      wholeNumber(1, 86_400),
    )
    .action(up)
}
