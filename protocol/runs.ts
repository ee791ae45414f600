// Runs of an agent, which docs/runs.md describes.
import { z } from 'zod'
import { Cmd, InputText } from './exec.ts'
import { byteLength, Env, Flag, integer, Labels, Name, PageQuery, Path, Time, UserName, WebUrl } from './fields.ts'
import { idPattern } from './ids.ts'
import { isObject, jsonOf } from './json.ts'
import { LIMITS } from './limits.ts'
import { Network } from './network.ts'
import { Finding } from './run-watch.ts'
import { CreateSandbox } from './sandboxes.ts'
import { TraceEvent, TraceQuery } from './trace.ts'
import { Usage } from './usage.ts'

export const RunId = z.string().regex(idPattern('run'), "must be a run's id")

const RunSandbox = CreateSandbox.extend({
  sudo: z.boolean().default(false),
  network: Network.optional().meta({ description: 'If given, it replaces that of a named sandbox which exists.' }),
}).meta({ id: 'RunSandbox' })

/** All but maxSeconds, which cannot be a mere warning. */
const WARNABLE = [
  'writablePaths',
  'sudo',
  'allowedTools',
  'network',
  'maxRequests',
  'maxCalls',
  'maxRepeats',
  'outputSchema',
  'validator',
  'baseline',
] as const

export const STEP_KINDS = ['program', 'request', 'file', 'agent'] as const
export type StepKind = (typeof STEP_KINDS)[number]

const Count = integer(LIMITS.guardrailCount)
const Paths = z.array(Path).max(LIMITS.guardrailEntries)

export const Guardrails = z
  .strictObject({
    maxSeconds: integer(LIMITS.runSeconds).default(LIMITS.runSeconds.byDefault),
    maxRequests: Count.optional(),
    maxCalls: Count.optional().meta({ description: 'Programs that it starts, and tool calls that it reports.' }),
    maxRepeats: Count.optional().meta({ description: 'How often one and the same call or request may be made.' }),
    writablePaths: Paths.optional(),
    allowedTools: Paths.optional(),
    outputSchema: jsonOf(LIMITS.schemaBytes)
      .refine((schema) => isObject(schema) || typeof schema === 'boolean', 'must be a JSON Schema')
      .optional(),
    validator: z
      .strictObject({
        cmd: Cmd,
        stdin: InputText.optional(),
        timeoutSeconds: integer(LIMITS.validatorSeconds).default(LIMITS.validatorSeconds.byDefault),
      })
      .optional(),
    baseline: z
      .strictObject({
        run: RunId,
        maxChanges: integer({ min: 0, max: 1000 }).default(0),
        compare: z.array(z.enum(STEP_KINDS)).min(1).max(STEP_KINDS.length).optional(),
      })
      .optional(),
    warnOnly: z.array(z.enum(WARNABLE)).max(WARNABLE.length).default([]),
  })
  .meta({ id: 'Guardrails' })
export type Guardrails = z.infer<typeof Guardrails>

/** As Standard Webhooks has it. */
export const SigningSecret = z
  .string()
  .max(1000)
  .regex(
    /^(whsec_)?(?=.)([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/,
    'must be whsec_ and base64, such as "whsec_$(openssl rand -base64 32)" gives',
  )

export const RunInput = jsonOf(LIMITS.runInputBytes)

export const CreateRun = z
  .strictObject({
    sandbox: RunSandbox.prefault({}),
    cmd: Cmd,
    cwd: Path.optional(),
    user: UserName.optional(),
    env: Env.default({}),
    input: RunInput.optional().meta({ default: {} }),
    files: z
      .record(Path, z.string())
      .refine((files) => Object.keys(files).length <= LIMITS.inlineFiles, `may have ${LIMITS.inlineFiles} files`)
      .refine(
        (files) => byteLength(Object.entries(files).join()) <= LIMITS.runFilesBytes,
        `may have ${LIMITS.runFilesBytes} bytes; put more in a template`,
      )
      .default({}),
    guardrails: Guardrails.prefault({}),
    labels: Labels.default({}),
    keepSandbox: z.boolean().default(false).meta({ description: 'A named sandbox is always kept.' }),
    queue: z.strictObject({ name: Name, concurrency: integer(LIMITS.runsAtOnce) }).optional(),
    webhook: z.strictObject({ url: WebUrl, secret: SigningSecret }).optional(),
  })
  .meta({ id: 'CreateRun' })
export type CreateRun = z.infer<typeof CreateRun>
export type CreateRunInput = z.input<typeof CreateRun>

export const RunState = z.enum(['queued', 'running', 'succeeded', 'failed', 'blocked', 'cancelled'])
export type RunState = z.infer<typeof RunState>

export function hasEnded({ state }: { state: string }): boolean {
  return state !== 'queued' && state !== 'running'
}

export const Artifact = z.object({ name: z.string(), size: z.int() }).meta({ id: 'Artifact' })
export type Artifact = z.infer<typeof Artifact>

/** What a list has of a run. Reasons may quote what is inside its sandbox, which a viewer must not see. */
export const RunSummary = z
  .object({
    id: z.string(),
    state: RunState,
    exitCode: z.int().nullable(),
    findings: z.array(Finding.omit({ reason: true })),
    score: z.number().nullable(),
    steps: z.int(),
    requests: z.int(),
    durationMs: z.number().nullable().meta({ description: 'Of its command. Null if it was not carried out in full.' }),
    usage: Usage.nullable(),
    sandboxId: z.string().nullable(),
    sandboxName: z.string().nullable(),
    triggerId: z.string().nullable(),
    simulationId: z.string().nullable(),
    labels: z.record(z.string(), z.string()),
    createdAt: Time,
    startedAt: Time.nullable(),
    endedAt: Time.nullable(),
  })
  .meta({ id: 'RunSummary' })
export type RunSummary = z.infer<typeof RunSummary>

export const Run = RunSummary.extend({
  stateReason: z.string().nullable().meta({ description: 'Why it did not succeed.' }),
  findings: z.array(Finding),
  output: z.unknown(),
  artifacts: z.array(Artifact),
  warnings: z.array(z.string()),
  webhook: z
    .object({ state: z.enum(['pending', 'delivered', 'failed']), attempts: z.int(), problem: z.string().nullable() })
    .nullable(),
  expiresAt: Time.nullable().meta({ description: 'Null until it has ended, and for a baseline.' }),
}).meta({ id: 'Run' })
export type Run = z.infer<typeof Run>

export const RunQuery = PageQuery.extend({
  state: RunState.optional(),
  trigger: z.string().regex(idPattern('trigger'), "must be a trigger's id").optional(),
  simulation: z.string().regex(idPattern('simulation'), "must be a simulation's id").optional(),
})
export type RunQuery = z.infer<typeof RunQuery>

export const FollowQuery = TraceQuery.extend({ follow: Flag })
export type FollowQuery = z.infer<typeof FollowQuery>

/** The last line of a followed trace or log. */
const EndLine = z.object({ type: z.literal('end'), state: RunState })
export const FollowedLine = z.union([TraceEvent, EndLine])

export const RunQueue = z.object({ concurrency: z.int(), running: z.int(), queued: z.int() }).meta({ id: 'RunQueue' })
export type RunQueue = z.infer<typeof RunQueue>
export const PatchRunQueue = z.strictObject({ concurrency: integer(LIMITS.runsAtOnce).nullish() })

const StepShape = z.object({ step: z.int(), shape: z.string() })
export const Difference = z
  .object({
    runId: z.string(),
    otherRunId: z.string(),
    commonSteps: z.int().meta({ description: 'How many they have in common before it.' }),
    step: StepShape.nullable().meta({ description: 'Null if this run had ended.' }),
    otherStep: StepShape.nullable(),
  })
  .meta({ id: 'Difference' })
export type Difference = z.infer<typeof Difference>
