// Traces and logs are read from their start, and can be far longer than a page should hold.
export interface Numbered {
  seq: number
}

export type ReadAfter<Event> = (after: number) => AsyncGenerator<Event>

/** A number that the last event is at most `window` beyond. It takes a logarithmic number of reads. */
async function nearEnd(read: ReadAfter<Numbered>, from: number, window: number): Promise<number> {
  const hasMore = async (after: number): Promise<boolean> => !(await read(after).next()).done
  let [low, high] = [from, from + window]
  while (await hasMore(high)) [low, high] = [high, high + 2 * (high - low)]
  while (high - low > window) {
    const middle = Math.floor((low + high) / 2)
    if (await hasMore(middle)) low = middle
    else high = middle
  }
  return low
}

/** The newest `limit` events: those that are known, and what has come since. */
export async function readTail<Event extends Numbered>(
  read: ReadAfter<Event>,
  known: Event[],
  limit: number,
): Promise<Event[]> {
  const added: Event[] = []
  for await (const event of read(known.at(-1)?.seq ?? 0)) {
    if (added.push(event) <= limit) continue
    const skipTo = (await nearEnd(read, event.seq, limit)) - limit
    for await (const later of read(Math.max(event.seq, skipTo))) added.push(later)
    break
  }
  return added.length === 0 ? known : [...known, ...added].slice(-limit)
}
