import { z } from 'zod'
import {
  Dollars,
  Env,
  EnvName,
  EnvValue,
  FutureTime,
  integer,
  LabelKey,
  Labels,
  LabelValue,
  Name,
  PageQuery,
  Time,
} from './fields.ts'
import { LIMITS } from './limits.ts'
import { Mount, Mounts, Reference } from './mounts.ts'
import { Network, OPEN_NETWORK } from './network.ts'
import { SecretVariables } from './secrets.ts'
import { NamedService, Services } from './services.ts'
import { Source } from './source.ts'

const DAY_SECONDS = 86_400

export const Size = z.object({
  vcpus: integer(LIMITS.vcpus),
  memoryMiB: integer(LIMITS.memoryMiB).multipleOf(LIMITS.memoryMiB.step, 'must be a multiple of 128'),
  diskMiB: integer(LIMITS.diskMiB),
})
export type Size = z.infer<typeof Size>

const TimeoutFields = z.strictObject({
  seconds: integer({ ...LIMITS.lifetimeSeconds, min: 0 }),
  action: z.enum(['delete', 'pause', 'stop']).default('delete'),
  autoResume: z
    .boolean()
    .default(false)
    .meta({ description: 'A call or a visitor then resumes it when it is paused.' }),
})

export const Timeout = TimeoutFields.refine(({ action, autoResume }) => action === 'pause' || !autoResume, {
  path: ['autoResume'],
  error: 'goes only with the action pause',
}).meta({ id: 'Timeout' })
export type Timeout = z.infer<typeof Timeout>

/** The settings that can be changed later. */
export const Adjustable = z.strictObject({
  name: Name.nullable().default(null),
  env: Env.default({}),
  secrets: SecretVariables.default({}),
  labels: Labels.default({}),
  services: Services.default([]),
  sudo: z.boolean().default(true),
  idleSeconds: integer(LIMITS.idleSeconds).default(15),
  maxRunSeconds: integer(LIMITS.lifetimeSeconds).nullable().default(DAY_SECONDS),
  deleteAt: Time.nullable().default(null),
  deleteAfterIdleSeconds: integer(LIMITS.lifetimeSeconds).nullable().default(null),
  timeout: Timeout.nullable().default(null),
  monthlySpendCapUsd: Dollars.nullable().default(null),
  onHostLoss: z.enum(['rollback', 'fail']).default('rollback'),
  onIncompatible: z.enum(['fail', 'boot']).default('fail'),
})
export type Adjustable = z.infer<typeof Adjustable>

export const DEFAULT_SIZE: Size = { vcpus: 1, memoryMiB: 1024, diskMiB: 10_240 }

const DeleteAt = FutureTime.overwrite((time) => new Date(time).toISOString())

const TemplateReference = z
  .string()
  .regex(
    /^[a-z0-9][a-z0-9-]{0,62}(:\w[\w.-]{0,127})?$/,
    "must be a template's name, NAME:TAG, NAME:VERSION or a version's id",
  )

/** What is optional here comes from the checkpoint or the template, and has its default otherwise. */
export const CreateSandbox = Adjustable.extend({
  template: TemplateReference.optional().meta({ default: 'base' }),
  source: Source.nullish(),
  checkpoint: Reference.optional(),
  region: Name.optional().meta({ default: 'default' }),
  vcpus: Size.shape.vcpus.optional().meta({ default: DEFAULT_SIZE.vcpus }),
  memoryMiB: Size.shape.memoryMiB.optional().meta({ default: DEFAULT_SIZE.memoryMiB }),
  diskMiB: Size.shape.diskMiB.optional().meta({ default: DEFAULT_SIZE.diskMiB }),
  services: Services.optional(),
  mounts: Mounts.optional(),
  deleteAt: DeleteAt.nullable().default(null),
  ephemeral: z.boolean().default(false),
  network: Network.default(OPEN_NETWORK),
}).meta({ id: 'CreateSandbox' })
export type CreateSandbox = z.infer<typeof CreateSandbox>
export type CreateSandboxInput = z.input<typeof CreateSandbox>

/** A sandbox's settings with nothing left open. Its mounts are kept apart, with what they resolved to. */
export type Settled = Omit<Required<CreateSandbox>, 'checkpoint' | 'mounts'> & { templateVersion: number | null }

export const CreateQuery = z.strictObject({ existing: z.literal('reuse').optional() })

function refused(error: string): z.ZodOptional<z.ZodUndefined> {
  return z.undefined({ error }).optional().meta({ type: 'null', readOnly: true })
}

const WHILE_STOPPED = { description: 'Can be changed only while the sandbox is stopped.' }
const fixed = refused('is fixed when a sandbox is created')

/** A JSON merge patch: null removes a variable or label, and puts any other setting back to its default. */
export const PatchSandbox = z
  .strictObject({
    name: Name.nullish(),
    env: z.record(EnvName, EnvValue.nullable()).nullish(),
    secrets: z.record(EnvName, Name.nullable()).nullish(),
    labels: z.record(LabelKey, LabelValue.nullable()).nullish(),
    services: Services.nullish(),
    sudo: z.boolean().nullish(),
    idleSeconds: Adjustable.shape.idleSeconds.unwrap().nullish(),
    maxRunSeconds: Adjustable.shape.maxRunSeconds.unwrap().optional(),
    deleteAt: DeleteAt.nullish(),
    deleteAfterIdleSeconds: Adjustable.shape.deleteAfterIdleSeconds.unwrap().optional(),
    timeout: z
      .strictObject({
        seconds: TimeoutFields.shape.seconds.optional(),
        action: TimeoutFields.shape.action.unwrap().nullish(),
        autoResume: z.boolean().nullish(),
      })
      .nullish(),
    monthlySpendCapUsd: Dollars.nullish(),
    onHostLoss: Adjustable.shape.onHostLoss.unwrap().nullish(),
    onIncompatible: Adjustable.shape.onIncompatible.unwrap().nullish(),
    template: fixed,
    source: fixed,
    region: fixed,
    checkpoint: fixed,
    vcpus: Size.shape.vcpus.nullish().meta(WHILE_STOPPED),
    memoryMiB: Size.shape.memoryMiB.nullish().meta(WHILE_STOPPED),
    diskMiB: Size.shape.diskMiB.nullish().meta(WHILE_STOPPED),
    mounts: Mounts.nullish().meta(WHILE_STOPPED),
    ephemeral: fixed,
    network: refused('is replaced as a whole, by PUT …/network'),
  })
  .meta({ id: 'PatchSandbox' })
export type PatchSandbox = z.infer<typeof PatchSandbox>

export const SandboxState = z.enum(['creating', 'running', 'standby', 'paused', 'stopped', 'lost', 'deleting'])
export type SandboxState = z.infer<typeof SandboxState>
export const Tier = z.enum(['frozen', 'disk', 'archive'])
export type Tier = z.infer<typeof Tier>
export const Accelerator = z.enum(['kvm', 'tcg'])
export type Accelerator = z.infer<typeof Accelerator>

/** What a sandbox is doing, as opposed to how it is set up. */
export const Condition = z.object({
  state: SandboxState,
  stateReason: z.string().nullable(),
  tier: Tier.nullable(),
  accelerator: Accelerator.nullable(),
  generation: z.int(),
  awakeBecause: z.array(z.string()),
  lastWake: z.object({ from: z.enum([...Tier.options, 'boot']), ms: z.number(), at: Time }).nullable(),
  recovery: z.object({ at: Time, rolledBackTo: Time.nullable(), reason: z.string() }).nullable(),
})
export type Condition = z.infer<typeof Condition>

export const Sandbox = z
  .object({
    id: z.string(),
    name: z.string().nullable(),
    template: z.string(),
    templateVersion: z.int().nullable().meta({ description: 'Null for a built-in template.' }),
    source: Source.nullable(),
    region: z.string(),
    ...Size.shape,
    env: z.array(z.string()).meta({ description: 'The names alone.' }),
    secrets: z.record(z.string(), z.string()),
    labels: z.record(z.string(), z.string()),
    services: z.array(NamedService),
    sudo: z.boolean(),
    ephemeral: z.boolean(),
    network: Network,
    idleSeconds: z.int(),
    maxRunSeconds: z.number().nullable(),
    deleteAt: Time.nullable(),
    deleteAfterIdleSeconds: z.int().nullable(),
    timeout: Timeout.nullable(),
    timeoutAt: Time.nullable().meta({ description: 'Null without a timeout, and while it is paused or stopped.' }),
    monthlySpendCapUsd: z.number().nullable(),
    mounts: z.array(Mount),
    copiedVolumes: z.array(z.string()).meta({ description: 'Those of its volumes of which it has a private copy.' }),
    checkpoint: z.string().nullable().meta({ description: 'The id of the checkpoint that it was made from.' }),
    forkedFrom: z.string().nullable().meta({ description: "Its parent's id, if it is a fork." }),
    onHostLoss: Adjustable.shape.onHostLoss.unwrap(),
    onIncompatible: Adjustable.shape.onIncompatible.unwrap(),
    ...Condition.shape,
    host: z.string().nullable(),
    durableAt: Time.nullable(),
    createdAt: Time,
  })
  .meta({ id: 'Sandbox' })
export type Sandbox = z.infer<typeof Sandbox>

export const Standby = z.strictObject({ tier: Tier.default('frozen') }).meta({ id: 'Standby' })

export const Resume = z.strictObject({ boot: z.boolean().default(false) }).meta({ id: 'Resume' })

/** `key:value`, split at the first colon, which a key cannot hold. */
const LabelFilter = z
  .string()
  .includes(':', { error: 'must have the form key:value' })
  .transform((text) => ({ key: text.slice(0, text.indexOf(':')), value: text.slice(text.indexOf(':') + 1) }))
  .pipe(z.object({ key: LabelKey, value: LabelValue }))
export type LabelFilter = z.infer<typeof LabelFilter>

export const LabelFilters = z.array(LabelFilter, { error: 'is required, as key:value' }).max(LIMITS.labelFilters)

export const ListQuery = PageQuery.extend({ state: SandboxState.optional(), label: LabelFilters.default([]) })
export type ListQuery = z.infer<typeof ListQuery>

export const DeleteQuery = z.strictObject({ label: LabelFilters })
export const DeletedSome = z.object({ deleted: z.int() }).meta({ id: 'DeletedSome' })
