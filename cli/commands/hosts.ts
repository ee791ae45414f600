import { setTimeout as sleep } from 'node:timers/promises'
import type { Command } from 'commander'
import { Catnap, type HostStatus } from '../../sdk/index.ts'
import { addInstallCommands } from '../host-install/commands.ts'
import { command, type JsonOption, print, printable, printList } from '../output.ts'
import { parseNumber } from '../values.ts'

const POLL_MS = 1000

function warn({ warnings }: HostStatus): void {
  for (const warning of warnings) console.error(`catnap: warning: ${printable(warning)}`)
}

async function drain(
  reference: string,
  { wait, patience, ...options }: JsonOption & { wait: boolean; patience: number },
): Promise<void> {
  const { hosts } = new Catnap()
  let host = await hosts.drain(reference)
  warn(host)
  for (let [fewest, sinceMs] = [Infinity, 0]; host.sandboxes > 0; host = await hosts.get(reference)) {
    if (!wait) break
    if (host.sandboxes < fewest) {
      ;[fewest, sinceMs] = [host.sandboxes, Date.now()]
      console.error(`catnap: sandboxes left on ${host.name}: ${fewest}`)
    }
    if (Date.now() - sinceMs > patience * 1000) {
      const causes = 'An ephemeral one cannot move, and one that is awake waits for room on another host.'
      throw new Error(`No sandbox has left for ${patience} s. ${causes} The drain goes on.`)
    }
    await sleep(POLL_MS)
  }
  print(options, host, host.sandboxes === 0 ? `${host.name} is drained.` : `${host.name} is draining.`)
}

export function addHostCommands(program: Command): void {
  const host = program.command('host').description('manage hosts, as the operator')
  addInstallCommands(host)

  command(host, 'add <name>', 'add a host, and get the token that its hostd joins with')
    .option('--region <name>', 'its region')
    .action(async (name: string, { json, region }: JsonOption & { region?: string }) =>
      print({ json }, await new Catnap().hosts.add({ name, region })),
    )

  command(host, 'token <host>', 'get a new join token for a host').action(
    async (reference: string, options: JsonOption) => print(options, await new Catnap().hosts.renewToken(reference)),
  )

  command(host, 'list', 'list hosts')
    .alias('ls')
    .action(async (options: JsonOption) => {
      const hosts = await Array.fromAsync(new Catnap().hosts.list())
      printList(
        options,
        hosts,
        ['NAME', 'REGION', 'STATE', 'ACCELERATOR', 'SANDBOXES', 'MEMORY'],
        ({ capacity, ...each }) => [
          each.name,
          each.region,
          each.state,
          each.accelerator,
          capacity?.sandboxes,
          capacity && `${capacity.reservedMemoryMiB} of ${capacity.memoryMiB} MiB`,
        ],
      )
    })

  command(host, 'get <host>', 'show a host, and what depends on it').action(
    async (reference: string, options: JsonOption) => print(options, await new Catnap().hosts.get(reference)),
  )

  command(host, 'drain <host>', 'move its sandboxes away, and give it no new ones')
    .option('--no-wait', 'return at once')
    .option('--patience <seconds>', 'stop waiting if none leaves for this long', parseNumber, 300)
    .action(drain)

  command(host, 'undrain <host>', 'let it take sandboxes again').action(
    async (reference: string, options: JsonOption) => {
      const status = await new Catnap().hosts.undrain(reference)
      print(options, status, `${status.name} is ${status.state}.`)
    },
  )

  command(host, 'remove <host>', 'remove a host that has been drained')
    .alias('rm')
    .option('--force', 'also if it has sandboxes, which then go on from their last uploads, or strands snapshots')
    .action(async (reference: string, { force, ...options }: JsonOption & { force?: boolean }) => {
      const { hosts } = new Catnap()
      if (force) warn(await hosts.get(reference))
      await hosts.remove(reference, { force })
      print(options, { removed: reference }, 'Removed.')
    })
}
