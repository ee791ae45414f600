import fs from 'node:fs'
import path from 'node:path'

/** Marks a folder as an installed package's copy. It is touched at each start. */
export const USE_STAMP = 'dist/copy.stamp'
const KEPT_MS = 7 * 86_400_000

/** The command lines of all processes, and the services that may start one. */
function readUsers(unitFolder: string): string[] {
  return fs.globSync(['/proc/[0-9]*/cmdline', path.join(unitFolder, '*.service')]).map((file) => {
    try {
      return fs.readFileSync(file, 'utf8')
    } catch {
      // The process has ended, or the unit is a link to nothing.
      return ''
    }
  })
}

/** Removes what a killed set-up left, and copies that nothing names or has started for a week. It needs the lock. */
export function removeOldCopies(parent: string, unitFolder = '/etc/systemd/system'): void {
  // Without /proc there is no telling what runs.
  const users = fs.existsSync('/proc/self') ? readUsers(unitFolder) : null
  for (const entry of fs.readdirSync(parent, { withFileTypes: true })) {
    if (!entry.isDirectory()) continue
    const folder = path.join(parent, entry.name)
    const stamp = fs.statSync(path.join(folder, USE_STAMP), { throwIfNoEntry: false })
    const isNamed = users?.some((text) => text.includes(`/${entry.name}`)) ?? true
    if (stamp && (isNamed || Date.now() - stamp.mtimeMs < KEPT_MS)) continue
    // The stamp goes first, so that half a copy is never taken for a whole one.
    fs.rmSync(path.join(folder, USE_STAMP), { force: true })
    fs.rmSync(folder, { recursive: true })
  }
}
