import { z } from 'zod'
import { byteLength, Env, Path, systemText, UserName } from './fields.ts'
import { LIMITS } from './limits.ts'

const Argument = systemText(LIMITS.argumentBytes)

const Argv = z
  .array(Argument)
  .max(LIMITS.argumentCount)
  .refine((argv) => Boolean(argv[0]), 'must start with the name of a program')
  .refine((argv) => byteLength(argv.join()) <= LIMITS.commandBytes, `must be at most ${LIMITS.commandBytes} bytes`)

export const Cmd = z.union([Argument.min(1, 'must not be empty'), Argv], {
  error: 'must be a string for bash, or an array of strings',
})
export type Cmd = z.infer<typeof Cmd>

export const InputText = z
  .string()
  .refine((text) => byteLength(text) <= LIMITS.stdinBytes, `must be at most ${LIMITS.stdinBytes} bytes; use a file`)

export const Seconds = z.number().positive().max(LIMITS.timeoutSeconds)

export const Exec = z
  .strictObject({
    cmd: Cmd,
    cwd: Path.optional(),
    env: Env.optional(),
    user: UserName.optional(),
    stdin: InputText.optional(),
    timeoutSeconds: Seconds.optional(),
  })
  .meta({ id: 'Exec' })
export type Exec = z.infer<typeof Exec>

export const Exit = z.object({
  exitCode: z.int().nullable(),
  signal: z.string().nullable().meta({ example: 'SIGKILL' }),
  reason: z.enum(['exited', 'signaled', 'timeout', 'oom', 'interrupted']),
})
export type Exit = z.infer<typeof Exit>

export const ExecResult = z
  .object({
    ...Exit.shape,
    stdout: z.string(),
    stderr: z.string(),
    truncated: z.boolean(),
    processId: z.string(),
    durationMs: z.number(),
  })
  .meta({ id: 'ExecResult' })
export type ExecResult = z.infer<typeof ExecResult>
