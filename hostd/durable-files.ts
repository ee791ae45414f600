import { type Hash, randomUUID } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'

const SCRATCH_PREFIX = 'scratch-'
const HASH_STEP_BYTES = 1 << 20

/** A name for unfinished work, which `removeScratch` clears away after a crash. */
export function scratchPath(folder: string): string {
  return path.join(folder, SCRATCH_PREFIX + randomUUID())
}

export function remove(target: string): Promise<void> {
  return fs.promises.rm(target, { recursive: true, force: true })
}

export async function removeScratch(folder: string): Promise<void> {
  const names = fs.readdirSync(folder).filter((name) => name.startsWith(SCRATCH_PREFIX))
  await Promise.all(names.map((name) => remove(path.join(folder, name))))
}

/** Scratch space that is gone at the end of the block, unless it was renamed. */
export function scratch(folder: string): AsyncDisposable & { path: string } {
  const name = scratchPath(folder)
  return { path: name, [Symbol.asyncDispose]: () => remove(name) }
}

export async function flush(target: string): Promise<void> {
  await using handle = await fs.promises.open(target, 'r')
  await handle.sync()
}

/** After a crash or a power cut the file has its old content or the new, whole. */
export async function replaceFile(file: string, content: string): Promise<void> {
  await using draft = scratch(path.dirname(file))
  await fs.promises.writeFile(draft.path, content, { mode: 0o600, flush: true })
  await fs.promises.rename(draft.path, file)
  await flush(path.dirname(file))
}

export function hasErrno(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code))
}

/** For files named by their content: one that is already there is the same. */
export function linkIfAbsent(source: string, target: string): void {
  try {
    fs.linkSync(source, target)
  } catch (error) {
    if (!hasErrno(error, 'EEXIST')) throw error
  }
}

/** Through one buffer, since the allocator would keep the memory of many. */
export async function addToHash(hash: Hash, file: string): Promise<Hash> {
  await using handle = await fs.promises.open(file, 'r')
  const buffer = Buffer.allocUnsafe(HASH_STEP_BYTES)
  for (;;) {
    const { bytesRead } = await handle.read(buffer)
    if (bytesRead === 0) return hash
    hash.update(buffer.subarray(0, bytesRead))
  }
}

export function readIfPresent(file: string): string | null {
  try {
    return fs.readFileSync(file, 'utf8')
  } catch (error) {
    // ESRCH is how /proc reports a process that ended while its file was being read.
    if (hasErrno(error, 'ENOENT', 'ESRCH')) return null
    throw error
  }
}

export function allocatedBytes(file: string): number {
  return (fs.statSync(file, { throwIfNoEntry: false })?.blocks ?? 0) * 512
}
