import { z } from 'zod'
import { Env, EnvName, EnvValue, integer, LabelKey, Labels, LabelValue, Name, PageQuery, Time } from './fields.ts'
import { LIMITS } from './limits.ts'
import { Network, OPEN_NETWORK } from './network.ts'
import { SecretVariables } from './secrets.ts'
import { NamedService, Services } from './services.ts'

const DAY_SECONDS = 86_400

export const Size = z.object({
  vcpus: integer(LIMITS.vcpus),
  memoryMiB: integer(LIMITS.memoryMiB).multipleOf(LIMITS.memoryMiB.step, 'must be a multiple of 128'),
  diskMiB: integer(LIMITS.diskMiB),
})
export type Size = z.infer<typeof Size>

/** The settings that can be changed later. */
export const Adjustable = z.strictObject({
  name: Name.nullable().default(null),
  env: Env.default({}),
  secrets: SecretVariables.default({}),
  labels: Labels.default({}),
  services: Services.default([]),
  sudo: z.boolean().default(true),
  idleSeconds: integer(LIMITS.idleSeconds).default(15),
  maxRunSeconds: z
    .number()
    .refine((seconds) => seconds === DAY_SECONDS, 'is not enforced yet, so only its default and null are accepted')
    .nullable()
    .default(DAY_SECONDS),
  onHostLoss: z.enum(['rollback', 'fail']).default('rollback'),
  onIncompatible: z.enum(['fail', 'boot']).default('fail'),
})
export type Adjustable = z.infer<typeof Adjustable>

export const CreateSandbox = Adjustable.extend({
  template: Name.default('base'),
  region: Name.default('default'),
  vcpus: Size.shape.vcpus.default(1),
  memoryMiB: Size.shape.memoryMiB.default(1024),
  diskMiB: Size.shape.diskMiB.default(10_240),
  ephemeral: z.boolean().default(false),
  network: Network.default(OPEN_NETWORK),
}).meta({ id: 'CreateSandbox' })
export type CreateSandbox = z.infer<typeof CreateSandbox>
export type CreateSandboxInput = z.input<typeof CreateSandbox>

export const CreateQuery = z.strictObject({ existing: z.literal('reuse').optional() })

function refused(error: string): z.ZodOptional<z.ZodUndefined> {
  return z.undefined({ error }).optional().meta({ type: 'null', readOnly: true })
}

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
    onHostLoss: Adjustable.shape.onHostLoss.unwrap().nullish(),
    onIncompatible: Adjustable.shape.onIncompatible.unwrap().nullish(),
    template: fixed,
    region: fixed,
    vcpus: fixed,
    memoryMiB: fixed,
    diskMiB: fixed,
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

/** `key:value`, split at the first colon, which a key cannot hold. */
const LabelFilter = z
  .string()
  .includes(':', { error: 'must have the form key:value' })
  .transform((text) => ({ key: text.slice(0, text.indexOf(':')), value: text.slice(text.indexOf(':') + 1) }))
  .pipe(z.object({ key: LabelKey, value: LabelValue }))
export type LabelFilter = z.infer<typeof LabelFilter>

const LabelFilters = z.array(LabelFilter, { error: 'is required, as key:value' }).max(LIMITS.labelFilters)

export const ListQuery = PageQuery.extend({ state: SandboxState.optional(), label: LabelFilters.default([]) })
export type ListQuery = z.infer<typeof ListQuery>

export const DeleteQuery = z.strictObject({ label: LabelFilters })
export const DeletedSome = z.object({ deleted: z.int() }).meta({ id: 'DeletedSome' })
