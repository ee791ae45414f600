// What the Worker reads in those of the agent's answers that no route of the API passes on as they are.
import { z } from 'zod'
import { DirEntry, type WatchLine } from './files.ts'

export const Inspection = z.object({
  ...DirEntry.shape,
  path: z.string(),
  owner: z.string(),
  group: z.string(),
  /** What a link leads to in the end. Its name is its whole path. */
  destination: DirEntry.nullable(),
  /** Extended attributes of the namespace `user`. */
  attributes: z.record(z.string(), z.string()),
})
export type Inspection = z.infer<typeof Inspection>

export const Written = z.object({ path: z.string() })
export const Edited = z.object({ count: z.int() })
export const Note = z.object({ pid: z.int(), note: z.string() })

export const Change = z.object({
  change: z.enum(['created', 'changed', 'removed', 'overflow']),
  path: z.string(),
  isDirectory: z.boolean(),
  detail: z.enum(['moved', 'attributes']).optional(),
})
export type Change = z.infer<typeof Change>

/** `path` is the watched folder's. */
export const Polled = z.object({ path: z.string(), items: z.array(Change) })

export type DetailedWatchLine = WatchLine & Pick<Change, 'detail'>

const Bytes = z.int().nonnegative()

export const GuestSample = z.object({
  atMs: z.int().min(0).max(8e15),
  cpuPercent: z.number().min(0).max(100),
  memoryBytes: Bytes,
  usedMemoryBytes: Bytes,
  cachedBytes: Bytes,
  diskBytes: Bytes,
  usedDiskBytes: Bytes,
})
export type GuestSample = z.infer<typeof GuestSample>
