import fs from 'node:fs'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { hasErrno, readIfPresent } from '../durable-files.ts'

export interface CgroupLimits {
  vcpus: number
  memoryBytes: number
  ioBytesPerSecond: number
  ioOperationsPerSecond: number
}

const CONTROLLERS = ['cpu', 'cpuacct', 'memory', 'pids', 'io'] as const
type Controller = (typeof CONTROLLERS)[number]
type Settings = Record<Controller, Record<string, string | number>>

const ROOT = '/sys/fs/cgroup'
const PERIOD_US = 100_000

function settingsFor(version: 1 | 2, limits: CgroupLimits, disk: string | null): Settings {
  // Half a core beyond the vCPUs is for the VMM's own I/O threads.
  const quotaUs = (limits.vcpus + 0.5) * PERIOD_US
  const [bytes, operations] = [limits.ioBytesPerSecond, limits.ioOperationsPerSecond]
  const pids = { 'pids.max': 1024 }
  if (version === 2) {
    return {
      cpu: { 'cpu.max': `${quotaUs} ${PERIOD_US}`, 'cpu.weight': 100 * limits.vcpus },
      cpuacct: {},
      memory: { 'memory.max': limits.memoryBytes },
      pids,
      io: disk ? { 'io.max': `${disk} rbps=${bytes} wbps=${bytes} riops=${operations} wiops=${operations}` } : {},
    }
  }
  const throttles = { read_bps: bytes, write_bps: bytes, read_iops: operations, write_iops: operations }
  return {
    cpu: { 'cpu.cfs_quota_us': quotaUs, 'cpu.shares': 1024 * limits.vcpus },
    cpuacct: {},
    memory: { 'memory.limit_in_bytes': limits.memoryBytes },
    pids,
    io: Object.fromEntries(
      Object.entries(disk ? throttles : {}).map(([kind, rate]) => [`blkio.throttle.${kind}_device`, `${disk} ${rate}`]),
    ),
  }
}

/** `major:minor` of the whole disk under a folder, since I/O limits cannot name a partition. */
function diskOf(folder: string): string | null {
  const { dev } = fs.statSync(folder, { bigint: true })
  const device = `/sys/dev/block/${(dev >> 8n) & 0xfffn}:${(dev & 0xffn) | ((dev >> 12n) & 0xfff00n)}`
  if (!fs.existsSync(device)) return null
  const whole = fs.existsSync(`${device}/partition`) ? path.dirname(fs.realpathSync(device)) : device
  return readIfPresent(`${whole}/dev`)?.trim() ?? null
}

function attempt(action: () => void): boolean {
  try {
    action()
    return true
  } catch {
    // What cannot be had is reported through `missing`.
    return false
  }
}

/** systemd keeps a unit's cgroup only while it has a process, and that process must make way for the controllers. */
function moveToLeaf(cgroup: string): void {
  fs.mkdirSync(`${cgroup}/keeper`, { recursive: true })
  for (const pid of fs.readFileSync(`${cgroup}/cgroup.procs`, 'utf8').split('\n').filter(Boolean))
    fs.writeFileSync(`${cgroup}/keeper/cgroup.procs`, pid)
}

async function removeWhenEmpty(folder: string): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      return await fs.promises.rmdir(folder)
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return
      // A process leaves its cgroup a moment after it is seen to end.
      if (!hasErrno(error, 'EBUSY') || tries === 200) throw error
      await sleep(5)
    }
  }
}

/** One cgroup per VMM, below one for the host, in whichever version the system has. */
export class Cgroups {
  readonly version: 1 | 2 = fs.existsSync(`${ROOT}/cgroup.controllers`) ? 2 : 1
  readonly #parents = new Map<Controller, string>()
  readonly #disk: string | null
  readonly #top: string = ROOT

  constructor(name: string, stateFolder: string, delegated?: string) {
    this.#disk = diskOf(stateFolder)
    if (this.version === 2 && delegated && fs.existsSync(delegated)) {
      this.#top = delegated
      attempt(() => moveToLeaf(delegated))
    }
    for (const controller of CONTROLLERS) {
      attempt(() => this.#parents.set(controller, this.#makeParent(controller, name)))
    }
  }

  /** The controllers that are not in force. */
  get missing(): string[] {
    return CONTROLLERS.filter((name) => !this.#parents.has(name) || (name === 'io' && !this.#disk))
  }

  #makeParent(controller: Controller, name: string): string {
    if (this.version === 1) {
      // Below hostd's own cgroup, so that limits put on hostd hold for its VMs too.
      const mounted = controller === 'io' ? 'blkio' : controller
      const own = new RegExp(`^\\d+:(?:\\w+,)*${mounted}(?:,\\w+)*:(.*)$`, 'm').exec(
        fs.readFileSync('/proc/self/cgroup', 'utf8'),
      )
      const mount = fs.realpathSync(path.join(ROOT, mounted))
      const below = path.join(mount, own?.[1] ?? '/')
      const parent = path.join(fs.existsSync(below) ? below : mount, name)
      fs.mkdirSync(parent, { recursive: true })
      return parent
    }
    // Not below hostd's own, since a version 2 cgroup that holds a process cannot hand controllers down.
    const parent = path.join(this.#top, name)
    fs.mkdirSync(parent, { recursive: true })
    if (controller === 'cpuacct') return parent
    for (const folder of [this.#top, parent]) fs.writeFileSync(`${folder}/cgroup.subtree_control`, `+${controller}`)
    return parent
  }

  #folders(child = ''): string[] {
    return [...new Set(this.#parents.values())].map((parent) => path.join(parent, child))
  }

  async confine(child: string, pid: number, limits: CgroupLimits): Promise<void> {
    const settings = settingsFor(this.version, limits, this.#disk)
    for (const [controller, parent] of this.#parents) {
      fs.mkdirSync(path.join(parent, child), { recursive: true })
      for (const [name, value] of Object.entries(settings[controller])) {
        const file = path.join(parent, child, name)
        // A kernel may have a controller without one of its features.
        if (fs.existsSync(file)) fs.writeFileSync(file, String(value))
      }
    }
    // Moving a process waits for the kernel for milliseconds, so it is kept off the event loop.
    for (const folder of this.#folders(child)) await fs.promises.writeFile(`${folder}/cgroup.procs`, String(pid))
  }

  cpuMs(child: string): number | null {
    const parent = this.#parents.get('cpuacct')
    const text = parent && readIfPresent(path.join(parent, child, this.version === 1 ? 'cpuacct.usage' : 'cpu.stat'))
    if (!text) return null
    return this.version === 1 ? Number(text) / 1e6 : Number(/^usage_usec (\d+)/m.exec(text)?.[1]) / 1e3
  }

  async remove(child: string): Promise<void> {
    await Promise.all(this.#folders(child).map(removeWhenEmpty))
  }

  /** Removes the host's own cgroups, unless a VMM is still in them. */
  close(): void {
    for (const folder of this.#folders()) attempt(() => fs.rmdirSync(folder))
  }
}
