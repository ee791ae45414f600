import { z } from 'zod'
import { Cmd } from './exec.ts'
import { Env, Flag, FutureTime, integer, Labels, Name, PageQuery, Path, Time, UserName } from './fields.ts'
import { FileType } from './files.ts'
import { idPattern } from './ids.ts'
import { LIMITS } from './limits.ts'
import { Reference } from './mounts.ts'
import { Size } from './sandboxes.ts'

const Expiry = FutureTime.nullable().meta({ description: 'Null for never. By default in 30 days.' })

export const CreateCheckpoint = z
  .strictObject({
    name: Name.nullable().default(null),
    expiresAt: Expiry.optional(),
    diskOnly: z.boolean().default(false),
  })
  .meta({ id: 'CreateCheckpoint' })
export type CreateCheckpoint = z.infer<typeof CreateCheckpoint>

export const PatchCheckpoint = z
  .strictObject({ name: Name.nullish(), expiresAt: Expiry.optional() })
  .meta({ id: 'PatchCheckpoint' })
export type PatchCheckpoint = z.infer<typeof PatchCheckpoint>

export const Checkpoint = z
  .object({
    id: z.string(),
    name: z.string().nullable(),
    sandboxId: z.string(),
    diskOnly: z.boolean(),
    ...Size.shape,
    region: z.string(),
    volumes: z.array(z.string()),
    storedBytes: z.number().meta({ description: 'Beyond its template, uncompressed. Other snapshots may share them.' }),
    capturedAt: Time,
    createdAt: Time,
    expiresAt: Time.nullable(),
  })
  .meta({ id: 'Checkpoint' })
export type Checkpoint = z.infer<typeof Checkpoint>

export const CheckpointQuery = PageQuery.extend({
  sandbox: z.string().regex(idPattern('sandbox'), "must be a sandbox's id").optional(),
})
export type CheckpointQuery = z.infer<typeof CheckpointQuery>

export const Rollback = z.strictObject({ checkpoint: Reference }).meta({ id: 'Rollback' })

export const Hook = z.strictObject({
  cmd: Cmd,
  cwd: Path.optional(),
  user: UserName.optional(),
  timeoutSeconds: z.number().positive().max(LIMITS.hookSeconds.max).default(LIMITS.hookSeconds.byDefault),
})
export type Hook = z.infer<typeof Hook>

/** Variables and labels are added to the parent's. */
export const Copy = z.strictObject({
  name: Name.nullable().default(null),
  env: Env.default({}),
  labels: Labels.default({}),
  ephemeral: z.boolean().optional(),
})
export type Copy = z.infer<typeof Copy>

export const Fork = z
  .strictObject({
    count: integer(LIMITS.forkCopies).optional(),
    copies: z.array(Copy).min(LIMITS.forkCopies.min).max(LIMITS.forkCopies.max).optional(),
    standby: z.boolean().default(false).meta({ description: 'The copies take no host until they are called.' }),
    hook: Hook.optional().meta({ description: 'Runs in each copy while the inherited processes are still stopped.' }),
  })
  .refine(({ count, copies }) => count === undefined || copies === undefined, 'give count or copies, not both')
  .meta({ id: 'Fork' })
export type Fork = z.infer<typeof Fork>
export type ForkInput = z.input<typeof Fork>

export const DiffQuery = z.strictObject({
  from: Reference,
  to: Reference.optional(),
  path: Path.startsWith('/', 'must be an absolute path').default('/'),
  patches: Flag,
  processes: z.stringbool().default(true),
})
export type DiffQuery = z.infer<typeof DiffQuery>

const Change = z.enum(['added', 'changed', 'removed'])

export const FileChange = z
  .object({
    path: z.string(),
    change: Change,
    type: FileType,
    patch: z
      .string()
      .nullable()
      .optional()
      .meta({ description: 'A unified diff. Null if it is not text, or too large.' }),
  })
  .meta({ id: 'FileChange' })
export type FileChange = z.infer<typeof FileChange>

export const ProcessChange = z
  .object({
    pid: z.int(),
    cmd: z.string(),
    change: z.enum([...Change.options, 'unchanged']),
    memoryBytesBefore: z.number().nullable(),
    memoryBytesAfter: z.number().nullable(),
  })
  .meta({ id: 'ProcessChange' })
export type ProcessChange = z.infer<typeof ProcessChange>

export const Diff = z
  .object({
    items: z.array(FileChange),
    truncated: z.boolean(),
    processes: z.array(ProcessChange).nullable().meta({ description: 'Null if not asked for, or not restorable.' }),
  })
  .meta({ id: 'Diff' })
export type Diff = z.infer<typeof Diff>
