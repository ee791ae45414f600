import { ApiError } from '../../protocol/errors.ts'
import { mergePatch } from '../../protocol/json.ts'
import type { Mount } from '../../protocol/mounts.ts'
import { parseInput } from '../../protocol/parse.ts'
import { Adjustable, DEFAULT_SIZE, type PatchSandbox, type Size } from '../../protocol/sandboxes.ts'
import { describeSize, requireNoShrinking } from './birth.ts'
import { conditionOf, mountsOf, type SandboxRecord } from './record.ts'

function mergeFields(current: object | null, patch: object | null | undefined): unknown {
  return patch === null ? {} : mergePatch(current, patch ?? {})
}

/** Applies a JSON merge patch, and checks the result against the same limits as a create. */
export function applyPatch(current: Adjustable, patch: PatchSandbox): Adjustable {
  const merged: Record<string, unknown> = {
    ...current,
    ...patch,
    env: mergeFields(current.env, patch.env),
    secrets: mergeFields(current.secrets, patch.secrets),
    labels: mergeFields(current.labels, patch.labels),
    ...(patch.timeout && { timeout: mergeFields(current.timeout, patch.timeout) }),
  }
  // A setting that is removed takes its default, unless null is one of its values.
  const kept = Adjustable.keyof()
    .options.filter((name) => merged[name] !== null || name === 'maxRunSeconds')
    .map((name) => [name, merged[name]])
  return parseInput(Adjustable, Object.fromEntries(kept))
}

export function touchesShape({ vcpus, memoryMiB, diskMiB, mounts }: PatchSandbox): boolean {
  return [vcpus, memoryMiB, diskMiB, mounts].some((value) => value !== undefined)
}

/** The sizes after a patch, and the mounts if it changes them. Either needs the sandbox to be stopped. */
export function reshape(record: SandboxRecord, patch: PatchSandbox): { size: Size; mounts: Mount[] | null } {
  const { settings } = record
  const after = (name: keyof Size): number =>
    patch[name] === null ? DEFAULT_SIZE[name] : (patch[name] ?? settings[name])
  const size = { vcpus: after('vcpus'), memoryMiB: after('memoryMiB'), diskMiB: after('diskMiB') }
  const keyOf = (mounts: Mount[]): string =>
    JSON.stringify(
      mounts.map(({ volume, drive, path, readOnly }) => JSON.stringify([volume, drive, path, readOnly])).toSorted(),
    )
  const wanted = patch.mounts === undefined ? mountsOf(record) : (patch.mounts ?? [])
  const mounts = keyOf(wanted) === keyOf(mountsOf(record)) ? null : wanted
  requireNoShrinking(settings.diskMiB, size.diskMiB)
  if ((mounts || describeSize(size) !== describeSize(settings)) && conditionOf(record).state !== 'stopped')
    throw new ApiError(
      'wrong_state',
      "A sandbox's sizes and mounts can be changed only while it is stopped. Stop it first.",
    )
  return { size, mounts }
}
