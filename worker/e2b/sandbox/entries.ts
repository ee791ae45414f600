// Files as E2B's clients have them described.
import { z } from 'zod'
import { listOf, Path } from '../../../protocol/fields.ts'
import { Inspection } from '../../../protocol/guest-results.ts'
import { ApiError } from '../../../protocol/errors.ts'
import type { Rpc } from './rpc.ts'

/** The extended attributes that hold a file's metadata. */
export const METADATA_PREFIX = 'user.e2b.'

/** To E2B's clients an empty path is the home folder. */
export const EntryPath = z
  .string()
  .default('')
  .transform((path) => path || '.')
  .pipe(Path)

const TYPES = {
  file: 'FILE_TYPE_FILE',
  directory: 'FILE_TYPE_DIRECTORY',
  symlink: 'FILE_TYPE_SYMLINK',
  other: 'FILE_TYPE_UNSPECIFIED',
}
const LETTERS = { file: '-', directory: 'd', symlink: 'L', other: '?' }

function permissionsOf({ type, mode }: Inspection): string {
  return (
    LETTERS[type] + 'rwxrwxrwx'.replaceAll(/./g, (letter, index: number) => (mode & (0o400 >> index) ? letter : '-'))
  )
}

/** A link has the type and the mode of what it leads to. */
function entryOf(found: Inspection): object {
  const { name, path, size, owner, group, modifiedAt, destination, attributes } = found
  const { type, mode } = destination ?? found
  const metadata = Object.entries(attributes).flatMap(([key, value]) =>
    key.startsWith(METADATA_PREFIX) ? [[key.slice(METADATA_PREFIX.length), value]] : [],
  )
  return {
    name,
    path,
    type: TYPES[type],
    size: String(size),
    mode: mode & 0o777,
    permissions: permissionsOf(found),
    owner,
    group,
    modifiedTime: modifiedAt,
    symlinkTarget: destination?.name,
    metadata: Object.fromEntries(metadata),
  }
}

/** What is in a folder, down to a depth. At 0 it is the path itself. */
export async function entriesAt({ sandbox, user }: Rpc, path: string, depth: number): Promise<object[]> {
  const reply = await sandbox.download({ op: 'inspect', target: { path, user }, depth })
  const listing = await reply.json().catch((cause: unknown) => {
    throw new ApiError('unavailable', 'The listing was cut off. Try again.', { cause })
  })
  return listOf(Inspection).parse(listing).items.map(entryOf)
}

export async function entryAt(rpc: Rpc, path: string): Promise<object | undefined> {
  return (await entriesAt(rpc, path, 0))[0]
}
