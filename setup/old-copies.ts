import fs from 'node:fs'
import path from 'node:path'

/** Marks a folder as an installed package's copy. It is touched at each start. */
export const USE_STAMP = 'dist/copy.stamp'
const KEPT_MS = 7 * 86_400_000

function readCommandLines(): string[] {
  return fs.globSync('/proc/[0-9]*/cmdline').map((file) => {
    try {
      return fs.readFileSync(file, 'utf8')
    } catch {
      // The process has ended.
      return ''
    }
  })
}

/** Removes what a killed set-up left, and copies that nothing runs from or has started for a week. It needs the lock. */
export function removeOldCopies(parent: string): void {
  // Without /proc there is no telling what runs.
  const commandLines = fs.existsSync('/proc/self') ? readCommandLines() : null
  for (const entry of fs.readdirSync(parent, { withFileTypes: true })) {
    if (!entry.isDirectory()) continue
    const folder = path.join(parent, entry.name)
    const stamp = fs.statSync(path.join(folder, USE_STAMP), { throwIfNoEntry: false })
    const isRunning = commandLines?.some((text) => text.includes(`/${entry.name}`)) ?? true
    if (stamp && (isRunning || Date.now() - stamp.mtimeMs < KEPT_MS)) continue
    // The stamp goes first, so that half a copy is never taken for a whole one.
    fs.rmSync(path.join(folder, USE_STAMP), { force: true })
    fs.rmSync(folder, { recursive: true })
  }
}
