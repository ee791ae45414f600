/** Each layer costs a wake about a millisecond. */
export const MAX_LAYERS = 16

/**
 * How many of the lowest layers to keep when the rest become one. The highest that is larger than all above it together stays,
 * with all below it, so large layers are not copied again for the sake of small ones.
 */
export function layersToKeep(sizes: number[]): number {
  let above = sizes.reduce((sum, size) => sum + size, 0)
  let kept = 0
  for (const [index, size] of sizes.slice(0, Math.min(MAX_LAYERS / 2, Math.max(0, sizes.length - 2))).entries()) {
    above -= size
    if (size > above) kept = index + 1
  }
  return kept
}

/**
 * How many memory layers the next save builds on. It rewrites the others when they are too many, or when
 * most of their pages must be stale because together they are larger than the memory that the VM holds.
 * A rewrite costs only the pages that no higher layer hides, which `countVisible` gives for each.
 */
export async function memoryLayersToKeep(
  sizes: number[],
  heldBytes: number,
  countVisible: () => Promise<number[]>,
): Promise<number> {
  if (sizes.reduce((sum, size) => sum + size, 0) > 2 * heldBytes) return 0
  return sizes.length < MAX_LAYERS ? sizes.length : layersToKeep(await countVisible())
}
