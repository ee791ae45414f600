import fs from 'node:fs'
import path from 'node:path'
import { inPackage, scratchParent } from '../../cli/paths.ts'
import { formatDisk } from '../../hostd/snapshots/blank-disks.ts'
import { outputOf } from '../../hostd/vmm/qemu-builds.ts'
import { GuestFiles } from '../../protocol/guest-files.ts'
import { compileGo, packInitramfs, stageModules, stagePrograms } from '../../setup/initramfs.ts'

export const DISK_MIB = 2048

export interface FloorGuest {
  kernel: string
  initramfs: string
  disk: string
  tscKhz: number
}

/** catnap's kernel, with nothing above it but guest/floor and this machine's /bin/true. */
export async function buildFloorGuest(folder: string): Promise<FloorGuest> {
  const { kernel, tscProgram } = GuestFiles.parse(JSON.parse(fs.readFileSync(inPackage('dist/guest.json'), 'utf8')))
  const [root, initramfs, disk] = [path.join(folder, 'root'), path.join(folder, 'initramfs'), path.join(folder, 'disk')]
  stageModules(path.dirname(kernel.path), ['virtio_mmio', 'virtio_blk', 'virtio_console'], root)
  stagePrograms(['/bin/true'], root)
  compileGo(scratchParent(), 'floor', path.join(root, 'init'))
  packInitramfs(root, initramfs)
  await formatDisk(disk, DISK_MIB, folder)
  return { kernel: kernel.path, initramfs, disk, tscKhz: Number(await outputOf(tscProgram, [])) }
}
