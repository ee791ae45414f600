import fs from 'node:fs'
import path from 'node:path'
import type { GuestFile, GuestFiles } from '../../protocol/guest-files.ts'
import type { Blob } from '../../protocol/snapshots.ts'
import { flush, hasErrno, remove, scratch } from '../durable-files.ts'
import { isIntact } from './blobs.ts'

/** What a new VM boots from, as blobs in a folder of the host's own. */
export interface BootFiles {
  folder: string
  kernel: Blob
  initramfs: Blob
  image: Blob
  templateProgram: GuestFiles['templateProgram']
}

export async function importFile({ path: source, sha256 }: GuestFile, folder: string): Promise<Blob> {
  const target = path.join(folder, sha256)
  if (!fs.existsSync(target)) {
    await using draft = scratch(folder)
    try {
      fs.linkSync(source, draft.path)
    } catch (error) {
      if (!hasErrno(error, 'EXDEV', 'EPERM', 'EMLINK')) throw error
      await fs.promises.copyFile(source, draft.path)
      await flush(draft.path)
    }
    fs.renameSync(draft.path, target)
  }
  return { sha256, bytes: fs.statSync(target).size }
}

export async function importBootFiles(files: GuestFiles, folder: string): Promise<BootFiles> {
  fs.mkdirSync(folder, { recursive: true })
  const current = [files.kernel, files.initramfs, files.image].map(({ sha256 }) => sha256)
  for (const name of fs.readdirSync(folder)) if (!current.includes(name)) await remove(path.join(folder, name))
  const image = await importFile(files.image, folder)
  // Read now, so that the first wake need not wait for that. It gets any failure.
  isIntact(folder, image).catch(() => {})
  return {
    folder,
    kernel: await importFile(files.kernel, folder),
    initramfs: await importFile(files.initramfs, folder),
    image,
    templateProgram: files.templateProgram,
  }
}
