import * as fc from 'fast-check'

const PAGE = 4096
export const MEMORY_MIB = 2
export const PAGES = (MEMORY_MIB << 20) / PAGE

/** Few values, so that pages often return to what a lower layer, the base or zero holds. */
export const edits = fc.array(fc.tuple(fc.nat(PAGES - 1), fc.integer({ min: 1, max: 300 }), fc.nat(2)), {
  maxLength: 4,
})

function runsOf(pages) {
  return [...pages].toSorted((a, b) => a - b).map((first) => ({ first, count: 1 }))
}

/** A private mapping of some bytes, which knows the pages that were written. */
export function mapping(base = Buffer.alloc(PAGES * PAGE), canTrack = false) {
  const [bytes, written, unscanned] = [Buffer.from(base), new Set(), new Set()]
  return {
    bytes,
    read: (first, into) => bytes.copy(into, 0, first * PAGE),
    write(first, content) {
      content.copy(bytes, first * PAGE)
      for (let page = first; page < first + content.length / PAGE; page++)
        for (const set of [written, unscanned]) set.add(page)
    },
    writtenRuns: () => runsOf(written),
    track: () => (canTrack ? null : 'it cannot'),
    runsSinceLastScan() {
      const runs = runsOf(unscanned)
      unscanned.clear()
      return runs
    },
  }
}

export function scribble(memory, changes) {
  for (const [first, count, value] of changes)
    memory.write(first, Buffer.alloc(Math.min(count, PAGES - first) * PAGE, value))
}
