import type { MachineStatus } from '../../protocol/host-api.ts'
import { advance, type Meter } from '../metering/meter.ts'
import { Trace } from '../trace/trace.ts'
import type { HostContext } from './context.ts'
import type { Guest } from './guest.ts'
import { shownAs } from './lifecycle.ts'
import type { MachineRecord } from './records.ts'

const RETRY_MS = 2000
/** How soon the Worker is told of trace events that no change or regular report is about to announce. */
const ANNOUNCE_MS = 200

function stateKey({ phase, hold, generation }: MachineRecord): string {
  return JSON.stringify([shownAs(phase, hold), generation])
}

/** One sandbox's record. Every change is metered, numbered, stored and queued for the Worker. */
export class Logbook {
  readonly trace: Trace
  /** When the record was last given to be stored. */
  storedAtMs = 0
  readonly #host: HostContext
  readonly #guest: Guest
  #record: MachineRecord
  #retry: NodeJS.Timeout | undefined
  #announcement: NodeJS.Timeout | undefined
  #tracedState: string

  constructor(host: HostContext, guest: Guest, record: MachineRecord) {
    this.#host = host
    this.#guest = guest
    this.#record = record
    this.#tracedState = stateKey(record)
    this.trace = new Trace(host.records.traces, record.id, (isUrgent) => {
      if (isUrgent || this.#record.phase !== 'running')
        this.#announcement ??= setTimeout(() => this.note(), ANNOUNCE_MS)
    })
  }

  /** Nothing is stored after it. */
  close(): void {
    this.trace.close()
    clearTimeout(this.#announcement)
    clearTimeout(this.#retry)
  }

  get record(): MachineRecord {
    return this.#record
  }

  #readMeter(): Meter {
    const { meter, phase, settings } = this.#record
    const vmm = this.#guest.vmm
    const vmmCpuMs = vmm?.cpuMs() ?? 0
    // A VM that vanished while hostd was down is counted as awake only up to its last reading.
    const awake = phase === 'running' && (vmm !== null || this.#guest.endReason !== null)
    return advance(meter, Date.now(), { awake, memoryMiB: settings.size.memoryMiB, vmmCpuMs })
  }

  #statusOf(record: MachineRecord, meter: Meter, awakeBecause: string[]): MachineStatus {
    const { epoch, seq, sinceMs, run, hardware, phase, hold, stateReason, generation, lastWake, recovery } = record
    const { accelerator } = this.#host.hypervisor.hardware
    return {
      epoch,
      seq,
      sinceMs,
      run,
      hardware: phase === 'cold' ? null : hardware,
      atMs: meter.atMs,
      condition: { ...shownAs(phase, hold), stateReason, accelerator, generation, awakeBecause, lastWake, recovery },
      usage: meter.usage,
      traceId: this.trace.lastId,
    }
  }

  status(awakeBecause: string[]): MachineStatus {
    return this.#statusOf(this.#record, this.#readMeter(), this.#record.phase === 'running' ? awakeBecause : [])
  }

  /** Measuring reads the sandbox's folder, so it is kept off the path of a wake. */
  measureStorage(): void {
    const { meter } = this.#record
    try {
      const storedBytes = this.#guest.store.ownBytes()
      this.#record = { ...this.#record, meter: { ...meter, usage: { ...meter.usage, storedBytes } } }
    } catch (error) {
      this.#host.log.warn({ err: error, sandbox: this.#record.id }, 'storage could not be measured')
    }
  }

  /** The time so far is counted at the earlier figure. It is stored with the next change or report. */
  noteUsedMemory(usedMiB: number | null): void {
    if (usedMiB !== this.#record.meter.usedMiB)
      this.#record = { ...this.#record, meter: { ...this.#readMeter(), usedMiB } }
  }

  /** For a change that may take effect only once it is stored. If that fails, nothing has changed. */
  commit(change: Partial<MachineRecord>): void {
    const record = this.#revised(change)
    this.#store(record)
    this.#record = record
  }

  /** For a change that has already happened. If it cannot be stored now, say on a full disk, it is later. */
  note(change: Partial<MachineRecord> = {}): void {
    this.#record = this.#revised(change)
    this.#storeUntilDone()
  }

  #storeUntilDone(): void {
    try {
      this.#store(this.#record)
    } catch (error) {
      this.#host.log.error({ err: error, sandbox: this.#record.id }, 'a record could not be stored')
      clearTimeout(this.#retry)
      this.#retry = setTimeout(() => this.#storeUntilDone(), RETRY_MS).unref()
    }
  }

  #revised(change: Partial<MachineRecord>): MachineRecord {
    const vmm = this.#guest.vmm?.handle ?? null
    const { phase, seq } = this.#record
    const turns = (phase === 'running') !== ((change.phase ?? phase) === 'running')
    const sinceMs = turns ? Date.now() : this.#record.sinceMs
    return { ...this.#record, ...change, vmm, sinceMs, meter: this.#readMeter(), seq: seq + 1 }
  }

  #traceState(record: MachineRecord): void {
    const { phase, hold, generation, stateReason, run } = record
    const state = stateKey(record)
    // A load on the way to running is a part of the wake.
    const isPassing = phase === 'frozen' && (stateReason === null || run === 0)
    if (state === this.#tracedState || isPassing) return
    this.#tracedState = state
    this.trace.add({ type: 'state', ...shownAs(phase, hold), reason: stateReason, generation })
  }

  #store(record: MachineRecord): void {
    this.storedAtMs = Date.now()
    if (record.phase !== 'deleted') this.#traceState(record)
    clearTimeout(this.#announcement)
    this.#announcement = undefined
    const status = this.#statusOf(record, record.meter, [])
    const deleted = record.phase === 'deleted'
    const trace = deleted ? this.trace.remainder() : []
    this.#host.records.write(record, { sandboxId: record.id, projectId: record.projectId, status, deleted, trace })
  }
}
