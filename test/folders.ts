// The checkout, and the folders that tests make.
import fs from 'node:fs'
import path from 'node:path'
import { onTestFinished } from 'vitest'

export const ROOT = path.resolve(import.meta.dirname, '..')

/** In the cache, so that the guest's image can be linked into it. */
export function newFolder() {
  const folder = fs.mkdtempSync(path.join(process.env.CATNAP_CACHE, 'test-'))
  onTestFinished(() => fs.rmSync(folder, { recursive: true, force: true }))
  return folder
}

export function writeFiles(folder, files) {
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(folder, name)), { recursive: true })
    fs.writeFileSync(path.join(folder, name), content)
  }
  return folder
}
