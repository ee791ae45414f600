import type { TraceEvent } from '../../protocol/trace.ts'
import type { Shelf } from './shelf.ts'

const PREFIX = { recent: 'trace_v1/recent/', segment: 'trace_v1/segment/' }
const STATE = 'trace_v1/state'
/** Past either of these, the object's events move to R2 as one segment. */
const MAX_RECENT = { bytes: 512 << 10, batches: 500 }
const MAX_SEGMENTS = 500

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

/** A sandbox's trace: its newest events in the object, and the rest in R2. Its caller runs one method at a time. */
export class EventLog {
  readonly #kv: SyncKvStorage
  readonly #shelf: Shelf

  constructor(kv: SyncKvStorage, shelf: Shelf) {
    this.#kv = kv
    this.#shelf = shelf
  }

  get #state(): State {
    return this.#kv.get<State>(STATE) ?? { lastSeq: 0, recentBytes: 0, recentBatches: 0 }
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
      this.#kv.put(keyOf(PREFIX.recent, next.lastSeq), sealed)
      this.#kv.put<State>(STATE, next)
    }
  }

  async overflow(): Promise<void> {
    const { lastSeq, recentBytes, recentBatches } = this.#state
    if (recentBytes < MAX_RECENT.bytes && recentBatches < MAX_RECENT.batches) return
    const recent = [...this.#kv.list<Uint8Array>({ prefix: PREFIX.recent })]
    const events = await Promise.all(recent.map(([, sealed]) => this.#shelf.sealer.open<TraceEvent[]>(sealed)))
    const blob = await this.#shelf.put(keyOf('trace_v1/', lastSeq), events.flat())
    for (const [key] of recent) this.#kv.delete(key)
    this.#kv.put<Segment>(keyOf(PREFIX.segment, lastSeq), { blob })
    this.#kv.put<State>(STATE, { lastSeq, recentBytes: 0, recentBatches: 0 })
    for (const [key, segment] of [...this.#kv.list<Segment>({ prefix: PREFIX.segment })].slice(0, -MAX_SEGMENTS)) {
      this.#kv.delete(key)
      await this.#shelf.delete([segment.blob])
    }
  }

  async *#batchesAfter(seq: number): AsyncGenerator<TraceEvent[]> {
    const from = <Value>(prefix: string): Value[] =>
      Array.from(this.#kv.list<Value>({ prefix, startAfter: keyOf(prefix, seq) }), ([, value]) => value)
    for (const { blob } of from<Segment>(PREFIX.segment)) yield await this.#shelf.get<TraceEvent[]>(blob)
    for (const sealed of from<Uint8Array>(PREFIX.recent)) yield await this.#shelf.sealer.open<TraceEvent[]>(sealed)
  }

  async read(after: number, limit: number): Promise<{ items: TraceEvent[]; nextCursor: string | null }> {
    const found: TraceEvent[] = []
    for await (const events of this.#batchesAfter(after))
      if (found.push(...events.filter(({ seq }) => seq > after).slice(0, limit)) >= limit) break
    const [first] = found
    if (first && first.seq > after + 1)
      found.unshift({ seq: first.seq - 1, at: first.at, type: 'trace.gap', dropped: first.seq - 1 - after })
    const items = found.slice(0, limit)
    const lastSeq = items.at(-1)?.seq ?? Infinity
    return { items, nextCursor: lastSeq < this.#state.lastSeq ? String(lastSeq) : null }
  }
}
