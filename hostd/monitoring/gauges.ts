// What is read from the host at each scrape.
import fs from 'node:fs'
import path from 'node:path'
import { Gauge } from 'prom-client'
import packageJson from '../../package.json' with { type: 'json' }
import type { HostContext } from '../machines/context.ts'
import type { Fleet } from '../machines/fleet.ts'
import { Phase } from '../machines/lifecycle.ts'
import { describeGaps, type Isolation } from '../vmm/isolation.ts'

const MIB = 2 ** 20

export interface Watched {
  host: HostContext
  fleet: Fleet
  isolation: Isolation
}

function gauge(name: string, help: string, read: () => number): Gauge {
  return new Gauge({
    name,
    help,
    collect() {
      this.set(read())
    },
  })
}

function infoGauge({ hypervisor }: HostContext): Gauge {
  const release = path.basename(path.resolve(import.meta.dirname, '../..'))
  const labels = { version: packageJson.version, release, accelerator: hypervisor.hardware.accelerator }
  const info = new Gauge({ name: 'catnap_host_info', help: 'What this hostd is.', labelNames: Object.keys(labels) })
  info.set(labels, 1)
  return info
}

function phaseGauge(fleet: Fleet): Gauge {
  return new Gauge({
    name: 'catnap_host_sandboxes',
    help: 'Sandboxes on this host.',
    labelNames: ['phase'],
    collect() {
      const byPhase = Map.groupBy(fleet.machines, ({ record }) => record.phase)
      for (const phase of Phase.exclude(['deleted']).options) this.set({ phase }, byPhase.get(phase)?.length ?? 0)
    },
  })
}

/** Each joins the process's registry as it is made. */
export function createGauges({ host, fleet, isolation }: Watched): Gauge[] {
  const { fence, reservations, records, sandboxesFolder } = host
  const diskBytes = (blocks: 'blocks' | 'bavail'): number => {
    const stats = fs.statfsSync(sandboxesFolder)
    return stats[blocks] * stats.bsize
  }
  return [
    infoGauge(host),
    phaseGauge(fleet),
    gauge('catnap_host_lease_held', 'Whether guests may run.', () => Number(fence.reason === null)),
    gauge('catnap_host_isolation_gaps', 'Walls around VMMs that are off.', () => describeGaps(isolation).length),
    gauge('catnap_host_memory_bytes', 'Memory for awake sandboxes.', () => reservations.report().memoryMiB * MIB),
    gauge('catnap_host_reserved_memory_bytes', 'How much of it they have.', () => reservations.awakeMemoryMiB * MIB),
    gauge('catnap_host_disk_bytes', "The size of the folder's filesystem.", () => diskBytes('blocks')),
    gauge('catnap_host_free_disk_bytes', 'How much of it is free.', () => diskBytes('bavail')),
    gauge('catnap_host_undelivered_events', 'Events that the Worker has yet to take.', () => records.countEvents()),
  ]
}
