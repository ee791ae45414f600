// An installed package may be read-only, and has none of the platform's npm packages. So it runs from a copy that
// is laid out like a checkout.
import { createHash } from 'node:crypto'
import fs from 'node:fs'
import path from 'node:path'
import { lock } from './lock.ts'
import { removeOldCopies, USE_STAMP } from './old-copies.ts'
import { installNpmPackages, progress } from './shell.ts'

/** What only the checks and tests use. */
const DEVELOPMENT_ONLY =
  /^(@e2b\/.*|@types\/.*|@xterm\/headless|@cloudflare\/workers-types|drizzle-kit|e2b|fast-check|oxlint.*|playwright-core|prettier|typescript|vitest)$/

function filesOf(root: string, folder = ''): string[] {
  return fs.readdirSync(path.join(root, folder), { withFileTypes: true }).flatMap((entry) => {
    const name = path.join(folder, entry.name)
    if (entry.name === 'node_modules') return []
    return entry.isDirectory() ? filesOf(root, name) : [name]
  })
}

function hashOf(root: string, files: string[]): string {
  const hash = createHash('sha256')
  for (const name of files) {
    const content = fs.readFileSync(path.join(root, name))
    hash.update(`${name}\0${content.length}\0`).update(content)
  }
  return hash.digest('hex').slice(0, 20)
}

function fill(copy: string, installed: string, files: string[]): void {
  for (const name of files) {
    const [from, to] = [path.join(installed, name), path.join(copy, name)]
    fs.mkdirSync(path.dirname(to), { recursive: true })
    fs.writeFileSync(to, fs.readFileSync(from), { mode: fs.statSync(from).mode & 0o100 ? 0o755 : 0o644 })
  }
  fs.renameSync(path.join(copy, 'dist/package-lock.json'), path.join(copy, 'package-lock.json'))
  const manifest = path.join(copy, 'package.json')
  const { devDependencies, ...fields } = JSON.parse(fs.readFileSync(manifest, 'utf8'))
  const needed = Object.entries(devDependencies).filter(([name]) => !DEVELOPMENT_ONLY.test(name))
  fs.writeFileSync(manifest, JSON.stringify({ ...fields, devDependencies: Object.fromEntries(needed) }, null, 2))
  installNpmPackages(copy)
  fs.writeFileSync(path.join(copy, USE_STAMP), '')
}

function markUsed(copy: string): boolean {
  const stamp = path.join(copy, USE_STAMP)
  if (!fs.existsSync(stamp)) return false
  fs.utimesSync(stamp, new Date(), new Date())
  return true
}

/** Returns the package's copy in `parent`, which is named for its content, and appears whole or not at all. */
export function ensureCopy(installed: string, parent: string): string {
  fs.mkdirSync(parent, { recursive: true })
  if (fs.realpathSync(parent).split(path.sep).includes('node_modules'))
    throw new Error('Node runs no TypeScript under node_modules. Set CATNAP_CACHE to a folder outside it.')
  const files = filesOf(installed).toSorted()
  const copy = path.join(parent, hashOf(installed, files))
  if (markUsed(copy)) return copy

  using _lock = lock(path.join(parent, 'lock'))
  if (markUsed(copy)) return copy
  removeOldCopies(parent)
  progress(`copying catnap to ${copy}, once for this version`)
  using scratch = fs.mkdtempDisposableSync(path.join(parent, 'partial-'))
  const draft = path.join(scratch.path, 'catnap')
  fill(draft, installed, files)
  fs.renameSync(draft, copy)
  return copy
}
