import type { HarEntry } from '../../protocol/har.ts'
import type { MachineEvent } from '../../protocol/host-api.ts'
import type { TraceBatch } from '../../protocol/host-network.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { TraceTable, TraceTotals } from './trace-table.ts'

/** A guest can fill only the first, so its noise costs no event of another kind. */
export const MAX_QUEUED = { egress: 10_000, any: 20_000 }
const MAX_REMEMBERED = 256
const URGENT = { count: 1000, exchangeLength: 1 << 20 }
const MAX_REMAINDER_LENGTH = 32 << 10
const BATCH = { count: 1000, length: 512 << 10 }

export type TraceFields = { type: string } & Record<string, unknown>

/** One sandbox's bounded queue of trace events, which the Worker fetches. */
export class Trace {
  readonly #table: TraceTable
  readonly #sandboxId: string
  readonly #onAdded: (isUrgent: boolean) => void
  readonly #recent = new Set<string>()
  #totals: TraceTotals
  #lastId: number
  #dropped = 0
  #isClosed = false

  constructor(table: TraceTable, sandboxId: string, onAdded: (isUrgent: boolean) => void) {
    this.#table = table
    this.#sandboxId = sandboxId
    this.#onAdded = onAdded
    this.#totals = table.totals(sandboxId)
    this.#lastId = this.#totals.lastId
  }

  get lastId(): number {
    return this.#lastId
  }

  add(event: TraceFields, { isUrgent = false } = {}): void {
    if (this.#isClosed) return
    const hasRoom = this.#totals.count < (event.type.startsWith('egress.') ? MAX_QUEUED.egress : MAX_QUEUED.any)
    if (hasRoom) this.#markGap()
    if (!hasRoom || !this.#insertEvent(event)) this.#dropped++
    this.#onAdded(isUrgent || this.#totals.count >= URGENT.count)
  }

  /** False for a key that was given a short while ago. */
  isFirst(key: string): boolean {
    if (this.#recent.has(key)) return false
    if (this.#recent.add(key).size > MAX_REMEMBERED) this.#recent.delete(this.#recent.values().next().value ?? '')
    return true
  }

  addExchange(entry: HarEntry): void {
    const json = JSON.stringify(entry)
    const { count, exchangeLength } = this.#totals
    if (count >= MAX_QUEUED.egress || exchangeLength + json.length > LIMITS.recordingBytes || !this.#insert(json, 1))
      return this.add({ type: 'egress.unrecorded', count: 1 })
    this.#onAdded(this.#totals.exchangeLength >= URGENT.exchangeLength)
  }

  /** The Worker has all up to `after`. */
  take(after: number): Omit<TraceBatch, 'approvals'> {
    this.#table.dropUpTo(this.#sandboxId, after)
    this.#totals = this.#table.totals(this.#sandboxId)
    this.#lastId = Math.max(this.#lastId, after)
    if (this.#totals.count < MAX_QUEUED.egress) this.#markGap()
    const batch: Omit<TraceBatch, 'approvals'> = { events: [], exchanges: [], lastId: after, hasMore: false }
    let [count, length] = [0, 0]
    for (const { id, isExchange, json } of this.#table.oldest(this.#sandboxId)) {
      if (count++ >= BATCH.count || length >= BATCH.length) return { ...batch, hasMore: true }
      length += json.length
      batch[isExchange ? 'exchanges' : 'events'].push(json)
      batch.lastId = id
    }
    return batch
  }

  /** What the Worker has not fetched, for the last event of a stay. */
  remainder(): MachineEvent['trace'] {
    const kept: MachineEvent['trace'] = []
    let [length, dropped] = [0, this.#dropped]
    for (const { id, isExchange, json } of this.#table.oldest(this.#sandboxId)) {
      if (isExchange || (length += json.length) > MAX_REMAINDER_LENGTH) dropped++
      else kept.push({ id, json })
    }
    const gap = JSON.stringify({ at: new Date().toISOString(), type: 'trace.gap', dropped })
    return dropped > 0 ? [...kept, { id: this.#lastId + 1, json: gap }] : kept
  }

  /** For a sandbox that is being deleted, or a host that is stopping. */
  close(): void {
    this.#isClosed = true
  }

  #markGap(): void {
    if (this.#dropped > 0 && this.#insertEvent({ type: 'trace.gap', dropped: this.#dropped })) this.#dropped = 0
  }

  #insertEvent(event: TraceFields): boolean {
    return this.#insert(JSON.stringify({ at: new Date().toISOString(), ...event }), 0)
  }

  #insert(json: string, isExchange: 0 | 1): boolean {
    // By the clock, so that no id is used again after the queue was emptied or a power cut took its end.
    const id = Math.max(this.#lastId + 1, Date.now() * 1000)
    try {
      if (this.#isClosed) return false
      this.#table.add(this.#sandboxId, { id, isExchange, json })
    } catch {
      // A full disk, which the logbook logs. The event is counted in the next gap.
      return false
    }
    this.#lastId = id
    this.#totals.count++
    this.#totals.exchangeLength += isExchange * json.length
    return true
  }
}
