import fs from 'node:fs'
import type { Duplex } from 'node:stream'
import { z } from 'zod'
import { randomText } from '../../protocol/ids.ts'
import type { Cgroups } from './cgroups.ts'
import { warmCodeCache } from './code-cache.ts'
import type { Jail } from './jail.ts'
import { anonymousBytes, processCpuMs, runQueueMs } from './proc.ts'
import { ProcessMemory } from './process-memory.ts'
import { diskChain, SOCKETS } from './qemu-arguments.ts'
import type { Qmp } from './qmp.ts'
import type { DiskFiles, GuestMemory, Slot, Vmm, VmmHandle } from './vmm.ts'
import type { WriteTracker } from './write-tracker.ts'

const MAX_DEVICE_STATE_BYTES = 16 << 20
const DISK_FULL_RETRY_MS = 1000
const LOAD_TIMEOUT_MS = 60_000
const DISK_NODE = /^disk[a-z2-7]{8}$/

const Nodes = z.array(z.object({ 'node-name': z.string() }))

interface Chain extends Pick<DiskFiles, 'slot' | 'sizeBytes'> {
  /** Of its top's node. */
  name: string
  options: object
  /** The files that were put in the jail for it. */
  shown: string[]
  /** The layers under its top, lowest first. */
  open: { inode: bigint; node: string }[]
}

export interface QemuParts {
  handle: VmmHandle
  jail: Jail
  qmp: Qmp
  channel: Duplex
  cgroups: Cgroups
  tracker: WriteTracker | null
}

export class QemuVmm implements Vmm {
  readonly handle: VmmHandle
  readonly channel: Duplex
  readonly #jail: Jail
  readonly #qmp: Qmp
  readonly #cgroups: Cgroups
  readonly #tracker: WriteTracker | null
  readonly #end = Promise.withResolvers<string>()
  readonly #loaded = Promise.withResolvers<null>()
  readonly #chains = new Map<Slot, Chain>()
  #isAlive = true
  #shouldRun = false
  #hasRoot: boolean
  /** The disks in use, while those that they replaced are still open. */
  #replacements: Chain[] | null = null
  #killed: Promise<void> | null = null

  constructor({ handle, jail, qmp, channel, cgroups, tracker }: QemuParts, { adopted }: { adopted: boolean }) {
    this.handle = handle
    this.channel = channel
    this.#jail = jail
    this.#qmp = qmp
    this.#cgroups = cgroups
    this.#tracker = tracker
    this.#hasRoot = adopted
    qmp.onEvent = (event, data) => this.#onEvent(event, data)
    void qmp.closed.then(() => this.#onEnd('its VMM ended'))
  }

  get isAlive(): boolean {
    return this.#isAlive
  }

  get ended(): Promise<string> {
    return this.#end.promise
  }

  #onEnd(reason: string): void {
    this.#isAlive = false
    this.#end.resolve(reason)
  }

  #onEvent(event: string, data: Record<string, unknown>): void {
    if (event === 'MIGRATION' && data.status === 'completed') this.#loaded.resolve(null)
    if (event === 'SHUTDOWN') this.#onEnd('its kernel halted, rebooted or panicked')
    // QEMU stops a guest whose write finds the host's disk full, and repeats the write when continued.
    if (event === 'BLOCK_IO_ERROR' && data.action === 'stop') {
      // If this fails the VMM has ended, and `ended` says so.
      setTimeout(() => {
        if (this.#shouldRun) this.run().catch(() => {})
      }, DISK_FULL_RETRY_MS).unref()
    }
  }

  warm(): Promise<void> {
    return warmCodeCache(this.handle.pid)
  }

  async run(): Promise<void> {
    this.#shouldRun = true
    await this.#qmp.execute('cont')
  }

  async pause(): Promise<void> {
    this.#shouldRun = false
    await this.#qmp.execute('stop')
  }

  /** Opening a layer takes a millisecond or two, so the lowest ones that the slot has already are used again. */
  #chainFor({ slot, layers, top, sizeBytes }: DiskFiles): Chain {
    const name = `disk${randomText(8)}`
    const inodes = layers.map((file) => fs.statSync(file, { bigint: true }).ino)
    const open = this.#chains.get(slot)?.open ?? []
    const firstChanged = open.findIndex(({ inode }, index) => inode !== inodes[index])
    const kept = firstChanged < 0 ? open : open.slice(0, firstChanged)
    const files = layers.slice(kept.length).map((file) => this.#jail.show(file))
    const added = inodes.slice(kept.length).map((inode, index) => ({ inode, node: `${name}-${index}` }))
    const lent = this.#jail.lend(top)
    const options = diskChain(name, files, lent, kept.at(-1)?.node)
    return { slot, sizeBytes, name, options, shown: [...files, lent], open: [...kept, ...added] }
  }

  async attachDisks(disks: DiskFiles[]): Promise<void> {
    const replaces = this.#hasRoot && disks.some(({ slot }) => slot === 'root')
    const chains = disks.map((disk) => this.#chainFor(disk))
    // After a failure it is not known which nodes there are.
    for (const { slot } of chains) this.#chains.delete(slot)
    await Promise.all(
      chains.flatMap(({ slot, name, options, sizeBytes }) => [
        this.#qmp.execute('blockdev-add', options),
        this.#fill(slot, name),
        // A volume's slot starts out with no size, and this tells the guest of the new one.
        ...(slot === 'root' || replaces
          ? []
          : [this.#qmp.execute('block_resize', { 'node-name': slot, size: sizeBytes })]),
      ]),
    )
    for (const chain of chains) this.#chains.set(chain.slot, chain)
    this.#hasRoot = true
    if (replaces) this.#replacements = chains
  }

  async closeReplacedDisks(): Promise<void> {
    const chains = this.#replacements
    this.#replacements = null
    if (!chains) return
    for (const node of Nodes.parse(await this.#qmp.execute('query-named-block-nodes', { flat: true }))) {
      const old = node['node-name']
      if (DISK_NODE.test(old) && !chains.some(({ name }) => name === old))
        await this.#qmp.execute('blockdev-del', { 'node-name': old })
    }
    await this.#jail.hideAllBut(chains.flatMap(({ shown }) => shown))
  }

  /** A slot's device is writable, so the image lies under a top of its own, which nothing writes to. */
  async attachImage(slot: Slot, file: string, top: string): Promise<void> {
    const name = `disk${randomText(8)}`
    const image = { driver: 'file', filename: this.#jail.show(file), locking: 'off', 'read-only': true }
    await this.#qmp.execute('blockdev-add', { ...diskChain(name, [], this.#jail.lend(top)), backing: image })
    await this.#fill(slot, name)
    await this.#qmp.execute('block_resize', {
      'node-name': slot,
      size: Math.ceil(fs.statSync(file).size / 2 ** 20) * 2 ** 20,
    })
  }

  #fill(slot: Slot, node: string): Promise<unknown> {
    return this.#qmp.execute('blockdev-reopen', {
      options: [{ driver: 'raw', 'node-name': slot, file: node, discard: 'unmap' }],
    })
  }

  /** Despite its name, this command needs no Xen. It is the only one that saves devices without RAM. */
  async saveDevices(): Promise<Buffer> {
    const filename = this.#jail.createFile('devices')
    await this.#qmp.execute('xen-save-devices-state', { filename, live: false })
    const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants
    await using file = await fs.promises.open(this.#jail.pathOf(filename), O_RDONLY | O_NOFOLLOW | O_NONBLOCK)
    const { size } = await file.stat()
    if (size === 0 || size > MAX_DEVICE_STATE_BYTES) throw new Error(`the VMM saved ${size} bytes of device state`)
    const { buffer, bytesRead } = await file.read(Buffer.alloc(size), 0, size, 0)
    return buffer.subarray(0, bytesRead)
  }

  async loadDevices(state: Buffer): Promise<void> {
    const incoming = await this.#jail.connect(SOCKETS.incoming)
    using _timer = setTimeout(() => this.#qmp.close(), LOAD_TIMEOUT_MS)
    incoming.end(state).resume()
    const failure = await Promise.race([this.#loaded.promise, this.ended])
    if (failure) throw new Error(`the device state did not load: ${this.#jail.stderr || failure}`)
  }

  openMemory(): GuestMemory {
    return new ProcessMemory(this.handle, this.#tracker)
  }

  async readConsole(): Promise<string> {
    const read = this.#qmp.execute('ringbuf-read', { device: 'console', size: 16 << 10, format: 'base64' })
    return read.then(
      (data) => Buffer.from(String(data), 'base64').toString(),
      () => this.#jail.stderr,
    )
  }

  cpuMs(): number {
    return this.#cgroups.cpuMs(this.#jail.name) ?? processCpuMs(this.handle.pid)
  }

  demandMs(): number {
    return this.cpuMs() + runQueueMs(this.handle.pid)
  }

  privateBytes(): number {
    return anonymousBytes(this.handle.pid)
  }

  kill(): Promise<void> {
    this.#onEnd('it was ended on purpose')
    this.#qmp.close()
    this.channel.destroy()
    return (this.#killed ??= this.#jail.destroy(this.handle))
  }
}
