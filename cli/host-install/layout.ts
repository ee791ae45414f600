// Where an installed host has its files.
import path from 'node:path'

export const UNITS = { hostd: 'catnap-hostd.service', vms: 'catnap-vms.service', tunnel: 'catnap-tunnel.service' }

/** The code is beside the state, so that hostd can link to the guest image and need not copy it. */
export const PATHS = {
  units: '/etc/systemd/system',
  config: '/etc/catnap/host.json',
  joinToken: '/etc/catnap/join.env',
  tunnelToken: '/etc/catnap/tunnel.env',
  /** The operator's own, which is never written. */
  variables: '/etc/catnap/hostd.env',
  releases: '/var/lib/catnap/releases',
  current: '/var/lib/catnap/current',
  previous: '/var/lib/catnap/previous',
  assets: '/var/lib/catnap/assets',
  state: '/var/lib/catnap/host',
  cgroup: `/sys/fs/cgroup/system.slice/${UNITS.vms}`,
}

export const PORTS = { hostd: 8788, monitor: 9470, tunnelMetrics: 9471 }

/** This machine's files, or those of another that is being prepared in a folder. */
export class Target {
  readonly root: string

  constructor(root = '/') {
    this.root = path.resolve(root)
  }

  get isThisMachine(): boolean {
    return this.root === '/'
  }

  /** Where to read and write what that machine will know by this path. */
  at(...names: string[]): string {
    return path.join(this.root, ...names)
  }
}
