import fs from 'node:fs'
import { messageOf } from '../protocol/errors.ts'
import type { HostOptions } from '../protocol/host-options.ts'
import type { Check } from '../protocol/hosts.ts'
import { tryBoot } from './kvm-probe.ts'
import { EMULATION_WARNING, surveyMachine } from './survey.ts'
import { describeGaps } from './vmm/isolation.ts'
import { outputOf, QEMU_PROGRAM } from './vmm/qemu-builds.ts'
import type { Vmm } from './vmm/vmm.ts'

const BOOT_TIMEOUT_MS = 120_000

function checkTracking(vmm: Vmm): Check {
  using memory = vmm.openMemory()
  const [name, problem] = ['checkpoints', memory.track()]
  if (problem === null) return { name, status: 'ok', detail: "the kernel tracks writes to a guest's memory" }
  const effect = 'so a checkpoint stalls a guest for longer the more memory it holds. Tracking needs Linux 6.7'
  return { name, status: 'warning', detail: `writes are not tracked (${problem}), ${effect}` }
}

async function* examine(options: HostOptions): AsyncGenerator<Check> {
  const version = await outputOf(QEMU_PROGRAM, ['--version'])
  yield { name: 'qemu', status: 'ok', detail: version.split('\n')[0] ?? '' }

  const { hypervisor, isolation, bootFiles, emulatedBecause } = await surveyMachine(options)
  try {
    yield emulatedBecause
      ? {
          name: 'accelerator',
          status: 'warning',
          detail: `tcg: ${EMULATION_WARNING}. No KVM because: ${emulatedBecause}`,
        }
      : { name: 'accelerator', status: 'ok', detail: 'kvm' }
    const gaps = describeGaps(isolation)
    yield gaps.length > 0
      ? { name: 'isolation', status: 'warning', detail: `off: ${gaps.join(', ')}. Run as root for all of them` }
      : {
          name: 'isolation',
          status: 'ok',
          detail: `seccomp, namespaces, a uid for each VMM, cgroup v${isolation.cgroups.version}`,
        }
    const tracking: Check[] = []
    const probe = { hypervisor, files: bootFiles, scratchFolder: options.folder, timeoutMs: BOOT_TIMEOUT_MS }
    const failure = await tryBoot(probe, (vmm) => tracking.push(checkTracking(vmm)))
    yield* tracking
    yield { name: 'guest', status: failure ? 'failed' : 'ok', detail: failure ?? 'a guest boots and its agent answers' }
  } finally {
    isolation.cgroups.close()
  }
}

/** Tests this machine by doing what hostd does, in a folder that holds no host. */
export async function checkMachine(options: HostOptions): Promise<Check[]> {
  const checks: Check[] = []
  try {
    for await (const check of examine(options)) checks.push(check)
  } catch (error) {
    const advice = fs.existsSync(options.guestFiles) ? '' : ' Run `npm run setup`.'
    checks.push({ name: 'host', status: 'failed', detail: messageOf(error) + advice })
  }
  return checks
}
