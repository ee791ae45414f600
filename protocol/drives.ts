import { z } from 'zod'
import { byteLength, Flag, Name, PageQuery, Path, Time } from './fields.ts'
import { WriteQuery } from './files.ts'
import { LIMITS } from './limits.ts'

/** A file is stored in pieces of this size. guest/drive/client.go has the same number. */
export const DRIVE_CHUNK_BYTES = 1 << 20
export const ROOT_NODE = 1

export const CreateDrive = z.strictObject({ name: Name }).meta({ id: 'CreateDrive' })

export const Drive = z.object({ id: z.string(), name: z.string(), createdAt: Time }).meta({ id: 'Drive' })
export type Drive = z.infer<typeof Drive>

export const DriveStatus = Drive.extend({ entries: z.int(), bytes: z.number(), mountedBy: z.int() }).meta({
  id: 'DriveStatus',
})
export type DriveStatus = z.infer<typeof DriveStatus>

export const DriveFileQuery = z.strictObject({ path: Path })
export const DriveWriteQuery = DriveFileQuery.extend({ mode: WriteQuery.shape.mode })
export const DriveRemoveQuery = DriveFileQuery.extend({ recursive: Flag })
export const DriveDirQuery = z.strictObject({
  path: Path.default('/'),
  limit: PageQuery.shape.limit.unwrap().default(LIMITS.pageSize),
  cursor: z.string().max(LIMITS.driveNameBytes).optional(),
})

export const EntryName = z
  .string()
  .refine((name) => /^[^/\0]+$/.test(name) && name !== '.' && name !== '..', 'must be the name of a file')
  .refine((name) => byteLength(name) <= LIMITS.driveNameBytes, `must be at most ${LIMITS.driveNameBytes} bytes`)

export const ChunkId = z.string().regex(/^[a-z2-7]{20}$/)
const NodeId = z.int().positive()
const Permissions = z.int().min(0).max(0o7777)
const Instant = z.int().min(0).max(Date.parse('9999-12-31T23:59:59Z'))
const Place = { parent: NodeId, name: EntryName }

/** An empty text stands for a piece of zeros. */
const Content = {
  size: z.int().min(0).max(LIMITS.driveFileBytes),
  chunks: z.array(ChunkId.or(z.literal(''))).max(LIMITS.driveFileBytes / DRIVE_CHUNK_BYTES),
}

/** What a guest asks of a drive. guest/drive/client.go mirrors it. */
export const DriveRead = z.discriminatedUnion('op', [
  z.object({ op: z.literal('lookup'), ...Place }),
  z.object({ op: z.enum(['stat', 'open']), id: NodeId }),
  z.object({ op: z.literal('list'), id: NodeId, after: z.string().max(LIMITS.driveNameBytes) }),
])
export type DriveRead = z.infer<typeof DriveRead>

export const DriveChange = z.discriminatedUnion('op', [
  z.object({
    op: z.literal('create'),
    ...Place,
    type: z.enum(['file', 'directory', 'symlink']),
    mode: Permissions,
    target: Path.optional(),
  }),
  z.object({ op: z.enum(['unlink', 'rmdir']), ...Place }),
  z.object({ op: z.literal('rename'), ...Place, toParent: NodeId, toName: EntryName, replace: z.boolean() }),
  z.object({ op: z.literal('touch'), id: NodeId, mode: Permissions.optional(), modifiedAtMs: Instant.optional() }),
  z.object({ op: z.literal('commit'), id: NodeId, ...Content, modifiedAtMs: Instant, ifVersion: z.int().optional() }),
])
export type DriveChange = z.infer<typeof DriveChange>

export interface DriveNode {
  id: number
  name: string
  type: 'file' | 'directory' | 'symlink'
  mode: number
  size: number
  modifiedAtMs: number
  /** Rises with each change of content. */
  version: number
  target: string
}

/** Heads a stream that a guest opens to a drive. A JSON call or the bytes of a chunk follow. */
export const DriveHead = z.object({
  drive: z.string().max(30),
  /** The guest's idea of which sandbox and generation it is, by which a copy's old requests are told apart. */
  life: z.string().max(50),
  op: z.enum(['read', 'change', 'getChunk', 'putChunk']),
  /** The chunk to get, or for a change a name that its repeats share. */
  id: z.string().regex(/^[a-z2-7]{0,30}$/),
})
export type DriveHead = z.infer<typeof DriveHead>
