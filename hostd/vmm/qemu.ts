import fs from 'node:fs'
import path from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { z } from 'zod'
import type { Hardware, Repertoire } from '../../protocol/snapshots.ts'
import type { CgroupLimits } from './cgroups.ts'
import type { Isolation } from './isolation.ts'
import { Jail, type Launch } from './jail.ts'
import { isRunning, type ProcessId } from './proc.ts'
import { findMapping } from './process-memory.ts'
import { diskChain, machineArguments, MONITOR_ARGUMENTS, SOCKETS } from './qemu-arguments.ts'
import type { QemuBuilds } from './qemu-builds.ts'
import { QemuVmm } from './qemu-vmm.ts'
import { Qmp } from './qmp.ts'
import type { Hypervisor, Vmm, VmmHandle, VmmSpec } from './vmm.ts'
import type { WriteTracker } from './write-tracker.ts'

const START_TIMEOUT_MS = 60_000
/** QEMU's own memory and its translation cache. Page tables add a share of the guest's size. */
const VMM_OVERHEAD_BYTES = 320 << 20

const Status = z.object({ status: z.string() })
const Jobs = z.array(z.object({ status: z.string(), error: z.string().optional() }))

export interface QemuSettings {
  jailsFolder: string
  builds: QemuBuilds
  isolation: Isolation
  hardware: Hardware
  tscKhz: number
  tracker: WriteTracker | null
  io: Pick<CgroupLimits, 'ioBytesPerSecond' | 'ioOperationsPerSecond'>
}

export class Qemu implements Hypervisor {
  readonly hardware: Hardware
  readonly repertoire: Repertoire
  readonly #settings: QemuSettings

  constructor(settings: QemuSettings) {
    this.hardware = settings.hardware
    const { accelerator, devices } = settings.hardware
    this.repertoire = { builds: settings.builds.list(), accelerator, devices }
    this.#settings = settings
    fs.mkdirSync(settings.jailsFolder, { recursive: true })
  }

  async start(spec: VmmSpec): Promise<Vmm> {
    const { jailsFolder, isolation, builds, tscKhz, tracker } = this.#settings
    const memoryBytes = spec.size.memoryMiB * 2 ** 20
    const jail = Jail.create(jailsFolder, isolation)
    await using undo = new AsyncDisposableStack()
    undo.defer(() => jail.destroy())

    // QEMU opens the memory file for writing, though it maps it privately.
    const memoryFile = spec.memoryFile ? jail.show(spec.memoryFile, 'rw') : jail.createFile('zeros', memoryBytes)
    const boot = spec.boot && { kernel: jail.show(spec.boot.kernel), initramfs: jail.show(spec.boot.initramfs) }
    const { qmp, ...processId } = await launch(jail, {
      build: builds.pathOf(spec.hardware.build),
      args: machineArguments({ ...spec, image: jail.show(spec.image), memoryFile, boot }, tscKhz),
      preload: tracker?.preload,
      needsKvm: spec.hardware.accelerator === 'kvm',
      limits: this.#limitsFor(spec.size.vcpus, memoryBytes),
    })
    if (!boot) {
      await qmp.execute('migrate-set-capabilities', { capabilities: [{ capability: 'events', state: true }] })
      await qmp.execute('migrate-incoming', { uri: `unix:rw/${SOCKETS.incoming}` })
    }
    const memoryAddress = findMapping(processId.pid, path.basename(memoryFile), memoryBytes)
    jail.lock([SOCKETS.monitor, SOCKETS.channel, ...(boot ? [] : [SOCKETS.incoming])])
    await jail.hideAllBut([])

    const handle = { jail: jail.name, uid: jail.uid, ...processId, memoryAddress, memoryBytes }
    const channel = await jail.connect(SOCKETS.channel)
    undo.move()
    return new QemuVmm({ handle, jail, qmp, channel, cgroups: isolation.cgroups, tracker }, { adopted: false })
  }

  async adopt(handle: VmmHandle): Promise<Vmm | null> {
    if (!isRunning(handle)) return null
    const jail = this.#jailNamed(handle.jail, handle.uid)
    const qmp = new Qmp(await jail.connect(SOCKETS.monitor))
    await qmp.execute('qmp_capabilities')
    await qmp.execute('stop')
    const { status } = Status.parse(await qmp.execute('query-status'))
    if (['shutdown', 'guest-panicked', 'internal-error'].includes(status)) {
      qmp.close()
      return null
    }
    const channel = await jail.connect(SOCKETS.channel)
    const { isolation, tracker } = this.#settings
    return new QemuVmm({ handle, jail, qmp, channel, cgroups: isolation.cgroups, tracker }, { adopted: true })
  }

  async removeAllBut(handles: VmmHandle[]): Promise<void> {
    const kept = new Set(handles.map(({ jail }) => jail))
    for (const name of fs.readdirSync(this.#settings.jailsFolder)) {
      if (!kept.has(name)) await this.#jailNamed(name, null).destroy()
    }
  }

  /** Layers were written by a VMM, so they are read only by a QEMU in a jail of its own. */
  async mergeDisks(layers: string[], firstMerged: number, output: string, signal: AbortSignal): Promise<void> {
    const { jailsFolder, isolation, builds } = this.#settings
    const jail = Jail.create(jailsFolder, isolation)
    await using cleanUp = new AsyncDisposableStack()
    cleanUp.defer(() => jail.destroy())
    const { qmp } = await launch(jail, {
      build: builds.pathOf(this.hardware.build),
      args: [...MONITOR_ARGUMENTS, '-M', 'none', '-accel', 'tcg,tb-size=1'],
      needsKvm: false,
      limits: this.#limitsFor(1, 0),
    })
    jail.lock([SOCKETS.monitor])
    const shownLayers = layers.map((file) => jail.show(file))
    await qmp.execute('blockdev-add', diskChain('merged', shownLayers, jail.lend(output)))
    const base = firstMerged > 0 ? { 'base-node': `merged-${firstMerged - 1}`, 'backing-file': 'below' } : {}
    await qmp.execute('block-stream', { 'job-id': 'merge', device: 'merged', 'auto-dismiss': false, ...base })
    for (;;) {
      const [job] = Jobs.parse(await qmp.execute('query-jobs'))
      if (!job || job.error) throw new Error(`merging disk layers failed: ${job?.error}`)
      if (job.status === 'concluded') break
      await sleep(50, null, { signal })
    }
    await qmp.execute('job-dismiss', { id: 'merge' })
    await qmp.execute('blockdev-del', { 'node-name': 'merged' })
  }

  #jailNamed(name: string, uid: number | null): Jail {
    return new Jail(this.#settings.jailsFolder, this.#settings.isolation, name, uid)
  }

  #limitsFor(vcpus: number, guestBytes: number): CgroupLimits {
    return { vcpus, memoryBytes: guestBytes + guestBytes / 32 + VMM_OVERHEAD_BYTES, ...this.#settings.io }
  }
}

/** Resolves once QEMU has finished starting, which is when its monitor first answers. */
async function launch(jail: Jail, options: Launch): Promise<ProcessId & { qmp: Qmp }> {
  const processId = await jail.launch(options)
  for (const started = performance.now(); ; await sleep(2)) {
    try {
      const qmp = new Qmp(await jail.connect(`rw/${SOCKETS.monitor}`))
      await qmp.execute('qmp_capabilities')
      return { ...processId, qmp }
    } catch (error) {
      if (jail.hasExited || performance.now() - started > START_TIMEOUT_MS) {
        throw new Error(`QEMU did not start: ${jail.stderr || String(error)}`, { cause: error })
      }
    }
  }
}
