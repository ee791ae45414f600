import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { createInterface } from 'node:readline'
import { findMapping, ProcessMemory } from '../../hostd/vmm/process-memory.ts'
import { QEMU_PROGRAM } from '../../hostd/vmm/qemu-builds.ts'
import { Qmp } from '../../hostd/vmm/qmp.ts'
import { SIZE } from '../bench.ts'
import { DISK_MIB } from './guest.ts'

export const MEMORY_BYTES = SIZE.memoryMiB << 20
/** In the VM's folder. */
export const FILES = { memory: 'memory', devices: 'devices', disk: 'disk', incoming: 'incoming.sock' }

const MACHINE = [
  '-nodefaults -display none -no-reboot -S -serial null -global migration.send-configuration=off',
  `-M microvm,acpi=on,rtc=on,memory-backend=ram,suppress-vmdesc=on -m ${SIZE.memoryMiB}`,
  '-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny',
  '-chardev socket,id=monitor,path=monitor.sock -mon chardev=monitor,mode=control',
  '-chardev socket,id=agent,path=agent.sock -device virtio-serial-device -device virtserialport,chardev=agent',
  `-blockdev driver=null-co,node-name=empty,size=${DISK_MIB * 2 ** 20}`,
  '-blockdev driver=raw,node-name=slot,file=empty -device virtio-blk-device,drive=slot',
].flatMap((line) => line.split(' '))

async function accept(file: string, signal: AbortSignal): Promise<net.Socket> {
  const server = net.createServer().listen(file)
  const [socket] = await once(server, 'connection', { signal }).finally(() => server.close())
  // It fails only when QEMU has ended, which a waiting command reports.
  return socket.on('error', () => {})
}

/** A paused QEMU with no jail, no cgroup and no platform around it. */
export class BareVm implements AsyncDisposable {
  readonly qmp: Qmp
  readonly #folder: string
  readonly #child: ChildProcess
  readonly #agent: net.Socket
  readonly #lines: AsyncIterator<string>

  private constructor(folder: string, child: ChildProcess, monitor: net.Socket, agent: net.Socket) {
    this.qmp = new Qmp(monitor)
    this.#folder = folder
    this.#child = child
    this.#agent = agent
    this.#lines = createInterface(agent)[Symbol.asyncIterator]()
  }

  /** What one that `isShared` writes goes into the memory file. */
  static async start(folder: string, args: string[], { isShared }: { isShared: boolean }): Promise<BareVm> {
    const ended = new AbortController()
    const [monitor, agent] = [
      accept(path.join(folder, 'monitor.sock'), ended.signal),
      accept(path.join(folder, 'agent.sock'), ended.signal),
    ]
    const memory = `memory-backend-file,id=ram,size=${MEMORY_BYTES},mem-path=${FILES.memory},share=${isShared ? 'on' : 'off'}`
    const child = spawn('setpriv', ['--pdeathsig', 'KILL', QEMU_PROGRAM, ...MACHINE, '-object', memory, ...args], {
      cwd: folder,
      stdio: ['ignore', 'ignore', 'inherit'],
    }).once('exit', () => ended.abort(new Error("the floor's QEMU has ended")))
    const vm = new BareVm(folder, child, ...(await Promise.all([monitor, agent])))
    await vm.qmp.execute('qmp_capabilities')
    await vm.qmp.execute('migrate-set-capabilities', { capabilities: [{ capability: 'events', state: true }] })
    return vm
  }

  async attachDisk(): Promise<void> {
    const file = { driver: 'file', filename: FILES.disk }
    await this.qmp.execute('blockdev-add', { driver: 'qcow2', 'node-name': 'disk', file })
    await this.qmp.execute('blockdev-reopen', { options: [{ driver: 'raw', 'node-name': 'slot', file: 'disk' }] })
  }

  async saveDevices(): Promise<void> {
    await this.qmp.execute('stop')
    await this.qmp.execute('xen-save-devices-state', { filename: FILES.devices, live: false })
  }

  async loadDevices(): Promise<void> {
    const loaded = new Promise<void>((resolve) => {
      this.qmp.onEvent = (event, { status }) => event === 'MIGRATION' && status === 'completed' && resolve()
    })
    const socket = path.join(this.#folder, FILES.incoming)
    fs.rmSync(socket, { force: true })
    await this.qmp.execute('migrate-incoming', { uri: `unix:${FILES.incoming}` })
    // If this fails, so does the next command.
    net
      .connect(socket)
      .on('error', () => this.qmp.close())
      .end(fs.readFileSync(path.join(this.#folder, FILES.devices)))
    await Promise.race([loaded, this.qmp.closed])
  }

  openMemory(): ProcessMemory {
    const { pid = 0 } = this.#child
    const memoryAddress = findMapping(pid, FILES.memory, MEMORY_BYTES)
    return new ProcessMemory({ pid, memoryAddress, memoryBytes: MEMORY_BYTES }, null)
  }

  /** Resolves with the guest's next line. */
  async ask(line?: string): Promise<string> {
    if (line) this.#agent.write(`${line}\n`)
    const answer = await this.#lines.next()
    if (answer.done) throw new Error("the floor's guest has ended")
    return answer.value
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#child.kill('SIGKILL')) await once(this.#child, 'exit')
  }
}
