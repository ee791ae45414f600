// Runs side by side, which docs/simulations.md describes.
import { z } from 'zod'
import { Cmd } from './exec.ts'
import { Env, integer, Time, Title, UserName } from './fields.ts'
import { jsonOf } from './json.ts'
import { LIMITS } from './limits.ts'
import { Network } from './network.ts'
import { CreateRun, Difference, Run, RunInput } from './runs.ts'

const Variant = z.strictObject({
  name: Title,
  env: Env.default({}),
  input: RunInput.optional(),
  cmd: Cmd.optional(),
  network: Network.optional(),
})

const Case = z.strictObject({
  name: Title.optional(),
  env: Env.default({}),
  input: RunInput.optional(),
  expected: jsonOf(LIMITS.runOutputBytes).optional().meta({ description: "The validator's input. No agent sees it." }),
})

function areDistinct(items: { name?: string }[]): boolean {
  return new Set(items.map(({ name }, index) => name ?? String(index + 1))).size === items.length
}

const Positive = integer({ min: 1, max: Number.MAX_SAFE_INTEGER })

const SimulationFields = z.strictObject({
  name: Title.nullable().default(null),
  run: CreateRun,
  setup: z
    .strictObject({
      cmd: Cmd.optional(),
      user: UserName.optional(),
      network: Network.optional(),
      maxSeconds: integer(LIMITS.runSeconds).optional(),
    })
    .optional()
    .meta({ description: 'Prepares the sandbox from whose checkpoint every run starts.' }),
  variants: z.array(Variant).min(1).max(LIMITS.variants).refine(areDistinct, 'must have different names'),
  cases: z.array(Case).min(1).max(LIMITS.cases).refine(areDistinct, 'must have different names').prefault([{}]),
  repeats: integer({ min: 1, max: LIMITS.trials }).default(1),
  concurrency: integer(LIMITS.runsAtOnce).default(4),
  budget: z
    .strictObject({
      maxSeconds: Positive.optional(),
      maxRequests: Positive.optional(),
      maxCpuSeconds: Positive.optional(),
    })
    .default({}),
  tolerance: z
    .strictObject({ successRate: z.number().min(0).max(1).optional(), score: z.number().min(0).optional() })
    .default({})
    .meta({
      description: "How far below the first variant's another may fall. By default, as far as chance explains.",
    }),
})
export type CreateSimulation = z.infer<typeof SimulationFields>
export type CreateSimulationInput = z.input<typeof SimulationFields>

export function countOf({ variants, cases, repeats }: CreateSimulation): number {
  return variants.length * cases.length * repeats
}

function* problemsOf(simulation: CreateSimulation): Generator<[string, string]> {
  const { run, cases } = simulation
  const count = countOf(simulation)
  if (count > LIMITS.trials) yield ['repeats', `that makes ${count} runs, and a simulation may have ${LIMITS.trials}`]
  if (run.sandbox.name) yield ['run.sandbox.name', 'each run of a simulation has a fresh sandbox; leave it out']
  if (!run.guardrails.validator && cases.some(({ expected }) => expected !== undefined))
    yield ['cases', 'expected needs run.guardrails.validator, which reads it']
}

export const CreateSimulation = SimulationFields.superRefine((simulation, context) => {
  for (const [field, message] of problemsOf(simulation)) context.addIssue({ code: 'custom', path: [field], message })
}).meta({ id: 'CreateSimulation' })

export const Trial = Run.pick({
  state: true,
  stateReason: true,
  exitCode: true,
  findings: true,
  score: true,
  steps: true,
  requests: true,
  durationMs: true,
  usage: true,
})
  .extend({ runId: z.string(), variant: z.string(), case: z.string(), repeat: z.int() })
  .meta({ id: 'Trial' })
export type Trial = z.infer<typeof Trial>

const Interval = z.tuple([z.number(), z.number()]).meta({ description: 'At 95% confidence.' })
const Mean = z.number().nullable()

export const VariantReport = z
  .object({
    name: z.string(),
    runs: z.int().meta({ description: 'Those that came to a result. The figures are of these.' }),
    errors: z.int().meta({ description: 'Runs that the platform could not carry out.' }),
    succeeded: z.int(),
    successRate: Mean,
    successInterval: Interval.nullable(),
    score: Mean,
    scoreInterval: Interval.nullable(),
    steps: Mean,
    requests: Mean,
    durationMs: Mean,
    activeCpuMs: Mean,
    memoryMiBMs: Mean,
    costMicroUsd: Mean,
    costPerSuccessMicroUsd: Mean.meta({ description: 'What all its runs cost, over those that succeeded.' }),
    findings: z.record(z.string(), z.int()).meta({ description: 'For each guardrail, how many runs tripped it.' }),
    unsafe: z.boolean(),
    regressions: z.array(z.string()).meta({ description: 'Against the first variant.' }),
    firstDifference: Difference.extend({ case: z.string() }).nullable(),
  })
  .meta({ id: 'VariantReport' })
export type VariantReport = z.infer<typeof VariantReport>

export const SimulationSummary = z
  .object({
    id: z.string(),
    name: z.string().nullable(),
    state: z.enum(['running', 'succeeded', 'failed', 'cancelled']),
    stateReason: z.string().nullable(),
    total: z.int(),
    ended: z.int(),
    checkpoint: z.string().nullable(),
    setupRunId: z.string().nullable(),
    createdAt: Time,
    endedAt: Time.nullable(),
  })
  .meta({ id: 'SimulationSummary' })
export type SimulationSummary = z.infer<typeof SimulationSummary>

export const Simulation = SimulationSummary.extend({
  report: z.object({ regressed: z.boolean(), variants: z.array(VariantReport) }),
}).meta({ id: 'Simulation' })
export type Simulation = z.infer<typeof Simulation>
