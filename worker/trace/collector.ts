import { hasCode } from '../../protocol/errors.ts'
import type { MachineEvent, MachineStatus } from '../../protocol/host-api.ts'
import { TraceBatch } from '../../protocol/host-network.ts'
import type { Approval } from '../../protocol/network.ts'
import { Serial } from '../../protocol/serial.ts'
import type { Env } from '../env.ts'
import { logFailure, type Reply, reply } from '../http/outcome.ts'
import { Reel } from '../recordings/reel.ts'
import type { HostLine } from '../sandboxes/host-line.ts'
import type { RecordStore } from '../sandboxes/record.ts'
import type { Sealer } from '../secrecy/sealer.ts'
import { EventLog } from './event-log.ts'
import { Shelf } from './shelf.ts'

const CURSOR = 'trace_v1/cursor'
const APPROVALS = 'approvals_v1'
const PULL_TIMEOUT_MS = 10_000
/** Enough to empty a host's queue, and yet an end for a guest that keeps filling it. */
const MAX_PULLS = 40

const KEPT_EPOCHS = 16

/** For each of the latest epochs, the id of the last event that was fetched. */
type Cursors = [epoch: number, lastId: number][]

interface Parts {
  env: Env
  kv: SyncKvStorage
  sealer: Sealer
  store: RecordStore
  line: HostLine
  onApprovals: (approvals: Approval[]) => void
}

/** Fetches a sandbox's trace events, recorded exchanges and held connections from its host, and keeps them. */
export class Collector {
  readonly #parts: Parts
  readonly #shelf: Shelf
  readonly #events: EventLog
  readonly #reel: Reel
  readonly #tasks = new Serial()

  constructor(parts: Parts) {
    const { env, kv, sealer, store } = parts
    this.#parts = parts
    this.#shelf = new Shelf(env.BLOBS, kv, sealer, () => `sandboxes/${store.record.id}`)
    this.#events = new EventLog(kv, this.#shelf)
    this.#reel = new Reel(kv, this.#shelf)
  }

  /** As the host last said. */
  get approvals(): Approval[] {
    return this.#parts.kv.get<Approval[]>(APPROVALS) ?? []
  }

  /** For a report. After a failure the events stay on the host, for the next report or reader. */
  async follow({ traceId, epoch }: MachineStatus): Promise<void> {
    if (traceId <= this.#lastIdIn(epoch) || this.#tasks.length > 1) return
    await this.collect()
  }

  collect(): Promise<void> {
    return this.#quietly(() => this.#collectIfPossible())
  }

  /** For what happens to a sandbox that no host has. */
  add(event: { type: string } & Record<string, unknown>): void {
    const text = JSON.stringify({ at: new Date().toISOString(), ...event })
    void this.#quietly(() => this.#append([text]))
  }

  /** What a host had left over when a stay ended. */
  addLate({ trace, status: { epoch } }: MachineEvent): Promise<void> {
    return this.#quietly(() =>
      this.#append(trace.filter(({ id }) => id > this.#lastIdIn(epoch)).map(({ json }) => json)),
    )
  }

  async #append(texts: string[]): Promise<void> {
    if (this.#parts.store.record.stage === 'deleting') return
    const write = await this.#events.prepare(texts)
    write()
    await this.#events.overflow()
  }

  #quietly(task: () => Promise<void>): Promise<void> {
    return this.#tasks.add(task).catch((error: unknown) => {
      if (!hasCode(error, 'not_found')) logFailure('a trace was not collected', error)
    })
  }

  trace(after: number, limit: number): Promise<Reply> {
    return this.#afterCollecting(async () => reply(await this.#events.read(after, limit)))
  }

  currentApprovals(): Promise<Reply> {
    return this.#afterCollecting(async () => reply({ items: this.approvals, nextCursor: null }))
  }

  recording(): Promise<Uint8Array> {
    return this.#afterCollecting(() => this.#reel.toHar())
  }

  clearRecording(): Promise<void> {
    return this.#afterCollecting(() => this.#reel.clear())
  }

  /** For a sandbox that is being deleted. Nothing is written after it. */
  erase(): Promise<void> {
    return this.#tasks.add(() => this.#shelf.clear())
  }

  #afterCollecting<Result>(task: () => Promise<Result>): Promise<Result> {
    return this.#tasks.add(async () => {
      await this.#collectIfPossible()
      return task()
    })
  }

  get #cursors(): Cursors {
    return this.#parts.kv.get<Cursors>(CURSOR) ?? []
  }

  #lastIdIn(epoch: number): number {
    return new Map(this.#cursors).get(epoch) ?? 0
  }

  /** What is stored can be read while the host is away or has lost the sandbox. */
  async #collectIfPossible(): Promise<void> {
    const { store, line } = this.#parts
    try {
      for (let pulls = 0; pulls < MAX_PULLS && store.record.stage === 'live'; pulls++) {
        if (!line.isThere) return this.#keepApprovals([])
        const { epoch } = store.record
        const request = {
          method: 'POST',
          path: '/trace',
          json: { after: this.#lastIdIn(epoch) },
          timeoutMs: PULL_TIMEOUT_MS,
        }
        const batch = await line.send(request, TraceBatch)
        await this.#keep(epoch, batch)
        // One more pull lets the host drop exchanges, which are large.
        if (!batch.hasMore && batch.exchanges.length === 0) return
      }
    } catch (error) {
      if (!hasCode(error, 'unavailable', 'moving')) throw error
      this.#keepApprovals([])
    }
  }

  async #keep(epoch: number, { events, exchanges, lastId, approvals }: TraceBatch): Promise<void> {
    this.#keepApprovals(approvals)
    if (lastId === this.#lastIdIn(epoch)) return
    const { dropped, write: writeExchanges } = await this.#reel.prepare(exchanges)
    const unrecorded = JSON.stringify({ at: new Date().toISOString(), type: 'egress.unrecorded', count: dropped })
    const writeEvents = await this.#events.prepare(dropped > 0 ? [...events, unrecorded] : events)
    // With no await between them, these commit together.
    this.#parts.kv.put<Cursors>(CURSOR, [...new Map(this.#cursors).set(epoch, lastId)].slice(-KEPT_EPOCHS))
    writeEvents()
    await writeExchanges()
    await this.#events.overflow()
  }

  #keepApprovals(approvals: Approval[]): void {
    if (JSON.stringify(approvals) === JSON.stringify(this.approvals)) return
    this.#parts.kv.put(APPROVALS, approvals)
    this.#parts.onApprovals(approvals)
  }
}
