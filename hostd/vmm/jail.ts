import { type ChildProcess, spawn, spawnSync } from 'node:child_process'
import { randomInt } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import path from 'node:path'
import { Duplex } from 'node:stream'
import { text } from 'node:stream/consumers'
import { z } from 'zod'
import { randomText } from '../../protocol/ids.ts'
import { linkIfAbsent, remove } from '../durable-files.ts'
import type { CgroupLimits } from './cgroups.ts'
import { type Isolation, NAMESPACE_FLAGS, VMM_UIDS } from './isolation.ts'
import { findByArgument, identify, killAndWait, type ProcessId } from './proc.ts'
import { findProgram, QEMU_PROGRAM } from './qemu-builds.ts'

const KEPT_STDERR_LENGTH = 2000
const OVERCOMMIT_MODE = '/proc/sys/vm/overcommit_memory'
const BubblewrapInfo = z.object({ 'child-pid': z.int() })

export interface Launch {
  /** The folder of a private QEMU build. */
  build: string
  args: string[]
  /** A library to load into it. */
  preload?: string
  needsKvm: boolean
  limits: CgroupLimits
}

/**
 * One VMM's folder, uid, namespaces and cgroup. The VMM sees `ro/` and `rw/`, into which hostd links its
 * files. Both belong to hostd once the VMM has started, so it can plant nothing there.
 */
export class Jail {
  readonly name: string
  readonly uid: number | null
  readonly #folder: string
  readonly #isolation: Isolation
  #child: ChildProcess | null = null
  #stderr = ''

  constructor(parent: string, isolation: Isolation, name: string, uid: number | null) {
    this.name = name
    this.uid = uid
    this.#folder = path.join(parent, name)
    this.#isolation = isolation
  }

  static create(parent: string, isolation: Isolation): Jail {
    const uid = isolation.ownUid ? randomInt(VMM_UIDS.min, VMM_UIDS.max) : null
    const jail = new Jail(parent, isolation, `catnap-${randomText(20)}`, uid)
    for (const shown of ['ro', 'rw']) {
      fs.mkdirSync(jail.pathOf(shown), { recursive: true })
      fs.chmodSync(jail.pathOf(shown), 0o755)
    }
    jail.#giveToVmm('rw')
    return jail
  }

  get stderr(): string {
    return this.#stderr.trim()
  }

  get hasExited(): boolean {
    return this.#child !== null && (this.#child.exitCode !== null || this.#child.signalCode !== null)
  }

  pathOf(name: string): string {
    return path.join(this.#folder, name)
  }

  #giveToVmm(name: string): void {
    if (this.uid !== null) fs.lchownSync(this.pathOf(name), this.uid, this.uid)
  }

  /** These return the path by which the VMM knows the file. */
  show(file: string, folder: 'ro' | 'rw' = 'ro'): string {
    const name = `${folder}/${path.basename(file)}`
    linkIfAbsent(file, this.pathOf(name))
    return name
  }

  lend(file: string): string {
    const name = this.show(file, 'rw')
    this.#giveToVmm(name)
    return name
  }

  createFile(basename: string, sizeBytes = 0): string {
    const name = `rw/${basename}`
    fs.rmSync(this.pathOf(name), { force: true })
    fs.writeFileSync(this.pathOf(name), '', { flag: 'wx', mode: 0o600 })
    fs.truncateSync(this.pathOf(name), sizeBytes)
    this.#giveToVmm(name)
    return name
  }

  /** Takes away every name but these. Files that the VMM has open stay usable. */
  async hideAllBut(names: string[]): Promise<void> {
    const shown = ['ro', 'rw'].flatMap((folder) =>
      fs.readdirSync(this.pathOf(folder)).map((name) => `${folder}/${name}`),
    )
    await Promise.all(shown.filter((name) => !names.includes(name)).map((name) => remove(this.pathOf(name))))
  }

  /** Moves the VMM's sockets out of its reach and closes its folder. This comes before any guest code. */
  lock(sockets: string[]): void {
    for (const socket of sockets) fs.renameSync(this.pathOf(`rw/${socket}`), this.pathOf(socket))
    if (this.uid !== null) fs.chownSync(this.pathOf('rw'), 0, 0)
  }

  async connect(socket: string): Promise<net.Socket> {
    // Through a descriptor, since a socket's address holds only 107 bytes of path.
    const folder = fs.openSync(this.#folder, 'r')
    try {
      const connection = net.connect(`/proc/self/fd/${folder}/${socket}`)
      await once(connection, 'connect')
      // A failed socket means that the VMM has ended, which its monitor connection reports.
      return connection.on('error', () => {})
    } finally {
      fs.closeSync(folder)
    }
  }

  async launch(launch: Launch): Promise<ProcessId> {
    const { build, args, preload, limits } = launch
    const { namespaces, cgroups } = this.#isolation
    const named = ['-name', this.name, ...args]
    const [program, programArgs] = namespaces
      ? [findProgram('bwrap'), [...this.#wallsAround(launch), `/bin/${QEMU_PROGRAM}`, '-L', '/share', ...named]]
      : [`${build}/lib/ld-linux-x86-64.so.2`, [`${build}/bin/${QEMU_PROGRAM}`, '-L', `${build}/share`, ...named]]
    // Detached, so that it outlives hostd and a terminal's Ctrl-C does not reach it.
    const child = spawn(program, programArgs, {
      cwd: this.#folder,
      env: namespaces ? {} : { LD_LIBRARY_PATH: `${build}/lib`, QEMU_MODULE_DIR: `${build}/lib`, LD_PRELOAD: preload },
      detached: true,
      stdio: namespaces ? ['ignore', 'ignore', 'pipe', 'pipe', 'pipe'] : ['ignore', 'ignore', 'pipe'],
    })
    await once(child, 'spawn')
    this.#child = child
    child.stderr?.on(
      'data',
      (chunk: Buffer) => (this.#stderr = (this.#stderr + chunk.toString()).slice(-KEPT_STDERR_LENGTH)),
    )

    const [info, gate] = [child.stdio[3], child.stdio[4]]
    const report = info instanceof Duplex ? await text(info) : null
    const pid = report === null ? child.pid : report && BubblewrapInfo.parse(JSON.parse(report))['child-pid']
    const started = pid ? identify(pid) : null
    if (!started) throw new Error(`the VMM did not start: ${this.stderr}`)
    await cgroups.confine(this.name, started.pid, limits)
    // An error here means that bubblewrap has exited, which the wait for QEMU's sockets reports.
    if (gate instanceof Duplex) gate.on('error', () => {}).end('go')
    return started
  }

  #wallsAround({ build, preload, needsKvm }: Launch): string[] {
    const uid = String(this.uid)
    const toOwnUid = [
      ['--cap-add', 'CAP_SETUID', '--cap-add', 'CAP_SETGID', '--cap-add', 'CAP_SETPCAP'],
      ['/bin/setpriv', '--reuid', uid, '--regid', uid, '--clear-groups', '--inh-caps=-all', '--bounding-set=-all'],
    ]
    return [
      [...NAMESPACE_FLAGS, '--as-pid-1', '--info-fd', '3', '--block-fd', '4'],
      [
        '--ro-bind',
        `${build}/bin`,
        '/bin',
        '--ro-bind',
        `${build}/lib`,
        '/lib64',
        '--ro-bind',
        `${build}/share`,
        '/share',
      ],
      ['--ro-bind', this.pathOf('ro'), '/ro', '--bind', this.pathOf('rw'), '/rw'],
      [
        '--perms',
        '0755',
        '--dir',
        '/dev',
        '--dev-bind',
        '/dev/null',
        '/dev/null',
        '--dev-bind',
        '/dev/urandom',
        '/dev/urandom',
      ],
      // QEMU reads this before it maps memory without reserving swap.
      ['--perms', '0755', '--dir', '/proc/sys/vm', '--ro-bind', OVERCOMMIT_MODE, OVERCOMMIT_MODE],
      needsKvm ? ['--dev-bind', this.#kvmNode(), '/dev/kvm'] : [],
      preload ? ['--ro-bind', preload, '/preload.so', '--setenv', 'LD_PRELOAD', '/preload.so'] : [],
      ['--chmod', '0755', '/', '--remount-ro', '/', '--chdir', '/'],
      ['--setenv', 'LD_LIBRARY_PATH', '/lib64', '--setenv', 'QEMU_MODULE_DIR', '/lib64', '--cap-drop', 'ALL'],
      ...(this.uid === null ? [] : toOwnUid),
    ].flat()
  }

  /** The system's node is closed to a VMM's uid, so the jail gets one of its own. */
  #kvmNode(): string {
    if (this.uid === null) return '/dev/kvm'
    const { status, stderr } = spawnSync('mknod', ['--mode=600', this.pathOf('kvm'), 'c', '10', '232'])
    if (status !== 0) throw new Error(`cannot make a KVM device for the VMM: ${String(stderr)}`)
    this.#giveToVmm('kvm')
    return this.pathOf('kvm')
  }

  /** Without a known process, it ends whichever were started with this jail's name. */
  async destroy(known: ProcessId | null = null): Promise<void> {
    const wrapperExit = this.#child && !this.hasExited ? once(this.#child, 'exit') : null
    await Promise.all((known ? [known] : findByArgument((argument) => argument === this.name)).map(killAndWait))
    await wrapperExit
    await this.#isolation.cgroups.remove(this.name)
    await remove(this.#folder)
  }
}
