// What QEMU and a minimal guest need on this machine. Nothing built on them can be faster by the same means.
import fs from 'node:fs'
import path from 'node:path'
import { acceleratorArguments, DEFAULT_CPU_MODELS, kernelCommandLine } from '../../hostd/vmm/qemu-arguments.ts'
import { PAGE_BYTES } from '../../hostd/vmm/vmm.ts'
import type { Accelerator } from '../../protocol/sandboxes.ts'
import { rest } from '../bench.ts'
import type { Samples } from '../samples.ts'
import { BareVm, FILES, MEMORY_BYTES } from './bare-vm.ts'
import { buildFloorGuest, type FloorGuest } from './guest.ts'

/** The tuned one has catnap's kernel options and CPU model, some of which make emulation faster. */
export type Kind = 'floor' | 'tuned floor'

export function floorNames(kind: Kind): Record<'boot' | 'answer' | 'frozen' | 'disk' | 'pause', string> {
  return {
    boot: `${kind}: cold boot with exec`,
    answer: `${kind}: frozen wake to an answer`,
    frozen: `${kind}: frozen wake with exec`,
    disk: `${kind}: disk wake with exec`,
    pause: `${kind}: snapshot pause`,
  }
}

function settingsOf(kind: Kind, accelerator: Accelerator, tscKhz: number): { cpu: string; commandLine: string } {
  if (kind === 'tuned floor' || accelerator === 'kvm')
    return { cpu: DEFAULT_CPU_MODELS[accelerator], commandLine: kernelCommandLine(accelerator, 1, tscKhz) }
  const timers = `tsc_early_khz=${tscKhz} tsc=reliable no_timer_check`
  return { cpu: 'qemu64', commandLine: `console=ttyS0 quiet panic=-1 cryptomgr.notests mitigations=off ${timers}` }
}

/** One guest, which goes through a snapshot and a restore in each round. */
export class Floor {
  readonly #folder: string
  readonly #guest: FloorGuest
  readonly #names: ReturnType<typeof floorNames>
  readonly #machine: string[]
  readonly #commandLine: string
  #pages: { first: number; bytes: Buffer }[] = []
  #calls = 0

  private constructor(folder: string, guest: FloorGuest, kind: Kind, accelerator: Accelerator) {
    const { cpu, commandLine } = settingsOf(kind, accelerator, guest.tscKhz)
    this.#folder = folder
    this.#guest = guest
    this.#names = floorNames(kind)
    this.#machine = [...acceleratorArguments(accelerator, 1), '-cpu', cpu]
    this.#commandLine = commandLine
  }

  static async create(scratch: string, kind: Kind, accelerator: Accelerator | null): Promise<Floor> {
    const built = fs.mkdtempSync(path.join(scratch, 'floor-'))
    return new Floor(
      fs.mkdtempSync(path.join(scratch, 'vm-')),
      await buildFloorGuest(built),
      kind,
      accelerator ?? 'tcg',
    )
  }

  /** The guest counts its calls, so a restore that lost its memory is noticed. */
  async #call(vm: BareVm, line: 'ping' | 'true'): Promise<void> {
    const count = await vm.ask(line)
    if (count !== String(++this.#calls)) throw new Error(`the floor's guest counted ${count} of ${this.#calls} calls`)
  }

  /** Starts the guest afresh, and leaves it as the base of later rounds. */
  async boot(samples: Samples): Promise<void> {
    const { kernel, initramfs, disk } = this.#guest
    fs.copyFileSync(disk, path.join(this.#folder, FILES.disk))
    fs.writeFileSync(path.join(this.#folder, FILES.memory), '')
    fs.truncateSync(path.join(this.#folder, FILES.memory), MEMORY_BYTES)
    this.#pages = []
    this.#calls = 0
    const startedMs = performance.now()
    const args = [...this.#machine, '-kernel', kernel, '-initrd', initramfs, '-append', this.#commandLine]
    await using vm = await BareVm.start(this.#folder, args, { isShared: true })
    await vm.attachDisk()
    await vm.qmp.execute('cont')
    await vm.ask()
    await this.#call(vm, 'true')
    samples.add(this.#names.boot, performance.now() - startedMs)
    await vm.saveDevices()
  }

  async round(samples: Samples): Promise<void> {
    const names = this.#names
    await using vm = await BareVm.start(this.#folder, [...this.#machine, '-incoming', 'defer'], { isShared: false })
    using memory = vm.openMemory()
    await rest()
    await samples.time(names.disk, async () => {
      await vm.attachDisk()
      for (const { first, bytes } of this.#pages) memory.write(first, bytes)
      await vm.loadDevices()
      await vm.qmp.execute('cont')
      await this.#call(vm, 'true')
    })
    for (const [line, name] of [['ping', names.answer] as const, ['true', names.frozen] as const]) {
      // A sandbox that is frozen has run for a while, and QEMU has translated its code.
      for (let repeat = 0; repeat < 5; repeat++) await this.#call(vm, line)
      await vm.qmp.execute('stop')
      await rest()
      await samples.time(name, () => vm.qmp.execute('cont').then(() => this.#call(vm, line)))
    }
    await samples.time(names.pause, async () => {
      await vm.saveDevices()
      this.#pages = []
      for await (const { first, count } of memory.writtenRuns()) {
        const bytes = Buffer.allocUnsafe(count * PAGE_BYTES)
        memory.read(first, bytes)
        this.#pages.push({ first, bytes })
      }
    })
  }
}
