import { z } from 'zod'
import { ANY_COUNT, Flag, integer, listOf, Path, queryInteger, systemText, Time, UserName } from './fields.ts'
import { LIMITS } from './limits.ts'

export const FileQuery = z.strictObject({ path: Path, user: UserName.optional() })
export type FileQuery = z.infer<typeof FileQuery>

const OctalMode = z
  .string()
  .regex(/^0?[0-7]{3,4}$/, 'must be octal digits, such as "755"')
  .transform((digits) => Number.parseInt(digits, 8))

/** A larger number is most likely octal digits without their quotes. */
const Mode = z.union([OctalMode, z.int({ abort: true }).min(0, { abort: true }).max(0o777, { abort: true })], {
  error: 'must be octal digits in a string, such as "755", or up to 511 the number that they stand for',
})

const Pattern = systemText(LIMITS.patternBytes).min(1, 'must not be empty')
export const Patterns = z.array(Pattern).max(LIMITS.patternCount).default([])

export const RemoveQuery = FileQuery.extend({ recursive: Flag })
export const WriteQuery = FileQuery.extend({ mode: OctalMode.optional() })
export const StatQuery = FileQuery.extend({ follow: Flag })
export const PackQuery = FileQuery.extend({ exclude: Patterns })

export const MakeFolder = FileQuery.extend({ mode: Mode.optional() }).meta({ id: 'MakeFolder' })
export const ChangeMode = FileQuery.extend({ mode: Mode, recursive: z.boolean().default(false) }).meta({
  id: 'ChangeMode',
})
export const Move = z
  .strictObject({ from: Path, to: Path, overwrite: z.boolean().default(false), user: FileQuery.shape.user })
  .meta({ id: 'Move' })

export const GlobQuery = PackQuery.extend({
  path: Path.default('.'),
  pattern: Pattern,
  limit: queryInteger(LIMITS.foundItems).default(10_000),
})
export const SearchQuery = GlobQuery.extend({
  regex: Flag,
  ignoreCase: Flag,
  include: Patterns,
  limit: queryInteger(LIMITS.foundItems).default(1000),
})

export const Cursor = z.string().regex(/^[a-z0-9]{1,32}\.\d{1,15}$/, 'must be the cursor of an earlier event')
export const WatchQuery = PackQuery.extend({ recursive: z.stringbool().default(true), cursor: Cursor.optional() })

export const BeginUpload = MakeFolder.extend({
  tar: z.boolean().default(false).meta({ description: 'It is an archive, to be unpacked in the folder at path.' }),
}).meta({ id: 'BeginUpload' })
export const PartQuery = z.strictObject({ offset: queryInteger(ANY_COUNT) })
export const CompleteUpload = z.strictObject({ size: integer(ANY_COUNT) }).meta({ id: 'CompleteUpload' })
export const Upload = z.object({ id: z.string(), receivedBytes: z.int() }).meta({ id: 'Upload' })
export type Upload = z.infer<typeof Upload>

export const FileType = z.enum(['file', 'directory', 'symlink', 'other'])

export const DirEntry = z
  .object({
    name: z.string(),
    type: FileType,
    size: z.number(),
    mode: z.int().meta({ description: 'Permission bits; 420 is 0644.' }),
    modifiedAt: Time,
  })
  .meta({ id: 'DirEntry' })
export type DirEntry = z.infer<typeof DirEntry>

export const Dir = listOf(DirEntry)

export const FileStatus = z
  .object({ ...DirEntry.shape, path: z.string(), uid: z.int(), gid: z.int(), linkTarget: z.string().nullable() })
  .meta({ id: 'FileStatus' })
export type FileStatus = z.infer<typeof FileStatus>

export const Omissions = z.object({
  truncated: z.boolean().meta({ description: 'The limit, or 55 seconds, came before the end.' }),
  skipped: z.int().nonnegative().meta({ description: 'Files and folders that could not be read.' }),
})
export type Found<Item> = { items: Item[] } & z.infer<typeof Omissions>

export const Globbed = Dir.extend(Omissions.shape)

export const Match = z
  .object({ path: z.string(), line: z.int(), column: z.int(), text: z.string() })
  .meta({ id: 'Match' })
export type Match = z.infer<typeof Match>
export const Matches = listOf(Match).extend(Omissions.shape)

export const WatchLine = z
  .discriminatedUnion('type', [
    z.object({ type: z.literal('watching'), cursor: z.string() }),
    z.object({ type: z.literal('overflow'), cursor: z.string() }),
    z.object({
      type: z.literal('file'),
      change: z.enum(['created', 'changed', 'removed']),
      path: z.string(),
      isDirectory: z.boolean(),
      cursor: z.string(),
    }),
    z.object({ type: z.literal('end') }),
  ])
  .meta({ id: 'WatchLine' })
export type WatchLine = z.infer<typeof WatchLine>

export interface ByteRange {
  first: number | null
  last: number | null
}

/** One range of a `Range` header. HTTP lets a server ignore any other form and send the whole file. */
export function parseRange(header: string | undefined): ByteRange | null {
  const [, from, to] = /^bytes=(\d{0,15})-(\d{0,15})$/i.exec(header?.trim() ?? '') ?? []
  const [first, last] = [from ? Number(from) : null, to ? Number(to) : null]
  if (first === null ? last === null : last !== null && last < first) return null
  return { first, last }
}
