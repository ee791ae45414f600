import { z } from 'zod'
import { base64Length } from './bytes.ts'
import { Cmd, Exec, Exit, InputText, Seconds } from './exec.ts'
import { ANY_COUNT, Flag, integer, queryInteger, Time } from './fields.ts'
import { LIMITS } from './limits.ts'
import { signalNumber } from './signals.ts'

export const Window = z
  .strictObject({ rows: integer(LIMITS.window), cols: integer(LIMITS.window) })
  .meta({ id: 'Window' })
export type Window = z.infer<typeof Window>

export const DEFAULT_WINDOW: Window = { rows: 24, cols: 80 }

export const StartFields = z.strictObject({
  ...Exec.shape,
  cmd: Cmd.optional().meta({ description: 'With pty it may be left out, for a shell.' }),
  pty: z
    .union([z.boolean(), Window], {
      error: `must be true, or {rows, cols} with each from ${LIMITS.window.min} to ${LIMITS.window.max}`,
    })
    .optional(),
  keepAwake: z.boolean().optional(),
  /** Like an exec, it is killed in a fork and by a rollback or a recovery. */
  foreground: z.boolean().optional(),
})

export const StartProcess = StartFields.refine(({ cmd, pty }) => cmd !== undefined || Boolean(pty), {
  path: ['cmd'],
  error: 'is required, unless pty asks for a shell',
}).meta({ id: 'StartProcess' })
export type StartProcess = z.infer<typeof StartProcess>

export const ProcessStatus = z
  .object({
    id: z.string(),
    state: z.enum(['running', 'exited']),
    ...Exit.shape,
    reason: Exit.shape.reason.nullable(),
    durationMs: z.number().nullable(),
  })
  .meta({ id: 'ProcessStatus' })
export type ProcessStatus = z.infer<typeof ProcessStatus>

export const Process = z
  .object({
    ...ProcessStatus.shape,
    pid: z.int(),
    cmd: z.string().meta({ description: 'Its first 500 bytes; empty for a shell.' }),
    user: z.string(),
    service: z.string().nullable(),
    pty: Window.nullable(),
    keepAwake: z.boolean(),
    generation: z.int(),
    outputBytes: z.int(),
    startedAt: Time,
  })
  .meta({ id: 'Process' })
export type Process = z.infer<typeof Process>

export const Generation = integer({ ...ANY_COUNT, min: 1 })

export const Wait = z
  .strictObject({ timeoutSeconds: Seconds.or(z.literal(0)).optional(), generation: Generation.optional() })
  .meta({ id: 'Wait' })

export const InputFields = z.strictObject({
  text: InputText.optional(),
  data: z
    .base64('must be base64; send plain text as "text"')
    .refine((data) => base64Length(data) <= LIMITS.stdinBytes, `must hold at most ${LIMITS.stdinBytes} bytes`)
    .optional(),
  eof: z.boolean().default(false),
})
export type InputFields = z.infer<typeof InputFields>

export const oneInput = z.refine<InputFields>(({ text, data }) => text === undefined || data === undefined, {
  path: ['data'],
  error: 'cannot be given with text',
})

export const Stdin = InputFields.check(oneInput).meta({ id: 'Stdin' })

export const SendSignal = z
  .strictObject({
    signal: z
      .union([z.string().max(20), z.int()])
      .refine((signal) => signalNumber(signal) !== null, 'must be a signal, such as "SIGTERM", "KILL" or 9')
      .default('SIGTERM'),
    tree: z.boolean().default(true).meta({ description: 'False spares its descendants.' }),
  })
  .meta({ id: 'SendSignal' })
export type SendSignal = z.infer<typeof SendSignal>

export const oneStart = z.refine<{ offset?: number; tailBytes?: number }>(
  ({ offset, tailBytes }) => offset === undefined || tailBytes === undefined,
  { path: ['tailBytes'], error: 'cannot be given with offset' },
)

export const OutputQuery = z
  .strictObject({
    offset: queryInteger(ANY_COUNT).optional(),
    tailBytes: queryInteger(ANY_COUNT).optional(),
    follow: Flag,
    passive: Flag.meta({ description: 'Follow without keeping the sandbox awake.' }),
    generation: queryInteger(ANY_COUNT).optional(),
  })
  .check(oneStart)

const Offset = z.int()

export const OutputLine = z
  .discriminatedUnion('type', [
    z.object({ type: z.enum(['stdout', 'stderr']), offset: Offset, data: z.base64() }),
    z.object({ type: z.literal('gap'), offset: Offset, bytes: z.int() }),
    z.object({ type: z.literal('resized'), ...Window.shape }),
    z.object({ type: z.literal('running'), offset: Offset }),
    z.object({ type: z.literal('exit'), ...Exit.shape }),
  ])
  .meta({ id: 'OutputLine' })
export type OutputLine = z.infer<typeof OutputLine>
