import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { messageOf } from '../protocol/errors.ts'
import { readIfPresent, scratch } from './durable-files.ts'
import type { Hypervisor, Vmm } from './vmm/vmm.ts'
import { createBlankStore } from './snapshots/base-builder.ts'
import { bootGuest } from './snapshots/boot.ts'
import type { BootFiles } from './snapshots/guest-files.ts'

const PROBE_SIZE = { vcpus: 1, memoryMiB: 256, diskMiB: 1024 }

interface BootProbe {
  hypervisor: Hypervisor
  files: BootFiles
  scratchFolder: string
  timeoutMs: number
}

/** Why a guest does not boot, or null if it does. `examine` gets its paused VM. */
export async function tryBoot(probe: BootProbe, examine?: (vmm: Vmm) => void): Promise<string | null> {
  const { hypervisor, files, scratchFolder, timeoutMs } = probe
  await using folder = scratch(scratchFolder)
  try {
    const store = await createBlankStore(folder.path, PROBE_SIZE, files, hypervisor)
    await using ending = new AsyncDisposableStack()
    const vmm = ending.adopt(await bootGuest(store, hypervisor, { timeoutMs }), (booted) => booted.kill())
    examine?.(vmm)
    return null
  } catch (error) {
    return messageOf(error).replaceAll(/\s+/g, ' ')
  }
}

/**
 * Why KVM cannot be used, or null if it can. On some machines /dev/kvm opens and no guest ever boots, so
 * the test is a boot. Its verdict is kept until the machine restarts or any part of the test changes.
 */
export async function whyNoKvm(probe: BootProbe & { cacheFolder: string }): Promise<string | null> {
  try {
    fs.closeSync(fs.openSync('/dev/kvm', 'r+'))
  } catch (error) {
    return `/dev/kvm cannot be opened (${messageOf(error)})`
  }
  const bootId = readIfPresent('/proc/sys/kernel/random/boot_id')
  const test = [
    bootId,
    probe.hypervisor.hardware,
    probe.files.kernel,
    probe.timeoutMs,
    fs.statSync(probe.scratchFolder).dev,
  ]
  const file = path.join(
    probe.cacheFolder,
    `kvm-${createHash('sha256').update(JSON.stringify(test)).digest('hex').slice(0, 16)}`,
  )
  const cached = readIfPresent(file)
  if (cached) return cached === 'works' ? null : `${cached} (delete ${file} to test again)`
  const startedMs = performance.now()
  const failure = await tryBoot(probe)
  // A quick failure costs little to repeat, and its cause may have been mended by then.
  if (!failure || performance.now() - startedMs >= probe.timeoutMs) fs.writeFileSync(file, failure ?? 'works')
  return failure
}
