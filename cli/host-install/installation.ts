// Installing, upgrading and removing hostd's service. Each can be run again after it has failed.
import fs from 'node:fs'
import { messageOf } from '../../protocol/errors.ts'
import type { HostConfig } from '../../protocol/host-options.ts'
import { checkHosting } from '../hosting-check.ts'
import { printable } from '../output.ts'
import { PRIVATE, toJsonText, writeWhole } from '../whole-files.ts'
import { PATHS, type Target, UNITS } from './layout.ts'
import { installRelease, point, programOf, releaseAt, removeOldReleases } from './releases.ts'
import {
  findCloudflared,
  mergeSettings,
  readStored,
  readToken,
  type SettingFlags,
  type Stored,
  toConfig,
} from './settings.ts'
import { isStopped, requireSystemd, restartHostd, systemctl } from './systemd.ts'
import { hostdUnit, tunnelUnit, vmsUnit } from './units.ts'

const PUBLIC = 0o644

export interface StartFlags {
  check: boolean
  patience: number
}

export interface InstallFlags extends SettingFlags, StartFlags {
  tunnel: boolean
  cloudflared?: string
  joinTokenFile?: string
  tunnelTokenFile?: string
}

export interface Installed {
  release: string
  /** Whether hostd runs from it now, and holds a lease. */
  running: boolean
}

async function requireFit({ accelerator, cpuModel }: HostConfig, program?: [string, string]): Promise<void> {
  const checks = await checkHosting({ accelerator, cpuModel }, program)
  for (const { status, detail } of checks)
    if (status === 'warning') console.error(`catnap: warning: ${printable(detail)}`)
  const failed = checks.find(({ status }) => status === 'failed')
  if (!failed) return
  const lacksKvm = accelerator === 'kvm' && failed.detail.includes('KVM')
  const advice = lacksKvm
    ? ' Emulation is no security boundary; to try catnap out with it, install with --allow-emulation.'
    : ''
  throw new Error(`This machine cannot host sandboxes: ${failed.detail}.${advice}`)
}

function requireInstalled(target: Target): HostConfig {
  const stored = readStored(target)
  if (!stored) throw new Error(`No host is installed: there is no ${target.at(PATHS.config)}.`)
  return toConfig(stored)
}

function hasJoined(target: Target, { folder }: HostConfig): boolean {
  const file = target.at(folder, 'identity.json')
  return fs.existsSync(file) && fs.readFileSync(file, 'utf8').includes('"hostId"')
}

function writeHostUnits(target: Target, { folder }: HostConfig): void {
  writeWhole(target.at(PATHS.units, UNITS.hostd), hostdUnit(folder), PUBLIC)
  writeWhole(target.at(PATHS.units, UNITS.vms), vmsUnit(), PUBLIC)
  if (target.isThisMachine) systemctl(target, 'daemon-reload')
}

function removeUnit(target: Target, unit: string): void {
  if (!fs.existsSync(target.at(PATHS.units, unit))) return
  systemctl(target, 'disable', ...(target.isThisMachine ? ['--now'] : []), unit)
  fs.rmSync(target.at(PATHS.units, unit))
}

interface Change {
  release: string
  config: HostConfig
  /** Null if hostd is not to be started. */
  patience: number | null
  /** The settings that the change has replaced, if hostd has run with them. */
  oldSettings?: Stored | null
}

/** If the new hostd does not come up, the old one is put back, so that the VMs are not left without any. */
async function switchTo(target: Target, { release, config, patience, oldSettings }: Change): Promise<Installed> {
  const before = releaseAt(target, 'current')
  point(target, 'current', release)
  try {
    if (patience !== null) await restartHostd(target, config, patience)
  } catch (cause) {
    if (!before || (before === release && !oldSettings)) throw cause
    point(target, 'current', before)
    if (oldSettings) writeWhole(target.at(PATHS.config), toJsonText(oldSettings), PRIVATE)
    systemctl(target, 'restart', UNITS.hostd)
    throw new Error(`${messageOf(cause)} The host has been restarted with its earlier release and settings.`, { cause })
  }
  if (before && before !== release) point(target, 'previous', before)
  removeOldReleases(target)
  return { release, running: patience !== null }
}

/** Checks all that a tunnel needs, and returns the step that installs it. */
function planTunnel(target: Target, flags: InstallFlags): () => void {
  if (!flags.tunnel) {
    return () => {
      removeUnit(target, UNITS.tunnel)
      fs.rmSync(target.at(PATHS.tunnelToken), { force: true })
    }
  }
  const unit = tunnelUnit(findCloudflared(target, flags.cloudflared))
  const token = readToken(flags.tunnelTokenFile, 'TUNNEL_TOKEN')
  if (!token && !fs.existsSync(target.at(PATHS.tunnelToken)))
    throw new Error("Give the Cloudflare Tunnel's token in TUNNEL_TOKEN, or with --tunnel-token-file.")
  return () => {
    if (token) writeWhole(target.at(PATHS.tunnelToken), `TUNNEL_TOKEN=${token}\n`, PRIVATE)
    writeWhole(target.at(PATHS.units, UNITS.tunnel), unit, PUBLIC)
    systemctl(target, 'enable', UNITS.tunnel)
    if (target.isThisMachine) systemctl(target, 'restart', UNITS.tunnel)
  }
}

export async function install(target: Target, flags: InstallFlags): Promise<Installed> {
  requireSystemd(target)
  const earlier = readStored(target)
  const stored = mergeSettings(earlier, flags)
  const config = toConfig(stored)
  const installTunnel = planTunnel(target, flags)
  const joinToken = readToken(flags.joinTokenFile, 'CATNAP_JOIN_TOKEN')
  const isJoined = hasJoined(target, config)
  // An image gets its token when it becomes a machine.
  if (!joinToken && target.isThisMachine && !isJoined && !fs.existsSync(PATHS.joinToken))
    throw new Error('Give the token from `catnap host add` in CATNAP_JOIN_TOKEN, or with --join-token-file.')
  if (flags.check) await requireFit(config)

  const release = installRelease(target)
  writeHostUnits(target, config)
  writeWhole(target.at(PATHS.config), toJsonText(stored), PRIVATE)
  if (joinToken) writeWhole(target.at(PATHS.joinToken), `CATNAP_JOIN_TOKEN=${joinToken}\n`, PRIVATE)
  installTunnel()
  systemctl(target, 'enable', UNITS.hostd)
  const patience = target.isThisMachine ? flags.patience : null
  const installed = await switchTo(target, { release, config, patience, oldSettings: isJoined ? earlier : null })
  if (installed.running) fs.rmSync(PATHS.joinToken, { force: true })
  return installed
}

export async function upgrade(target: Target, flags: StartFlags & { back?: boolean }): Promise<Installed> {
  requireSystemd(target)
  const config = requireInstalled(target)
  const release = flags.back ? releaseAt(target, 'previous') : installRelease(target)
  if (!release) throw new Error('This host has no earlier release.')
  if (flags.check) await requireFit(config, programOf(target, release))
  if (!flags.back) writeHostUnits(target, config)
  // A host that the operator has stopped stays so.
  const restarts = target.isThisMachine && !isStopped(UNITS.hostd)
  return switchTo(target, { release, config, patience: restarts ? flags.patience : null })
}

/** Returns the host's folder, which is left as it is. */
export function uninstall(target: Target, { force }: { force?: boolean }): string {
  requireSystemd(target)
  const { folder } = requireInstalled(target)
  const sandboxes = fs.globSync('sandboxes/sb*', { cwd: target.at(folder) }).length
  if (sandboxes > 0 && !force)
    throw new Error(`Sandboxes on this host: ${sandboxes}. Run \`catnap host drain\` first, or give --force.`)
  for (const unit of [UNITS.hostd, UNITS.tunnel]) removeUnit(target, unit)
  if (target.isThisMachine && !isStopped(UNITS.vms)) systemctl(target, 'kill', '--signal=SIGKILL', UNITS.vms)
  const { current, previous, releases, assets, joinToken, tunnelToken, config } = PATHS
  for (const file of [
    `${PATHS.units}/${UNITS.vms}`,
    current,
    previous,
    releases,
    assets,
    joinToken,
    tunnelToken,
    config,
  ])
    fs.rmSync(target.at(file), { recursive: true, force: true })
  if (target.isThisMachine) systemctl(target, 'daemon-reload')
  return folder
}
