// The requests of E2B's API. As in our own, a field that is not known is refused.
import { z } from 'zod'
import { Env, integer, LabelValue, Name, PageQuery } from '../../../protocol/fields.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { Egress, unsupported } from './network.ts'

/** What E2B's clients take a missing timeout to mean. */
export const DEFAULT_SECONDS = 300
/** The one that is ours too: a preview's server is told that it is called as localhost. */
export const LOCAL_HOST_MASK = 'localhost:${PORT}'

const Seconds = integer({ ...LIMITS.lifetimeSeconds, min: 0 })
const Switch = z.boolean().nullish()

const Network = Egress.extend({
  allowPublicTraffic: Switch,
  maskRequestHost: z.literal(LOCAL_HOST_MASK, `catnap supports only "${LOCAL_HOST_MASK}"`).nullish(),
  httpsPorts: z.array(z.unknown()).max(0, 'catnap does not support this. Serve plain HTTP in the sandbox').nullish(),
})

export const Paging = z.strictObject({ limit: PageQuery.shape.limit, nextToken: PageQuery.shape.cursor })

export const NewSandbox = z.strictObject({
  templateID: z.string().min(1).max(300),
  timeout: Seconds.nullish(),
  autoPause: Switch,
  autoPauseMemory: Switch,
  autoResume: z.strictObject({ enabled: z.boolean() }).nullish(),
  /** Every sandbox is. */
  secure: Switch,
  allow_internet_access: Switch,
  network: Network.nullish(),
  metadata: z.record(z.string(), LabelValue).nullish(),
  envVars: Env.nullish(),
  /** The client itself starts the gateway, by a command, and reports if the template has none. */
  mcp: z.unknown().optional(),
  iam: unsupported('Use its secrets instead'),
  volumeMounts: z.array(z.strictObject({ name: z.string(), path: z.string() })).nullish(),
})
export type NewSandbox = z.infer<typeof NewSandbox>

export const Connect = z.strictObject({
  timeout: Seconds.nullish(),
  memory: Switch,
  autoPause: z.literal(false).nullish(),
})
export const SetTimeout = z.strictObject({ timeout: Seconds })
export const Refresh = z.strictObject({ duration: Seconds.nullish() })
export const Pause = z.strictObject({ memory: Switch })
export const Fork = z.strictObject({ timeout: Seconds.nullish(), count: integer({ min: 1, max: 100 }).nullish() })
export const NewNetwork = Egress.extend({ allow_internet_access: Switch })

/** E2B's names may have underscores, and ours may not. */
export function hyphenated(name: string): string {
  return name.replaceAll('_', '-')
}

const SnapshotName = z
  .string()
  .refine(
    (name) => Name.safeParse(hyphenated(name)).success,
    'must be 1 to 63 lower-case letters, digits, hyphens and underscores, with no tag, and not have the form of an id',
  )
export const NewSnapshot = z.strictObject({ name: SnapshotName.nullish(), memory: Switch })
