// Whose turn it is, free of effects.

/** A run that has not ended, or a sandbox that is to be deleted. */
export interface Entry {
  id: string
  kind: 'run' | 'closing'
  /** The name of its sandbox. Entries that share one go in order. */
  lane: string | null
  queue: { name: string; concurrency: number } | null
}

/** Of those that wait, oldest first, the ones that may have their turn now. A closing needs no room. */
export function whoseTurn(
  underWay: Iterable<Entry>,
  waiting: Iterable<Entry>,
  concurrency: number,
  hasClosing: boolean,
): Entry[] {
  const [lanes, queues, chosen] = [new Set<string | null>(), new Map<string | undefined, number>(), new Array<Entry>()]
  let running = 0
  const count = ({ kind, lane, queue }: Entry): void => {
    lanes.add(lane)
    if (kind === 'run') running++
    queues.set(queue?.name, (queues.get(queue?.name) ?? 0) + 1)
  }
  for (const entry of underWay) count(entry)
  for (const entry of waiting) {
    if (running >= concurrency && !hasClosing) break
    const { kind, lane, queue } = entry
    const isFirst = lane === null || !lanes.has(lane)
    const hasRoom =
      kind === 'closing' || (running < concurrency && (!queue || (queues.get(queue.name) ?? 0) < queue.concurrency))
    lanes.add(lane)
    if (!isFirst || !hasRoom) continue
    count(entry)
    chosen.push(entry)
  }
  return chosen
}
