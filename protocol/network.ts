// A sandbox's network policy, which docs/network.md describes.
import { z } from 'zod'
import { byteLength, integer, Name, Port, Time } from './fields.ts'
import { Cidr, HostPattern } from './host-names.ts'
import { LIMITS } from './limits.ts'
import { isPreset, PRESETS } from './presets.ts'
import { HeaderName, HeaderValue, SECRET_REFERENCE, secretsIn } from './secrets.ts'

function headersOf(value: z.ZodString): z.ZodRecord<z.ZodString, z.ZodString> {
  return z
    .record(HeaderName, value)
    .refine((headers) => Object.keys(headers).length <= LIMITS.headers, `must have at most ${LIMITS.headers} headers`)
}

const Template = HeaderValue.refine(
  (text) => !text.replaceAll(SECRET_REFERENCE, '').includes('{{'),
  'may have "{{" only in a reference such as {{secret.my-key}}',
)

const SyntheticResponse = z.strictObject({
  status: integer({ min: 200, max: 599 }).optional(),
  headers: headersOf(HeaderValue).optional(),
  body: z.string().optional(),
})

const RuleFields = z.strictObject({
  name: Name.optional().meta({ description: 'What refusals and the trace call the rule.' }),
  host: HostPattern.optional(),
  cidr: Cidr.optional(),
  preset: z.enum(Object.keys(PRESETS).filter(isPreset)).optional(),
  ports: z.array(Port).min(1).max(1000).optional(),
  methods: z
    .array(
      z
        .string()
        .toUpperCase()
        .regex(/^[A-Z-]{1,20}$/, 'must be an HTTP method, such as GET'),
    )
    .min(1)
    .max(40)
    .optional(),
  path: z
    .string()
    .max(LIMITS.patternBytes)
    .regex(/^[/*][^?#\p{Cc}]*$/u, 'must start with "/" and have no query, such as /v1/*')
    .optional(),
  action: z.enum(['allow', 'deny', 'ask', 'respond', 'replay']),
  headers: headersOf(Template).optional(),
  passThrough: z.boolean().optional().meta({ description: 'Never opens the connection, for secrets or to record.' }),
  timeoutSeconds: integer(LIMITS.askSeconds).optional(),
  response: SyntheticResponse.optional(),
  recording: Name.optional(),
  ignoreBody: z.boolean().optional(),
})
export type Rule = z.infer<typeof RuleFields>

/** The actions that each field goes with. */
const FIELD_ACTIONS: [keyof Rule, Rule['action'][]][] = [
  ['headers', ['allow', 'ask']],
  ['passThrough', ['allow', 'ask']],
  ['timeoutSeconds', ['ask']],
  ['response', ['respond']],
  ['recording', ['replay']],
  ['ignoreBody', ['replay']],
]

function* problemsOf(rule: Rule): Generator<[keyof Rule, string]> {
  const { host, cidr, preset, action } = rule
  if ([host, cidr, preset].filter(Boolean).length !== 1) yield ['host', 'a rule has one of host, cidr and preset']
  for (const [field, actions] of FIELD_ACTIONS)
    if (rule[field] !== undefined && !actions.includes(action))
      yield [field, `goes only with the action ${actions.join(' or ')}`]
  if (action === 'respond' && !rule.response) yield ['response', 'is required with the action respond']
  if (action === 'replay' && !rule.recording) yield ['recording', 'is required with the action replay']
  if (rule.passThrough && (rule.headers || rule.methods || rule.path))
    yield ['passThrough', 'cannot go with headers, methods or path, which need the connection opened']
  if (cidr && rule.headers) yield ['headers', 'need a host, whose certificate can be verified']
  if (cidr && action === 'deny' && (rule.methods || rule.path))
    yield ['cidr', 'a denied range takes no methods or path']
}

const Rule = RuleFields.superRefine((rule, context) => {
  for (const [field, message] of problemsOf(rule)) context.addIssue({ code: 'custom', path: [field], message })
}).meta({ id: 'NetworkRule' })

export const Network = z
  .strictObject({
    default: z.enum(['allow', 'deny']).default('allow'),
    rules: z.array(Rule).max(LIMITS.rules).default([]),
    record: z.boolean().optional(),
    limits: z
      .strictObject({
        connections: integer(LIMITS.connections).optional(),
        requestsPerSecond: integer(LIMITS.requestsPerSecond).optional(),
        bytesPerSecond: integer(LIMITS.bytesPerSecond).optional(),
      })
      .optional(),
  })
  .refine(
    (network) => byteLength(JSON.stringify(network)) <= LIMITS.policyBytes,
    `must be at most ${LIMITS.policyBytes} bytes as JSON`,
  )
  .meta({ id: 'Network' })
export type Network = z.infer<typeof Network>
export type NetworkInput = z.input<typeof Network>

export const OPEN_NETWORK: Network = { default: 'allow', rules: [] }

/** Empty for a rule by range. */
export function hostsOf({ host, preset }: Rule): string[] {
  return preset ? PRESETS[preset] : host ? [host] : []
}

export function secretsOf({ headers = {} }: Rule): string[] {
  return Object.values(headers).flatMap(secretsIn)
}

/** A connection or a request that an `ask` rule is holding. */
export const Approval = z
  .object({
    id: z.string(),
    host: z.string(),
    port: z.int(),
    method: z.string().nullable(),
    path: z.string().nullable(),
    rule: z.string(),
    createdAt: Time,
    expiresAt: Time,
  })
  .meta({ id: 'Approval' })
export type Approval = z.infer<typeof Approval>

export const AnswerApproval = z
  .strictObject({
    rememberSeconds: integer(LIMITS.askSeconds)
      .optional()
      .meta({ description: 'Gives the same answer for this long wherever the rule asks about this host and port.' }),
  })
  .meta({ id: 'AnswerApproval' })
export type AnswerApproval = z.infer<typeof AnswerApproval>

export const AnsweredApproval = z.object({ ...Approval.shape, approved: z.boolean() }).meta({ id: 'AnsweredApproval' })
export type AnsweredApproval = z.infer<typeof AnsweredApproval>
