import fs from 'node:fs'
import path from 'node:path'
import { GuestFiles } from '../protocol/guest-files.ts'
import type { HostOptions } from '../protocol/host-options.ts'
import type { Accelerator } from '../protocol/sandboxes.ts'
import { removeScratch } from './durable-files.ts'
import { whyNoKvm } from './kvm-probe.ts'
import { type BootFiles, importBootFiles } from './snapshots/guest-files.ts'
import { type Isolation, probeIsolation } from './vmm/isolation.ts'
import { Qemu } from './vmm/qemu.ts'
import { DEFAULT_CPU_MODELS, DEVICES_VERSION } from './vmm/qemu-arguments.ts'
import { outputOf, QemuBuilds } from './vmm/qemu-builds.ts'
import type { Hypervisor } from './vmm/vmm.ts'
import { WriteTracker } from './vmm/write-tracker.ts'

/** KVM on real hardware boots in about a second. Asked for by name, it may be nested and slow. */
const PROBE_TIMEOUT_MS = { auto: 8000, kvm: 90_000 }

export const EMULATION_WARNING =
  'emulation is slow, and QEMU does not count it as a security boundary: use it for development only'

export interface Survey {
  hypervisor: Hypervisor
  isolation: Isolation
  bootFiles: BootFiles
  /** Why guests are emulated, or null under KVM. */
  emulatedBecause: string | null
}

/** Finds out how this machine can run guests, and copies what they need into the host's folder. */
export async function surveyMachine(options: HostOptions): Promise<Survey> {
  const { folder } = options
  await removeScratch(folder)
  const guestFiles = GuestFiles.parse(JSON.parse(fs.readFileSync(options.guestFiles, 'utf8')))
  const builds = new QemuBuilds(path.join(folder, 'qemu'))
  const [build, bootFiles, tscKhz] = await Promise.all([
    builds.importInstalled(),
    importBootFiles(guestFiles, path.join(folder, 'guest')),
    outputOf(guestFiles.tscProgram, []).then(Number),
  ])
  const isolation = probeIsolation(folder, options.cgroup)
  const tracker = options.tracksWrites ? new WriteTracker(guestFiles.native) : null
  const io = {
    ioBytesPerSecond: options.ioMiBPerSecond * 2 ** 20,
    ioOperationsPerSecond: options.ioOperationsPerSecond,
  }
  const qemuWith = (accelerator: Accelerator): Qemu => {
    const hardware = {
      build,
      accelerator,
      cpuModel: options.cpuModel ?? DEFAULT_CPU_MODELS[accelerator],
      devices: DEVICES_VERSION,
    }
    return new Qemu({ jailsFolder: path.join(folder, 'jails'), builds, isolation, hardware, tscKhz, tracker, io })
  }

  const emulatedBecause =
    options.accelerator === 'tcg'
      ? 'emulation was asked for'
      : await whyNoKvm({
          hypervisor: qemuWith('kvm'),
          files: bootFiles,
          scratchFolder: folder,
          cacheFolder: process.env.CATNAP_CACHE ?? folder,
          timeoutMs: PROBE_TIMEOUT_MS[options.accelerator],
        })
  if (emulatedBecause && options.accelerator === 'kvm') {
    isolation.cgroups.close()
    throw new Error(`KVM was asked for and does not work here: ${emulatedBecause}`)
  }
  return { hypervisor: qemuWith(emulatedBecause ? 'tcg' : 'kvm'), isolation, bootFiles, emulatedBecause }
}
