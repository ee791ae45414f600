import { messageOf } from '../../protocol/errors.ts'
import { EVENT_BATCH, EventsTaken } from '../../protocol/host-api.ts'
import type { Log } from '../log.ts'
import type { Records } from '../machines/records.ts'
import { Serial } from '../../protocol/serial.ts'
import type { WorkerClient } from './worker-client.ts'

/** Events wait this long, so that they go together and their writes do not delay the wake that caused them. */
const GATHER_MS = 500
const RETRY_MS = 2000

/** Delivers the stored events to the Worker, at least once and in order for each sandbox. */
export class Outbox {
  readonly #records: Records
  readonly #worker: WorkerClient
  readonly #log: Log
  readonly #deliveries = new Serial()
  #timer: NodeJS.Timeout | undefined

  constructor(records: Records, worker: WorkerClient, log: Log) {
    this.#records = records
    this.#worker = worker
    this.#log = log
    records.onEvent = () => this.#schedule(GATHER_MS)
    this.#schedule(0)
  }

  #schedule(delayMs: number): void {
    if (this.#timer) return
    this.#timer = setTimeout(() => {
      this.#timer = undefined
      if (this.#deliveries.length < 2) void this.deliver()
    }, delayMs).unref()
  }

  /** What cannot be delivered now is tried again later. */
  deliver(): Promise<void> {
    return this.#deliveries.add(async () => {
      try {
        if (!(await this.#sendAll())) this.#schedule(RETRY_MS)
      } catch (error) {
        this.#log.debug({ problem: messageOf(error) }, 'events were not delivered')
        this.#schedule(RETRY_MS)
      }
    })
  }

  async #sendAll(): Promise<boolean> {
    const refused: string[] = []
    for (;;) {
      const events = this.#records.events(EVENT_BATCH, refused)
      if (events.length === 0) break
      // The Worker must not learn a number that a power cut could make this host use again.
      await this.#records.flush()
      const { retry } = await this.#worker.post('/internal/hosts/events', { events }, EventsTaken)
      this.#records.acknowledge(events.filter(({ sandboxId }) => !retry.includes(sandboxId)))
      refused.push(...retry)
      if (events.length < EVENT_BATCH) break
    }
    return refused.length === 0
  }
}
