/** Each layer costs a wake about a millisecond. */
export const MAX_LAYERS = 16
/** Each MiB of pages that a restore writes costs it about a millisecond, and is private to the VM. */
export const MAX_UNFOLDED_BYTES = 24 << 20
const STALE_BYTES_TOLERATED = 64 << 20

function sum(sizes: number[]): number {
  return sizes.reduce((total, size) => total + size, 0)
}

/**
 * How many of the lowest layers to keep when the rest become one. The highest that is larger than all above it together stays,
 * with all below it, so large layers are not copied again for the sake of small ones.
 */
export function layersToKeep(sizes: number[]): number {
  let above = sum(sizes)
  let kept = 0
  for (const [index, size] of sizes.slice(0, Math.min(MAX_LAYERS / 2, Math.max(0, sizes.length - 2))).entries()) {
    above -= size
    if (size > above) kept = index + 1
  }
  return kept
}

/**
 * How many memory layers the next save builds on. It rewrites the others when they are too many, or when
 * most of their pages are hidden by higher ones. A rewrite costs only the bytes that are not, which `measureVisible` gives for each.
 */
export function memoryLayersToKeep(sizes: number[], measureVisible: () => number[]): number {
  const isFew = sizes.length < MAX_LAYERS
  if (isFew && sum(sizes) <= STALE_BYTES_TOLERATED) return sizes.length
  const visible = measureVisible()
  if (sum(sizes) > 2 * sum(visible) + STALE_BYTES_TOLERATED) return 0
  return isFew ? sizes.length : layersToKeep(visible)
}

/**
 * How many of the lowest memory layers should be in the file that a VMM maps, given how many are. The small ones on top
 * are left out, since they are soon merged, and the file would then fit no longer.
 */
export function layersToFold(visibleBytes: number[], folded: number): number {
  if (sum(visibleBytes.slice(folded)) <= MAX_UNFOLDED_BYTES) return folded
  return visibleBytes.findIndex((_, index) => sum(visibleBytes.slice(index + 1)) <= MAX_UNFOLDED_BYTES / 2) + 1
}
