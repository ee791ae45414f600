import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import type { GuestFile } from '../protocol/guest-files.ts'
import { projectRoot } from './shell.ts'

/** A hash of the project's files that match the patterns. */
export function hashSources(patterns: string[], exclude: string[] = []): string {
  const hash = createHash('sha256')
  for (const name of fs.globSync(patterns, { cwd: projectRoot, exclude }).toSorted()) {
    if (fs.statSync(path.join(projectRoot, name)).isDirectory()) continue
    const content = fs.readFileSync(path.join(projectRoot, name))
    hash.update(`${name}\0${content.length}\0`).update(content)
  }
  return hash.digest('hex').slice(0, 20)
}

/** Builds a folder unless it exists. It appears whole or not at all, also when two set-ups race. */
export async function buildOnce(folder: string, build: (scratch: string) => void | Promise<void>): Promise<string> {
  if (fs.existsSync(folder)) return folder
  const scratch = fs.mkdtempSync(`${folder}.partial-`)
  try {
    await build(scratch)
    fs.chmodSync(scratch, 0o755)
    if (!fs.existsSync(folder)) fs.renameSync(scratch, folder)
  } finally {
    fs.rmSync(scratch, { recursive: true, force: true })
  }
  return folder
}

/** Runs a step inside the checkout unless its stamp file already holds this key. */
export async function refresh(stamp: string, key: string, step: () => void | Promise<void>): Promise<void> {
  const file = path.join(projectRoot, stamp)
  if (fs.existsSync(file) && fs.readFileSync(file, 'utf8') === key) return
  await step()
  fs.writeFileSync(file, key)
}

export async function recordHash(file: string): Promise<void> {
  const hash = createHash('sha256')
  for await (const chunk of fs.createReadStream(file)) hash.update(chunk)
  fs.chmodSync(file, 0o444)
  fs.writeFileSync(`${file}.sha256`, hash.digest('hex'))
}

export function describeFile(file: string): GuestFile {
  return { path: file, sha256: fs.readFileSync(`${file}.sha256`, 'utf8') }
}
