import type { DirEntry, Files } from '../../sdk/index.ts'

export const MAX_SHOWN_BYTES = 256 << 10

export type Place = { path: string } & (
  | { type: 'folder'; entries: DirEntry[] }
  /** `text` is null for a file that is not text. */
  | { type: 'file'; size: number; text: string | null }
)

export function below(folder: string, name: string): string {
  return `${folder.replace(/\/$/, '')}/${name}`
}

/** Each folder from the root down to the path, and the path itself. */
export function crumbsOf(path: string): { name: string; path: string }[] {
  const names = path.split('/').filter(Boolean)
  return [
    { name: '/', path: '/' },
    ...names.map((name, index) => ({ name, path: `/${names.slice(0, index + 1).join('/')}` })),
  ]
}

/** Wakes the sandbox. */
export async function visit(files: Files, wanted: string): Promise<Place> {
  const { path, type, size } = await files.stat(wanted, { follow: true })
  if (type === 'directory') {
    const rank = (entry: DirEntry): number => (entry.type === 'directory' ? 0 : 1)
    const entries = (await files.list(path)).toSorted((a, b) => rank(a) - rank(b) || a.name.localeCompare(b.name))
    return { type: 'folder', path, entries }
  }
  if (type !== 'file') throw new Error(`${path} is a device, a pipe or a socket, which cannot be shown.`)
  const start =
    size === 0 ? new Uint8Array() : await files.read(path, { range: { first: 0, last: MAX_SHOWN_BYTES - 1 } })
  return { type: 'file', path, size, text: start.includes(0) ? null : new TextDecoder().decode(start) }
}
