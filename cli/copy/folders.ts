// Local folders to and from tar.
import fs from 'node:fs'
import path from 'node:path'
import * as tar from 'tar'

const BLOCK_BYTES = 512

/** As in a sandbox: a pattern without a slash inside matches a name at any depth, and `*` matches a leading dot. */
function isExcluded(relative: string, patterns: string[]): boolean {
  const undot = (text: string): string => text.replaceAll(/(?<=^|[/{,])\./g, '\u2024')
  return patterns.some((pattern) => {
    const bare = pattern.replace(/\/+$/, '')
    const subject = bare.includes('/') ? relative : path.basename(relative)
    // Node takes a backslash for a slash, so an escaped character goes in brackets.
    const rooted = bare.replace(/^\.?\/+/, '').replaceAll(/\\([*?[\]])/g, '[$1]')
    return path.matchesGlob(subject, rooted) || path.matchesGlob(undot(subject), undot(rooted))
  })
}

/** `bytes` is about the archive's size. Sockets, pipes and devices are left out, and what `isWanted` refuses. */
export function packFolder(
  folder: string,
  exclude: string[] = [],
  isWanted: (relative: string, isFolder: boolean) => boolean = () => true,
): { archive: AsyncIterable<Uint8Array>; bytes: number } {
  // The prefix also keeps a name that starts with "@" from meaning another archive.
  const names = ['.']
  let bytes = 2 * BLOCK_BYTES
  for (const name of names) {
    const status = fs.lstatSync(`${folder}/${name}`)
    bytes += BLOCK_BYTES * (1 + (status.isFile() ? Math.ceil(status.size / BLOCK_BYTES) : 0))
    if (!status.isDirectory()) continue
    for (const entry of fs.readdirSync(`${folder}/${name}`, { withFileTypes: true })) {
      const isPlain = entry.isFile() || entry.isDirectory() || entry.isSymbolicLink()
      const relative = path.join(name, entry.name)
      if (isPlain && !isExcluded(relative, exclude) && isWanted(relative, entry.isDirectory()))
        names.push(`${name}/${entry.name}`)
    }
  }
  // Not begun until it is read, since nobody would hear of a failure before that.
  async function* archive(): AsyncGenerator<Uint8Array> {
    yield* tar.create({ cwd: folder, noDirRecurse: true, strict: true }, names)
  }
  return { archive: archive(), bytes }
}

function placeLink(root: string, name: string, target: string): void {
  const link = path.resolve(root, name)
  const parent = path.dirname(link)
  if (!link.startsWith(path.join(root, path.sep)) || fs.realpathSync(parent) !== parent)
    throw new Error(`The sandbox sent a link, ${JSON.stringify(name)}, that lies outside the folder.`)
  fs.rmSync(link, { force: true })
  fs.symlinkSync(target, link)
}

/** A link that is there is never followed: it is replaced, unless a folder would take its place. */
function merge(from: string, to: string): void {
  for (const entry of fs.readdirSync(from, { withFileTypes: true })) {
    const [source, target] = [path.join(from, entry.name), path.join(to, entry.name)]
    const existing = fs.lstatSync(target, { throwIfNoEntry: false })
    if (existing && existing.isDirectory() !== entry.isDirectory())
      throw new Error(
        `${JSON.stringify(target)} is a folder on one side and not on the other. Remove it, or copy elsewhere.`,
      )
    if (existing?.isDirectory()) merge(source, target)
    else fs.renameSync(source, target)
  }
}

/**
 * Nothing in the folder changes until the whole archive is here. It comes from a guest, so nothing is written
 * outside the folder, and links are made last.
 */
export async function unpackFolder(archive: AsyncIterable<Uint8Array>, folder: string): Promise<void> {
  fs.mkdirSync(folder, { recursive: true })
  using draft = fs.mkdtempDisposableSync(path.join(fs.realpathSync(folder), '.catnap-'))
  const links = new Map<string, string>()
  const filter = (name: string, entry: tar.ReadEntry): boolean => {
    if (entry.type === 'SymbolicLink') links.set(name, entry.linkpath ?? '')
    return entry.type !== 'SymbolicLink'
  }
  await tar.extract({ input: archive, cwd: draft.path, strict: true, preserveOwner: false, filter })
  for (const [name, target] of links) placeLink(draft.path, name, target)
  merge(draft.path, folder)
}
