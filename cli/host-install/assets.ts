// What guests boot from. Set-up names each folder of it by its recipe, so releases share them.
import fs from 'node:fs'
import path from 'node:path'
import { GuestFiles } from '../../protocol/guest-files.ts'
import { inPackage } from '../paths.ts'
import { PATHS, type Target } from './layout.ts'
import { buildWhole, copyFile, filesIn } from './trees.ts'

export function readGuestFiles(file = inPackage('dist/guest.json')): GuestFiles {
  if (!fs.existsSync(file)) throw new Error('catnap is not set up yet. Run `npm run setup`.')
  return GuestFiles.parse(JSON.parse(fs.readFileSync(file, 'utf8')))
}

function foldersOf({ kernel, initramfs, image, tscProgram, native }: GuestFiles): string[] {
  const files = [kernel.path, initramfs.path, image.path, tscProgram, native.preload, native.addon]
  return [...new Set(files.map((file) => path.dirname(file)))]
}

/** Set-up never changes these files, so a link is as good as a copy, unless another user could write to it. */
function linkOrCopy(source: string, target: string): void {
  const [from, to] = [fs.statSync(source), fs.statSync(path.dirname(target))]
  try {
    if (from.dev === to.dev && from.uid === to.uid) return fs.linkSync(source, target)
  } catch {
    // Two mounts of one filesystem. The copy reports whatever else is wrong.
  }
  copyFile(source, target)
}

/** Returns the list of guest files for the release that will be at `release`. */
export function installAssets(target: Target, files: GuestFiles, release: string): GuestFiles {
  for (const folder of foldersOf(files)) {
    buildWhole(target.at(PATHS.assets, path.basename(folder)), (draft) => {
      for (const name of filesIn(folder)) {
        fs.mkdirSync(path.dirname(path.join(draft, name)), { recursive: true })
        linkOrCopy(path.join(folder, name), path.join(draft, name))
      }
    })
  }
  const moved = (file: string): string => path.join(PATHS.assets, ...file.split('/').slice(-2))
  return {
    format: 1,
    kernel: { ...files.kernel, path: moved(files.kernel.path) },
    initramfs: { ...files.initramfs, path: moved(files.initramfs.path) },
    image: { ...files.image, path: moved(files.image.path) },
    tscProgram: moved(files.tscProgram),
    native: { preload: moved(files.native.preload), addon: moved(files.native.addon) },
    templateProgram: [`${release}/bin/node`, `${release}/setup/built-in.ts`, path.dirname(moved(files.image.path))],
  }
}

export function keepOnlyAssets(target: Target, kept: GuestFiles[]): void {
  const names = kept.flatMap(foldersOf).map((folder) => path.basename(folder))
  // hostd builds the other templates' images here, and names each after the base's.
  const isTemplate = (name: string): boolean => kept.some(({ image }) => name.includes(image.sha256.slice(0, 12)))
  for (const name of fs.readdirSync(target.at(PATHS.assets)))
    if (!names.includes(name) && !isTemplate(name)) fs.rmSync(target.at(PATHS.assets, name), { recursive: true })
}
