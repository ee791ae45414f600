import { spawnSync } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { HostHealth } from '../../protocol/health.ts'
import type { HostConfig } from '../../protocol/host-options.ts'
import { type Target, UNITS } from './layout.ts'

const POLL_MS = 250

export function systemctl(target: Target, ...args: string[]): void {
  const all = target.isThisMachine ? args : [`--root=${target.root}`, ...args]
  const { status, stderr, error } = spawnSync('systemctl', all, { encoding: 'utf8' })
  if (status !== 0) throw new Error(`\`systemctl ${all.join(' ')}\` failed: ${error?.message ?? stderr.trim()}`)
}

/** One that keeps crashing and being restarted is not. */
export function isStopped(unit: string): boolean {
  return /^(inactive|failed)$/m.test(spawnSync('systemctl', ['is-active', unit], { encoding: 'utf8' }).stdout)
}

export function requireSystemd(target: Target): void {
  if (!target.isThisMachine) return
  if (process.getuid?.() !== 0) throw new Error('Run this as root, or write the files under a folder with --root.')
  if (spawnSync('systemctl', ['show', '--property=Version']).status !== 0)
    throw new Error('systemd does not run this machine. docs/hosts.md says how to start hostd without it.')
}

async function askHealth({ monitorListen, monitorPort }: HostConfig): Promise<HostHealth | null> {
  const address = monitorListen.includes(':') ? `[${monitorListen}]` : monitorListen
  try {
    const response = await fetch(`http://${address}:${monitorPort}/health`, { signal: AbortSignal.timeout(5000) })
    return HostHealth.parse(await response.json())
  } catch {
    // It listens only once it has adopted its VMs and joined.
    return null
  }
}

/** The VMs go on through it. Resolves once the new hostd holds a lease. */
export async function restartHostd(target: Target, config: HostConfig, patienceSeconds: number): Promise<void> {
  systemctl(target, 'restart', UNITS.hostd)
  const untilMs = performance.now() + patienceSeconds * 1000
  for (;;) {
    const health = await askHealth(config)
    if (health?.hasLease) return
    if (performance.now() > untilMs) {
      const problem = health ? `got no lease from ${config.workerUrl}` : 'did not start'
      throw new Error(`hostd ${problem} in ${patienceSeconds} s. \`journalctl -u ${UNITS.hostd}\` has the cause.`)
    }
    await sleep(POLL_MS)
  }
}
