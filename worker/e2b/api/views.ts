// A sandbox as E2B's API shows it.
import type { Sandbox, SandboxState } from '../../../protocol/sandboxes.ts'
import { toMetadata } from './metadata.ts'

/** The newest whose features are all here. Clients choose what to send by it. */
export const ENVD_VERSION = '0.6.4'
const NEVER = '9999-12-31T00:00:00.000Z'

/** Standby is not seen. */
export const STATES = {
  running: ['running', 'standby'],
  paused: ['paused', 'stopped'],
} satisfies Record<string, SandboxState[]>

export function stateOf({ state }: Sandbox): keyof typeof STATES | null {
  if (STATES.running.some((each) => each === state)) return 'running'
  return STATES.paused.some((each) => each === state) ? 'paused' : null
}

export function identityOf({ id, template }: Sandbox): object {
  return { sandboxID: id, templateID: template, alias: template, clientID: 'catnap', envdVersion: ENVD_VERSION }
}

export function summaryOf(view: Sandbox): object {
  const { createdAt, timeoutAt, deleteAt, durableAt, vcpus, memoryMiB, diskMiB, labels, mounts } = view
  const state = stateOf(view)
  return {
    ...identityOf(view),
    state,
    startedAt: createdAt,
    endAt: state === 'paused' ? (durableAt ?? createdAt) : (timeoutAt ?? deleteAt ?? NEVER),
    cpuCount: vcpus,
    memoryMB: memoryMiB,
    diskSizeMB: diskMiB,
    metadata: toMetadata(labels),
    volumeMounts: mounts.map(({ volume, drive, path }) => ({ name: volume ?? drive, path })),
  }
}
