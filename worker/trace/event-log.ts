import type { TraceEvent } from '../../protocol/trace.ts'
import type { Shelf } from './shelf.ts'

/** Past either of these, the object's events move to R2 as one segment. */
const MAX_RECENT = { bytes: 512 << 10, batches: 500 }
const MAX_SEGMENTS = 500
/** A page of large events ends early. */
const MAX_PAGE_LENGTH = 4 << 20

interface State {
  lastSeq: number
  recentBytes: number
  recentBatches: number
}

interface Segment {
  blob: string
}

/** Keys end in the last `seq` that they hold, so that a list can start at the one that a reader needs. */
function keyOf(prefix: string, seq: number): string {
  return prefix + String(seq).padStart(16, '0')
}

/** A trace or a log: its newest events in the object, and the rest in R2. Its caller makes one change at a time. */
export class EventLog {
  readonly #kv: SyncKvStorage
  readonly #shelf: Shelf
  readonly #keys: Record<'recent' | 'segment' | 'state' | 'blob', string>

  constructor(kv: SyncKvStorage, shelf: Shelf, name = 'trace_v1') {
    this.#keys = { recent: `${name}/recent/`, segment: `${name}/segment/`, state: `${name}/state`, blob: `${name}/` }
    this.#kv = kv
    this.#shelf = shelf
  }

  get #state(): State {
    return this.#kv.get<State>(this.#keys.state) ?? { lastSeq: 0, recentBytes: 0, recentBatches: 0 }
  }

  get lastSeq(): number {
    return this.#state.lastSeq
  }

  /** Returns the write, for its caller to make together with its own. `texts` are events without a `seq`. */
  async prepare(texts: string[]): Promise<() => void> {
    if (texts.length === 0) return () => {}
    const { lastSeq, recentBytes, recentBatches } = this.#state
    const events = texts.map((text, index): TraceEvent => ({ seq: lastSeq + index + 1, ...JSON.parse(text) }))
    const sealed = await this.#shelf.sealer.seal(events)
    const next = {
      lastSeq: lastSeq + events.length,
      recentBytes: recentBytes + sealed.length,
      recentBatches: recentBatches + 1,
    }
    return () => {
      this.#kv.put(keyOf(this.#keys.recent, next.lastSeq), sealed)
      this.#kv.put<State>(this.#keys.state, next)
    }
  }

  async overflow(): Promise<void> {
    const { lastSeq, recentBytes, recentBatches } = this.#state
    if (recentBytes < MAX_RECENT.bytes && recentBatches < MAX_RECENT.batches) return
    const recent = [...this.#kv.list<Uint8Array>({ prefix: this.#keys.recent })]
    const events = await Promise.all(recent.map(([, sealed]) => this.#shelf.sealer.open<TraceEvent[]>(sealed)))
    const blob = await this.#shelf.put(keyOf(this.#keys.blob, lastSeq), events.flat())
    for (const [key] of recent) this.#kv.delete(key)
    this.#kv.put<Segment>(keyOf(this.#keys.segment, lastSeq), { blob })
    this.#kv.put<State>(this.#keys.state, { lastSeq, recentBytes: 0, recentBatches: 0 })
    for (const [key, segment] of [...this.#kv.list<Segment>({ prefix: this.#keys.segment })].slice(0, -MAX_SEGMENTS)) {
      this.#kv.delete(key)
      await this.#shelf.delete([segment.blob])
    }
  }

  async *#batchesAfter(seq: number): AsyncGenerator<TraceEvent[]> {
    const from = <Value>(prefix: string): Value[] =>
      Array.from(this.#kv.list<Value>({ prefix, startAfter: keyOf(prefix, seq) }), ([, value]) => value)
    // Both at once, since an overflow may come between two reads.
    const [segments, recent] = [from<Segment>(this.#keys.segment), from<Uint8Array>(this.#keys.recent)]
    for (const { blob } of segments) yield await this.#shelf.get<TraceEvent[]>(blob)
    for (const sealed of recent) yield await this.#shelf.sealer.open<TraceEvent[]>(sealed)
  }

  async read(after: number, limit: number): Promise<{ items: TraceEvent[]; nextCursor: string | null }> {
    const found: TraceEvent[] = []
    let length = 0
    for await (const events of this.#batchesAfter(after)) {
      length += JSON.stringify(events).length
      if (found.push(...events.filter(({ seq }) => seq > after).slice(0, limit)) >= limit || length > MAX_PAGE_LENGTH)
        break
    }
    const [first] = found
    if (first && first.seq > after + 1)
      found.unshift({ seq: first.seq - 1, at: first.at, type: 'trace.gap', dropped: first.seq - 1 - after })
    const items = found.slice(0, limit)
    const lastSeq = items.at(-1)?.seq ?? Infinity
    return { items, nextCursor: lastSeq < this.#state.lastSeq ? String(lastSeq) : null }
  }
}
