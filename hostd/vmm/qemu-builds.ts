import { execFile } from 'node:child_process'
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { promisify } from 'node:util'
import { addToHash, flush, removeScratch, scratch } from '../durable-files.ts'

export const QEMU_PROGRAM = 'qemu-system-x86_64'
const FIRMWARE = ['bios-microvm.bin', 'qboot.rom', 'pvh.bin', 'linuxboot_dma.bin', 'kvmvapic.bin']
/** Debian builds the emulator as a module of QEMU. */
const TCG_MODULE = '/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so'

export async function outputOf(program: string, args: string[]): Promise<string> {
  return (await promisify(execFile)(program, args, { timeout: 120_000 })).stdout
}

export function findProgram(name: string): string {
  const found = (process.env.PATH ?? '').split(':').find((folder) => fs.existsSync(path.join(folder, name)))
  if (found === undefined) throw new Error(`${name} is not installed; run \`npm run setup\``)
  return path.resolve(found, name)
}

/** Maps each file's place in the private copy to its place on the system. */
async function listFiles(): Promise<Map<string, string>> {
  const qemu = findProgram(QEMU_PROGRAM)
  const programs = [qemu, findProgram('setpriv')]
  const modules = [TCG_MODULE].filter((file) => fs.existsSync(file))
  const libraries = (await outputOf('ldd', [...programs, ...modules])).match(/\/\S+(?= \(0x)/g) ?? []
  const dataFolders = (await outputOf(qemu, ['-L', 'help'])).trim().split('\n')
  const firmware = FIRMWARE.flatMap(
    (name) => dataFolders.map((folder) => path.join(folder, name)).find((file) => fs.existsSync(file)) ?? [],
  )
  const places = { bin: programs, lib: [...libraries, ...modules].toSorted(), share: firmware }
  return new Map(
    Object.entries(places).flatMap(([folder, files]) =>
      files.map((file) => [`${folder}/${path.basename(file)}`, file]),
    ),
  )
}

/**
 * Private copies of QEMU with its libraries and firmware. microvm snapshots do not move between QEMU
 * versions, and a snapshot in R2 may name any build that this host ever ran, so all are kept. A copy is also
 * all that a jail shows.
 */
export class QemuBuilds {
  readonly #folder: string

  constructor(folder: string) {
    this.#folder = folder
    fs.mkdirSync(folder, { recursive: true })
  }

  pathOf(build: string): string {
    return path.join(this.#folder, build)
  }

  has(build: string): boolean {
    return fs.existsSync(this.pathOf(build))
  }

  /** Copies the system's QEMU, unless that was done before, and returns its hash. */
  async importInstalled(): Promise<string> {
    await removeScratch(this.#folder)
    const files = await listFiles()
    const hash = createHash('sha256')
    for (const [name, source] of files) await addToHash(hash.update(`${name}\0`), source)
    const build = hash.digest('hex')
    if (this.has(build)) return build
    await using draft = scratch(this.#folder)
    for (const [name, source] of files) {
      const target = path.join(draft.path, name)
      fs.mkdirSync(path.dirname(target), { recursive: true })
      await fs.promises.copyFile(source, target)
      for (const readable of [target, path.dirname(target)]) fs.chmodSync(readable, 0o755)
    }
    await Promise.all([...files.keys()].map((name) => flush(path.join(draft.path, name))))
    fs.renameSync(draft.path, this.pathOf(build))
    return build
  }

  list(): string[] {
    return fs.readdirSync(this.#folder)
  }
}
