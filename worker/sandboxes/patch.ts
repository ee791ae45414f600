import { parseInput } from '../../protocol/parse.ts'
import { Adjustable, type PatchSandbox } from '../../protocol/sandboxes.ts'

function mergeTexts(current: Record<string, string>, patch: Record<string, string | null> | null | undefined): object {
  if (patch === null) return {}
  return Object.fromEntries(Object.entries({ ...current, ...patch }).filter(([, value]) => value !== null))
}

/** Applies a JSON merge patch, and checks the result against the same limits as a create. */
export function applyPatch(current: Adjustable, patch: PatchSandbox): Adjustable {
  const merged: Record<string, unknown> = {
    ...current,
    ...patch,
    env: mergeTexts(current.env, patch.env),
    secrets: mergeTexts(current.secrets, patch.secrets),
    labels: mergeTexts(current.labels, patch.labels),
  }
  // A setting that is removed takes its default, unless null is one of its values.
  const kept = Adjustable.keyof()
    .options.filter((name) => merged[name] !== null || name === 'maxRunSeconds')
    .map((name) => [name, merged[name]])
  return parseInput(Adjustable, Object.fromEntries(kept))
}
