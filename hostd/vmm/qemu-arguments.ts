import os from 'node:os'
import type { Accelerator } from '../../protocol/sandboxes.ts'
import { VOLUME_SLOTS } from '../../protocol/snapshots.ts'
import type { VmmSpec } from './vmm.ts'

/** Rises with any change to the devices below, since saved device state fits one set alone. */
export const DEVICES_VERSION = 1

// Unless `arat` tells it that its timer runs on in idle states, an idle kernel is interrupted 250 times a second.
const X86_64_V2 = 'qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+arat'
export const DEFAULT_CPU_MODELS: Record<Accelerator, string> = {
  // Without rdrand the kernel gathers its first entropy from the jitter of timers on every CPU.
  // Emulated AES instructions still encrypt twice as fast as emulated code that does without them.
  tcg: `${X86_64_V2},+aes,+pclmulqdq,+rdrand`,
  kvm: `${X86_64_V2},+aes,+pclmulqdq,+xsave,+avx,+avx2,+bmi1,+bmi2,+fma,+f16c,+movbe,+abm,+rdrand`,
}

export const SOCKETS = { monitor: 'qmp.sock', channel: 'channel.sock', incoming: 'incoming.sock' }

/** All that a QEMU without a guest needs. */
export const MONITOR_ARGUMENTS = [
  ['-nodefaults', '-no-user-config', '-display', 'none', '-S'],
  ['-sandbox', 'on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny'],
  [
    '-chardev',
    `socket,id=monitor,path=rw/${SOCKETS.monitor},server=on,wait=off`,
    '-mon',
    'chardev=monitor,mode=control',
  ],
].flat()

/** An empty drive: `blockdev-reopen` later puts a disk under the node that the device holds. */
function slot(name: string, sizeBytes: number): string[] {
  return [
    ['-blockdev', `driver=null-co,node-name=${name}-empty,size=${sizeBytes},read-zeroes=on`],
    ['-blockdev', `driver=raw,node-name=${name},file=${name}-empty,discard=unmap`],
    ['-device', `virtio-blk-device,drive=${name},serial=${name}`],
  ].flat()
}

/**
 * With more emulated vCPUs than cores, a thread each has them spin for minutes on locks whose holders are
 * not running. One thread for all passes over a vCPU that spins.
 */
function shareOneThread(vcpus: number): boolean {
  return vcpus > os.availableParallelism()
}

export function acceleratorArguments(accelerator: Accelerator, vcpus: number): string[] {
  // By default the I/O APIC is QEMU's, and hears that an interrupt has ended only when its vCPU next runs. A snapshot
  // taken in between does not hold that news, and the device never interrupts again. KVM's own hears it at once.
  // There is only one of those, with lines for eight virtio devices, of which seven are taken.
  if (accelerator === 'kvm') return ['-accel', 'kvm,kernel-irqchip=on', '-M', 'ioapic2=off']
  return ['-accel', `tcg,tb-size=64,thread=${shareOneThread(vcpus) ? 'single' : 'multi'}`]
}

export function kernelCommandLine(accelerator: Accelerator, vcpus: number, tscKhz: number): string {
  const always = [
    'console=ttyS0 quiet panic=-1 reboot=t cryptomgr.notests audit=0 transparent_hugepage=madvise',
    // The other security modules have no policy here, and their hooks would still run for every file and program.
    'lsm=landlock,yama',
  ].join(' ')
  if (accelerator === 'kvm') return always
  return [
    always,
    // Without these an emulated boot hangs in timer calibration.
    `tsc_early_khz=${tscKhz} tsc=reliable no_timer_check`,
    // Emulation does not speculate.
    'mitigations=off',
    // Precise timers would wake the agent's runtime every 20 microseconds, and each wake is dear here.
    'highres=off',
    // After a restore QEMU translates each piece of code anew, so a wake is as slow as its path is long. These take
    // pressure statistics off that path, and the signals by which the agent's runtime interrupts itself.
    'psi=0 GODEBUG=asyncpreemptoff=1',
    // With random addresses QEMU translates libc afresh for each program, which triples a short one's time.
    'norandmaps',
    // QEMU 7.2 can leave garbage in the flags after cmpxchg16b. The kernel's allocator uses it, and then panics.
    'clearcpuid=cx16',
    // A boot interrupts every CPU thousands of times, and waits each time for all their turns. The agent starts the
    // others afterwards, with the delay loop (per tick, at 250 Hz) that none could calibrate while taking turns.
    ...(shareOneThread(vcpus) ? [`maxcpus=1 lpj=${tscKhz * 4}`] : []),
  ].join(' ')
}

/** The spec's paths are those inside the jail. */
export function machineArguments(spec: VmmSpec & { memoryFile: string }, tscKhz: number): string[] {
  const { hardware, size, boot } = spec
  const commandLine = kernelCommandLine(hardware.accelerator, size.vcpus, tscKhz)
  return [
    MONITOR_ARGUMENTS,
    // A guest that has ended stays, stopped, so that its console can be read.
    ['-no-reboot', '-no-shutdown'],
    ['-M', 'microvm,acpi=on,rtc=on,memory-backend=ram,suppress-vmdesc=on,mem-merge=off,dump-guest-core=off'],
    [...acceleratorArguments(hardware.accelerator, size.vcpus), '-cpu', hardware.cpuModel],
    ['-smp', String(size.vcpus), '-m', String(size.memoryMiB)],
    ['-object', `memory-backend-file,id=ram,size=${size.memoryMiB}M,mem-path=${spec.memoryFile},share=off,reserve=off`],
    // What `xen-save-devices-state` writes has no configuration section.
    ['-global', 'migration.send-configuration=off'],
    ['-chardev', 'ringbuf,id=console,size=16K', '-serial', 'chardev:console'],
    ['-chardev', `socket,id=channel,path=rw/${SOCKETS.channel},server=on,wait=off`],
    ['-device', 'virtio-serial-device,max_ports=2', '-device', 'virtserialport,chardev=channel,name=catnap'],
    ['-blockdev', `driver=file,node-name=image,filename=${spec.image},read-only=on,locking=off`],
    ['-device', 'virtio-blk-device,drive=image,serial=image'],
    slot('root', size.diskMiB * 2 ** 20),
    ...VOLUME_SLOTS.map((name) => slot(name, 0)),
    boot ? ['-kernel', boot.kernel, '-initrd', boot.initramfs, '-append', commandLine] : ['-incoming', 'defer'],
  ].flat()
}

/**
 * The options of a writable layer over immutable ones. Formats and backing files are all given, so that
 * nothing is taken from a header that a VMM wrote. Layer `i` is the node `NAME-i`. All lie on the node `below`, if any.
 */
export function diskChain(name: string, layers: string[], top: string, below: string | null = null): object {
  const node = (filename: string, backing: object | string | null): object => ({
    driver: 'qcow2',
    file: { driver: 'file', filename, locking: 'off' },
    backing,
  })
  const backing = layers.reduce<object | string | null>(
    (lower, file, index) => ({ ...node(file, lower), 'node-name': `${name}-${index}`, 'read-only': true }),
    below,
  )
  return { ...node(top, backing), 'node-name': name, discard: 'unmap' }
}
