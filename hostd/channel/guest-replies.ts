// A guest is hostile, so every reply has a schema with bounds. Each gives the form that the API shows.
import { z } from 'zod'
import { CodeContext, CodeError } from '../../protocol/code.ts'
import type { Exit } from '../../protocol/exec.ts'
import { Port } from '../../protocol/fields.ts'
import { type DirEntry, type FileStatus, FileType, type Match } from '../../protocol/files.ts'
import { Change, type Inspection } from '../../protocol/guest-results.ts'
import { canonicalHost } from '../../protocol/host-names.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { type Process, Window } from '../../protocol/processes.ts'
import { type Service, ServiceState } from '../../protocol/services.ts'
import { LAST_SIGNAL, signalName } from '../../protocol/signals.ts'

/** The only errors that a guest can pass to a caller. */
const GuestErrorCode = z.enum([
  'invalid_request',
  'permission_denied',
  'file_not_found',
  'process_not_found',
  'service_not_found',
  'upload_not_found',
  'context_not_found',
  'execution_not_found',
  'file_conflict',
  'disk_full',
  'input_closed',
  'service_not_ready',
  'range_not_satisfiable',
  'result_expired',
  'port_closed',
  'too_large',
  'sandbox_busy',
  'guest_error',
])

export const GuestError = z.object({ code: GuestErrorCode, message: z.string() })
export const GuestReply = z.object({ result: z.unknown().optional(), error: GuestError.optional() })
export const NoResult = z.object({})

const Count = z.int().nonnegative()
const Id = z.string().max(63)
/** Longer than any that a system call takes, since a deep folder can be reached in steps. */
const LongPath = z.string().max(3 * LIMITS.pathBytes)

/** The instants that RFC 3339 can write. */
const TIME_RANGE_MS = { min: Date.parse('0000-01-01T00:00:00Z'), max: Date.parse('9999-12-31T23:59:59Z') }
const Instant = z
  .number()
  .transform((ms) => new Date(Math.min(TIME_RANGE_MS.max, Math.max(TIME_RANGE_MS.min, ms))).toISOString())

export const GuestExit = z
  .object({
    exitCode: Count.max(255).nullable(),
    signal: Count.max(LAST_SIGNAL).transform(signalName).nullable(),
    reason: z.enum(['exited', 'signaled', 'timeout', 'oom']),
    durationMs: Count,
  })
  .refine(({ reason, exitCode }) => (reason === 'exited') === (exitCode !== null))

/** Followed by stdout and stderr. */
export const GuestExecResult = z.object({
  exit: GuestExit,
  truncated: z.boolean(),
  stdoutBytes: Count.max(LIMITS.outputBytes),
})

export const GuestProcess = z
  .object({
    id: Id,
    pid: Count,
    cmd: z.string().max(600),
    user: Id,
    service: Id.transform((name) => name || null),
    pty: Window.nullable(),
    keepAwake: z.boolean(),
    outputBytes: Count,
    startedAtMs: Instant,
    exit: GuestExit.nullable(),
  })
  .transform(({ exit, startedAtMs: startedAt, ...rest }): Omit<Process, 'generation'> => ({
    ...rest,
    startedAt,
    state: exit ? 'exited' : 'running',
    ...(exit ?? { exitCode: null, signal: null, reason: null, durationMs: null }),
  }))

export const GuestOutputHead = z.object({ process: GuestProcess, offset: Count })

export const GuestWork = z.object({ keepAwake: z.boolean(), foregroundJob: z.boolean() })
export type GuestWork = z.infer<typeof GuestWork>

/** A guest whose root has hidden the figure says 0. */
export const GuestMemory = z.object({ usedBytes: z.int().positive() })

export const GuestService: z.ZodType<Service> = z.object({
  name: Id,
  state: ServiceState,
  ready: z.boolean(),
  port: Count.transform((port) => port || null),
  processId: Id.transform((id) => id || null),
  restarts: Count,
  lastExit: GuestExit.transform(({ exitCode, signal, reason }): Exit => ({ exitCode, signal, reason })).nullable(),
  error: z.string().transform((text) => text.slice(0, 1000) || null),
})

export const GuestExecution = z.object({ id: Id, context: Id, number: Count })
/** The size of a record bounds its texts. */
export const GuestCodeEnding = z.object({ error: CodeError.nullable(), truncated: z.boolean(), durationMs: Count })
export const GuestContext = CodeContext.extend({ name: Id, cwd: LongPath, processId: Id.transform((id) => id || null) })

export const GuestExtent = z.object({ size: Count, offset: Count, length: Count })

const EntryFields = z.object({
  name: LongPath,
  type: FileType,
  size: z.number().nonnegative(),
  mode: Count.max(0o7777),
  modifiedAtMs: Instant,
})

export const GuestEntry = EntryFields.transform(({ modifiedAtMs, ...rest }): DirEntry => ({
  ...rest,
  modifiedAt: modifiedAtMs,
}))

export const GuestStatus = EntryFields.extend({
  path: LongPath,
  uid: Count,
  gid: Count,
  linkTarget: LongPath,
}).transform(({ modifiedAtMs, linkTarget, ...rest }): FileStatus => ({
  ...rest,
  modifiedAt: modifiedAtMs,
  linkTarget: linkTarget || null,
}))

export const GuestInspection = EntryFields.extend({
  path: LongPath,
  owner: z.string().max(256),
  group: z.string().max(256),
  destination: GuestEntry.nullable(),
  attributes: z.record(z.string(), z.string()),
}).transform(({ modifiedAtMs, ...rest }): Inspection => ({ ...rest, modifiedAt: modifiedAtMs }))

export const GuestMatch: z.ZodType<Match> = z.object({
  path: LongPath,
  line: Count,
  column: Count,
  text: z.string().max(600),
})

export const GuestChange = z.object({
  path: LongPath.startsWith('/'),
  change: z.enum(['added', 'changed', 'removed']),
  type: FileType,
  hasText: z.boolean(),
})

export const GuestResident = z.object({ pid: Count, startTicks: Count, cmd: z.string().max(600), memoryBytes: Count })

export const GuestProgress = z.object({ id: Id, receivedBytes: Count })

export const GuestWatchHead = z.object({ id: z.string().regex(/^[a-z0-9]{1,32}$/), seq: Count })

export const GuestFileEvent = Change.extend({ seq: Count, path: LongPath })

/** Heads a stream that the guest opens. `host` is the name that was looked up, or else the address. */
export const GuestDestination = z.object({ host: z.string().transform(canonicalHost).pipe(z.string()), port: Port })
