import type { CallToolResult, McpServer, ToolAnnotations } from '@modelcontextprotocol/server'
import { z } from 'zod'
import type { Role } from '../../protocol/accounts.ts'
import { identify } from '../auth/authorize.ts'
import type { Env } from '../env.ts'
import { toApiError } from '../http/outcome.ts'
import { findRemote, type Remoteness, type RemoteSandbox } from '../sandboxes/remote.ts'

export type Content = CallToolResult['content']

/** The request that a server is made for. */
export interface Visit {
  env: Env
  authorization: string | undefined
  url: string
}

export interface ToolContext extends Remoteness {
  url: string
}

export type Tool = (server: McpServer, visit: Visit) => void

export const READS: ToolAnnotations = { readOnlyHint: true, openWorldHint: false }
export const ADDS: ToolAnnotations = { readOnlyHint: false, destructiveHint: false, openWorldHint: false }
export const DESTROYS: ToolAnnotations = { readOnlyHint: false, destructiveHint: true, openWorldHint: false }
export const RUNS_CODE: ToolAnnotations = { ...DESTROYS, openWorldHint: true }

interface Definition<Shape extends z.ZodRawShape> {
  name: string
  title: string
  description: string
  annotations: ToolAnnotations
  /** By default `developer`. */
  role?: Role
  input: Shape
}

type Arguments<Shape extends z.ZodRawShape> = z.infer<z.ZodObject<Shape>>

/** An object is shown as JSON. */
type Answer = string | Content | Record<string, unknown>

function toContent(answer: Answer): Content {
  if (Array.isArray(answer)) return answer
  return [{ type: 'text', text: typeof answer === 'string' ? answer : JSON.stringify(answer) }]
}

function register<Input extends z.ZodObject>(
  { name, role = 'developer', ...described }: Omit<Definition<z.ZodRawShape>, 'input'>,
  schema: Input,
  run: (input: z.infer<Input>, context: ToolContext) => Promise<Answer>,
): Tool {
  const inputSchema: z.ZodObject = schema
  return (server, { env, authorization, url }) =>
    server.registerTool(name, { ...described, inputSchema }, async (input): Promise<CallToolResult> => {
      try {
        const { projectId, actor } = await identify(env, authorization, role)
        return { content: toContent(await run(schema.parse(input), { env, projectId, actor, url })) }
      } catch (error) {
        // A result, so that the model reads it and can put its call right.
        const { code, message } = toApiError(error)
        return { isError: true, content: toContent(`${code}: ${message}`) }
      }
    })
}

export function tool<Shape extends z.ZodRawShape>(
  { input, ...definition }: Definition<Shape>,
  run: (input: Arguments<Shape>, context: ToolContext) => Promise<Answer>,
): Tool {
  return register(definition, z.strictObject(input), run)
}

const InSandbox = z.object({ sandbox: z.string().max(100).describe("The sandbox's id or name.") })

/** One that also takes `sandbox`. */
export function sandboxTool<Shape extends z.ZodRawShape>(
  { input, ...definition }: Definition<Shape>,
  run: (sandbox: RemoteSandbox, input: Arguments<Shape>, context: ToolContext) => Promise<Answer>,
): Tool {
  const own = z.object(input)
  return register(definition, z.strictObject({ ...InSandbox.shape, ...input }), async (given, context) =>
    run(await findRemote(context, InSandbox.parse(given).sandbox), own.parse(given), context),
  )
}
