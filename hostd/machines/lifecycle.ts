// The lifecycle of a sandbox on its host, free of effects.
import { z } from 'zod'
import type { SandboxState, Tier } from '../../protocol/sandboxes.ts'

/** `cold` has a disk but no memory, so it must be booted. */
export const Phase = z.enum(['running', 'frozen', 'disk', 'cold', 'lost', 'deleted'])
export type Phase = z.infer<typeof Phase>

export type Goal = 'running' | 'frozen' | 'disk'
export type Step = 'freeze' | 'thaw' | 'unload' | 'load' | 'boot'

// prettier-ignore
export const NEXT_STEP: Record<Phase, Record<Goal, Step | 'arrived' | 'refused'>> = {
  running: { running: 'arrived', frozen: 'freeze',  disk: 'freeze' },
  frozen:  { running: 'thaw',    frozen: 'arrived', disk: 'unload' },
  disk:    { running: 'load',    frozen: 'load',    disk: 'arrived' },
  cold:    { running: 'boot',    frozen: 'boot',    disk: 'arrived' },
  lost:    { running: 'refused', frozen: 'refused', disk: 'refused' },
  deleted: { running: 'refused', frozen: 'refused', disk: 'refused' },
}

export const PHASE_AFTER: Record<Step, Phase> = {
  freeze: 'frozen',
  thaw: 'running',
  unload: 'disk',
  load: 'frozen',
  boot: 'frozen',
}

const SHOWN_AS: Record<Phase, { state: SandboxState; tier: Tier | null }> = {
  running: { state: 'running', tier: null },
  frozen: { state: 'standby', tier: 'frozen' },
  disk: { state: 'standby', tier: 'disk' },
  cold: { state: 'standby', tier: 'disk' },
  lost: { state: 'lost', tier: null },
  deleted: { state: 'deleting', tier: null },
}

/** A sandbox on hold takes no calls until it is resumed. */
export const Hold = z.enum(['paused', 'stopped'])
export type Hold = z.infer<typeof Hold>

export function shownAs(phase: Phase, hold: Hold | null): { state: SandboxState; tier: Tier | null } {
  return hold && SHOWN_AS[phase].state === 'standby' ? { state: hold, tier: null } : SHOWN_AS[phase]
}

/** Where a sandbox stands when its VM has ended without being asked to. */
export function phaseAfterEnd(facts: {
  saved: boolean
  hostRestarted: boolean
  onHostLoss: 'rollback' | 'fail'
}): Phase {
  if (facts.saved) return 'disk'
  return facts.hostRestarted && facts.onHostLoss === 'fail' ? 'lost' : 'cold'
}
