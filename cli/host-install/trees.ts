import { execFileSync } from 'node:child_process'
import fs from 'node:fs'
import path from 'node:path'

/** Relative paths. A package's own node_modules are left out. */
export function filesIn(folder: string): string[] {
  return fs
    .readdirSync(folder, { withFileTypes: true })
    .flatMap((entry) => {
      if (!entry.isDirectory()) return entry.isFile() ? entry.name : []
      if (entry.name === 'node_modules') return []
      return filesIn(path.join(folder, entry.name)).map((name) => path.join(entry.name, name))
    })
    .toSorted()
}

/** The copy is this user's alone to change, whoever could change the original. */
export function copyFile(source: string, target: string): void {
  fs.mkdirSync(path.dirname(target), { recursive: true })
  fs.copyFileSync(source, target, fs.constants.COPYFILE_FICLONE)
  const { uid, gid } = fs.statSync(path.dirname(target))
  fs.chownSync(target, uid, gid)
  fs.chmodSync(target, fs.statSync(source).mode & 0o755)
}

/** Builds a folder unless it exists. It appears whole or not at all, also after a power cut. */
export function buildWhole(folder: string, build: (draft: string) => void): void {
  if (fs.existsSync(folder)) return
  fs.mkdirSync(path.dirname(folder), { recursive: true })
  using draft = fs.mkdtempDisposableSync(path.join(path.dirname(folder), 'draft-'))
  build(draft.path)
  fs.chmodSync(draft.path, 0o755)
  execFileSync('sync', ['--file-system', draft.path])
  fs.renameSync(draft.path, folder)
}
