import type { Command } from 'commander'
import { command, type JsonOption, print, printable } from '../output.ts'
import { wholeNumber } from '../values.ts'
import { install, type Installed, type InstallFlags, type StartFlags, uninstall, upgrade } from './installation.ts'
import { PATHS, PORTS, Target } from './layout.ts'

interface Common extends JsonOption {
  root?: string
}

function onMachine(host: Command, name: string, description: string): Command {
  return command(host, name, description).option('--root <dir>', 'write the files under this folder, and start nothing')
}

function starting(action: Command): Command {
  return action
    .option('--no-check', 'do not boot a guest first to test the machine')
    .option('--patience <seconds>', 'how long hostd may take to get its lease', wholeNumber(1, 3600), 120)
}

function targetOf({ root }: Common): Target {
  // An unset variable in a script must not turn an image's build into an installation on the builder.
  if (root === '') throw new Error('--root needs a folder.')
  // The files are for root to run, and so are nobody else's to change.
  process.umask(0o022)
  return new Target(root)
}

function report(options: JsonOption, installed: Installed): void {
  const { release, running } = installed
  print(
    options,
    installed,
    running ? `hostd ${release} holds its lease.` : `hostd ${release} is installed, and not started.`,
  )
}

export function addInstallCommands(host: Command): void {
  starting(onMachine(host, 'install', 'run hostd and a Cloudflare Tunnel on this machine, under systemd'))
    .option('--name <name>', "the host's name, as given to `catnap host add`")
    .option('--worker-url <url>', "the API's URL")
    .option('--url <url>', "where the Worker reaches this host: the tunnel's public hostname")
    .option('--join-token-file <file>', 'holds the token from `catnap host add` (default: $CATNAP_JOIN_TOKEN)')
    .option('--tunnel-token-file <file>', "holds the tunnel's token (default: $TUNNEL_TOKEN)")
    .option('--cloudflared <path>', 'where cloudflared is (default: in /usr/local/bin, /usr/bin or the PATH)')
    .option('--no-tunnel', 'the Worker reaches this host in some other way')
    .option(
      '--port <n>',
      `the port on 127.0.0.1 that the tunnel leads to (default: ${PORTS.hostd})`,
      wholeNumber(1, 65_535),
    )
    .option('--folder <dir>', `where sandboxes are kept (default: ${PATHS.state})`)
    .option('--options <file>', "more of hostd's options, as JSON")
    .option('--allow-emulation', 'run without KVM, which is slow and no security boundary')
    .action(async (options: Common & InstallFlags) => report(options, await install(targetOf(options), options)))

  starting(onMachine(host, 'upgrade', "switch this machine's hostd to this version, while its VMs go on"))
    .option('--back', 'switch to the release before the last upgrade')
    .action(async (options: Common & StartFlags & { back?: boolean }) =>
      report(options, await upgrade(targetOf(options), options)),
    )

  onMachine(host, 'uninstall', "stop this machine's hostd, and remove all but its folder")
    .option('--force', 'also if it has sandboxes, which are saved first')
    .action((options: Common & { force?: boolean }) => {
      const folder = uninstall(targetOf(options), options)
      print(options, { kept: folder }, `Uninstalled. ${printable(folder)} is yours to erase.`)
    })
}
