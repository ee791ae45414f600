// The code interpreter, which docs/code.md describes.
import { z } from 'zod'
import { Seconds } from './exec.ts'
import { ANY_COUNT, byteLength, Env, Name, Path, queryInteger, UserName } from './fields.ts'
import { LIMITS } from './limits.ts'

export const Language = z.enum(['python', 'javascript'], 'must be "python" or "javascript"')
export type Language = z.infer<typeof Language>

export const Cell = z
  .strictObject({
    language: Language.optional().meta({ description: "By default the context's, or else Python." }),
    code: z
      .string()
      .refine((code) => byteLength(code) <= LIMITS.codeBytes, `must be at most ${LIMITS.codeBytes} bytes`),
    context: Name.optional().meta({
      description: "It is made at its first use. By default the language's lasting one.",
    }),
    env: Env.optional(),
    timeoutSeconds: Seconds.optional(),
  })
  .meta({ id: 'Cell' })
export type Cell = z.infer<typeof Cell>

export const RunCode = Cell.extend({
  stream: z.boolean().default(false).meta({ description: 'The reply is then the lines of its execution.' }),
}).meta({ id: 'RunCode' })

export const CodeError = z
  .object({ name: z.string(), message: z.string(), traceback: z.string() })
  .meta({ id: 'CodeError' })
export type CodeError = z.infer<typeof CodeError>

/** One value in each of its forms, by MIME type. Images are base64, except SVG. */
export const RichResult = z.record(z.string(), z.unknown())
export type RichResult = z.infer<typeof RichResult>

export const Execution = z
  .object({
    id: z.string(),
    context: z.string(),
    number: z.int().meta({ description: 'Counts the cells of its context, from 1.' }),
  })
  .meta({ id: 'Execution' })
export type Execution = z.infer<typeof Execution>

const Ending = { error: CodeError.nullable(), truncated: z.boolean(), durationMs: z.number() }

export const CodeResult = z
  .object({ ...Execution.shape, results: z.array(RichResult), stdout: z.string(), stderr: z.string(), ...Ending })
  .meta({ id: 'CodeResult' })
export type CodeResult = z.infer<typeof CodeResult>

export const CodeOutput = z.discriminatedUnion('type', [
  z.object({ type: z.enum(['stdout', 'stderr']), text: z.string() }),
  z.object({ type: z.literal('result'), data: RichResult, isLastValue: z.boolean().default(false) }),
])
export type CodeOutput = z.infer<typeof CodeOutput>

export const CodeLine = z
  .discriminatedUnion('type', [
    z.object({ type: z.literal('started'), ...Execution.shape }),
    ...CodeOutput.options,
    z.object({ type: z.literal('end'), ...Ending }),
  ])
  .meta({ id: 'CodeLine' })
export type CodeLine = z.infer<typeof CodeLine>

export const ExecutionQuery = z.strictObject({
  skip: queryInteger(ANY_COUNT).default(0).meta({ description: 'How many of its lines the reader has had.' }),
})

export const ContextSettings = z
  .strictObject({ language: Language.optional(), cwd: Path.optional(), user: UserName.optional() })
  .meta({ id: 'ContextSettings' })
export type ContextSettings = z.infer<typeof ContextSettings>

export const CodeContext = z
  .object({
    name: z.string(),
    language: Language,
    cwd: z.string(),
    state: z.enum(['idle', 'running', 'dead']),
    processId: z.string().nullable(),
  })
  .meta({ id: 'CodeContext' })
export type CodeContext = z.infer<typeof CodeContext>
