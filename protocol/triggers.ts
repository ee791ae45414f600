// What starts runs by itself, which docs/triggers.md describes.
import { z } from 'zod'
import { Name, Time } from './fields.ts'
import { isObject, isTooDeep, Pointer, POINTER } from './json.ts'
import { LIMITS } from './limits.ts'
import { CreateRun, SigningSecret } from './runs.ts'

const Words = z.array(z.string().min(1).max(200)).min(1).max(LIMITS.filterEntries)
const Scalar = z.union([z.string().max(LIMITS.patternBytes), z.number(), z.boolean(), z.null()])

/** A delivery fits if it fits every part. */
export const Filter = z
  .strictObject({
    events: Words.optional().meta({ description: "GitHub's X-GitHub-Event, or a Standard Webhooks payload's type." }),
    actions: Words.optional(),
    match: z
      .record(Pointer, z.union([Scalar, z.array(Scalar).min(1).max(LIMITS.filterEntries)]))
      .refine((match) => Object.keys(match).length <= LIMITS.filterEntries, `may have ${LIMITS.filterEntries} pointers`)
      .optional(),
  })
  .meta({ id: 'Filter' })
export type Filter = z.infer<typeof Filter>

export const BRACED = /\{([^{}]*)\}/g

const Binding = z
  .string()
  .max(LIMITS.patternBytes)
  .refine((text) => {
    const pointers = text.startsWith('/') ? [text] : Array.from(text.matchAll(BRACED), ([, pointer = '']) => pointer)
    return pointers.length > 0 && pointers.every((each) => POINTER.test(each)) && !/[{}]/.test(text.replace(BRACED, ''))
  }, 'must be a JSON pointer such as /number, or a text with some in braces, such as pr-{/number}')

export const Bind = z
  .strictObject({ name: Binding.optional(), url: Binding.optional(), ref: Binding.optional() })
  .meta({ id: 'Bind' })
export type Bind = z.infer<typeof Bind>

export const Schedule = z.strictObject({ cron: z.string().max(200), timezone: z.string().max(100).default('UTC') })
export type Schedule = z.infer<typeof Schedule>

const CloseOn = z.union([Filter, z.literal(false)])
const Verify = z.enum(['github', 'standard-webhooks'])

/** A bound URL need not be in the run's source, which may yet have a secret or a depth. */
const UNBOUND_URL = 'https://unbound.invalid/'
const TriggerRun = z.preprocess((run) => {
  if (!isObject(run) || !isObject(run.sandbox) || !isObject(run.sandbox.source)) return run
  const { source } = run.sandbox
  const git = isObject(source.git) || !source.tarball ? { url: UNBOUND_URL, ...Object(source.git) } : source.git
  return { ...run, sandbox: { ...run.sandbox, source: { ...source, git } } }
}, CreateRun)

const TriggerFields = z.strictObject({
  name: Name.nullable().default(null),
  enabled: z.boolean().default(true),
  verify: Verify.optional(),
  secret: z.string().min(1).max(1000).optional().meta({ description: 'What the sender signs with.' }),
  schedule: Schedule.optional(),
  filter: Filter.optional(),
  bind: Bind.optional(),
  cancelOlder: z.boolean().default(false).meta({ description: 'A new run cancels earlier ones in its sandbox.' }),
  closeOn: CloseOn.optional().meta({ description: 'Deletes the bound sandbox. For GitHub, a closed pull request.' }),
  run: TriggerRun,
})
export type CreateTrigger = z.infer<typeof TriggerFields>
export type CreateTriggerInput = z.input<typeof TriggerFields>

export function isUnbound(url: string | undefined): boolean {
  return url === UNBOUND_URL
}

function* problemsOf(trigger: CreateTrigger): Generator<[string, string]> {
  const { verify, secret, schedule, bind, run } = trigger
  const { source, name } = run.sandbox
  if (!verify === !schedule) yield ['verify', 'a trigger has one of verify and schedule']
  if (verify && !secret) yield ['secret', 'is required with verify']
  if (verify === 'standard-webhooks' && secret)
    for (const { message } of SigningSecret.safeParse(secret).error?.issues ?? []) yield ['secret', message]
  for (const field of ['secret', 'filter', 'bind', 'closeOn'] as const)
    if (schedule && trigger[field]) yield [field, 'goes only with verify']
  if (trigger.closeOn && !bind?.name) yield ['closeOn', 'needs bind.name']
  if (trigger.closeOn && Object.keys(trigger.closeOn).length === 0)
    yield ['closeOn', 'would fit every delivery; false turns it off']
  if (trigger.cancelOlder && !bind?.name && !name) yield ['cancelOlder', 'needs bind.name or run.sandbox.name']
  if ((bind?.url ?? bind?.ref) && source?.tarball)
    yield ['bind', 'url and ref are for git, and the source is a tarball']
  if (!bind?.url && (isUnbound(source?.git?.url) || (bind?.ref && !source)))
    yield ['run.sandbox.source.git.url', 'is required, unless bind.url gives it']
  if (run.sandbox.deleteAt) yield ['run.sandbox.deleteAt', 'would pass; use deleteAfterIdleSeconds']
}

export const CreateTrigger = TriggerFields.superRefine((trigger, context) => {
  for (const [field, message] of problemsOf(trigger)) context.addIssue({ code: 'custom', path: [field], message })
}).meta({ id: 'CreateTrigger' })

export const PatchTrigger = z
  .record(z.string(), z.unknown())
  .refine((patch) => !isTooDeep(patch, 2 * LIMITS.jsonDepth), 'is nested too deep')
  .meta({ id: 'PatchTrigger', description: 'A JSON merge patch of CreateTrigger.' })

export const Trigger = z
  .object({
    id: z.string(),
    name: z.string().nullable(),
    url: z.string().nullable(),
    enabled: z.boolean(),
    verify: Verify.nullable(),
    schedule: Schedule.nullable(),
    nextRunAt: Time.nullable(),
    filter: Filter.nullable(),
    bind: Bind.nullable(),
    cancelOlder: z.boolean(),
    closeOn: CloseOn.nullable(),
    run: z
      .record(z.string(), z.unknown())
      .meta({ description: 'Of variables and files the names alone, and no input or secret.' }),
    createdAt: Time,
  })
  .meta({ id: 'Trigger' })
export type Trigger = z.infer<typeof Trigger>

export const Delivery = z
  .object({
    id: z.string(),
    externalId: z.string().nullable().meta({ description: "The sender's own id for it." }),
    event: z.string().nullable(),
    action: z.string().nullable(),
    outcome: z.enum(['started', 'closed', 'ignored', 'failed', 'rejected']),
    reason: z.string().nullable(),
    runId: z.string().nullable(),
    redeliveryOf: z.string().nullable(),
    receivedAt: Time,
  })
  .meta({ id: 'Delivery' })
export type Delivery = z.infer<typeof Delivery>
