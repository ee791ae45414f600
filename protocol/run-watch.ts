// What the Worker, hostd and the guest agent tell each other about a run.
import { z } from 'zod'
import { FileChange } from './checkpoints.ts'
import { Exit } from './exec.ts'

/** In the guest. It is made afresh for each run. */
export const RUN_FOLDER = '/.catnap/run'

/** A limit that is left out is none. */
export interface GuestRules {
  writablePaths?: string[]
  allowedTools?: string[]
  maxCalls?: number
  maxRequests?: number
  maxRepeats?: number
  warnOnly: string[]
}

export interface GuestWatch extends GuestRules {
  folder: string
  /** The paths of the sandbox's volumes and drives. */
  mounts?: string[]
}

/** What hostd has seen of a request. With a `step` it is that one's end, and with a `denial` the policy has refused it. */
export interface GuestTestimony {
  event: { type: string } & Record<string, unknown>
  step?: number
  /** The same for requests that are identical. */
  identity?: string
  title?: string
  denial?: string
}

/** The run that a sandbox's traffic is counted to. */
export const WatchedRun = z.object({
  processId: z.string(),
  /** Whether a request's body must be known before it is sent. */
  countsRepeats: z.boolean(),
})
export type WatchedRun = z.infer<typeof WatchedRun>

const Count = z.int().nonnegative()

export const Finding = z
  .object({
    guardrail: z.string().max(40),
    step: Count.meta({ description: 'The step of the trace that tripped it.' }),
    reason: z.string().max(2000),
  })
  .meta({ id: 'Finding' })
export type Finding = z.infer<typeof Finding>

export const GuestTally = z.object({
  steps: Count,
  calls: Count,
  requests: Count,
  findings: z.array(Finding).max(101),
  isBlocked: z.boolean(),
})
export type GuestTally = z.infer<typeof GuestTally>

export const RunProgress = z.object({
  ...GuestTally.shape,
  offset: Count,
  /** Set once the run is over, and these are the last of its events. */
  exit: Exit.extend({ durationMs: Count }).nullable(),
  /** Each is JSON, and has no `seq`. */
  events: z.array(z.string()),
  logs: z.array(z.string()),
})
export type RunProgress = z.infer<typeof RunProgress>

export const RunDiff = z.object({ items: z.array(FileChange), truncated: z.boolean() }).meta({ id: 'RunDiff' })
export type RunDiff = z.infer<typeof RunDiff>
