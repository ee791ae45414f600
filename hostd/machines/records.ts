import fs from 'node:fs'
import { DatabaseSync, type StatementSync } from 'node:sqlite'
import { z } from 'zod'
import { CreateMachine, MachineEvent, MachineStatus } from '../../protocol/host-api.ts'
import { Condition } from '../../protocol/sandboxes.ts'
import { Meter } from '../metering/meter.ts'
import { TRACE_SCHEMA, TraceTable } from '../trace/trace-table.ts'
import { VmmHandle } from '../vmm/vmm.ts'
import { Hold, Phase } from './lifecycle.ts'

const FORMAT = 1
/** Each event has the whole status, so when the Worker is away for long the oldest can go. */
const MAX_EVENTS_PER_SANDBOX = 100

export const MachineRecord = CreateMachine.omit({ recipe: true, manifest: true, status: true }).extend({
  id: z.string(),
  ...MachineStatus.pick({ epoch: true, seq: true, sinceMs: true, hardware: true }).shape,
  phase: Phase,
  hold: Hold.nullable(),
  /** The Worker may be giving it to another host, so it must not run here. */
  isLeaving: z.boolean(),
  ...Condition.pick({ stateReason: true, generation: true, lastWake: true, recovery: true }).shape,
  /** Counts the stretches awake. It is raised before the guest runs, so a stale snapshot is known as such. */
  run: z.int(),
  /** Whether the guest has confirmed taking its identity, fresh entropy and mounts. */
  isPrepared: z.boolean(),
  /** Whether the guest wrote out its files when it last stopped. */
  isSynced: z.boolean(),
  /** The `capturedAt` of the snapshot that R2 has. */
  durableAt: z.string().nullable(),
  /** The host stopped it in the middle of work, and wakes it as soon as it may. */
  interrupted: z.boolean(),
  vmm: VmmHandle.nullable(),
  meter: Meter,
})
export type MachineRecord = z.infer<typeof MachineRecord>

/** What a way out needs to know of its sandbox. */
export type Tenant = Pick<MachineRecord, 'id' | 'projectId' | 'epoch' | 'settings'>

const Row = z.object({ json: z.string() })

/** The host's sandboxes and its outbox, in one SQLite file so that a change and its event commit together. */
export class Records {
  /** Called after an event was added. */
  onEvent: () => void = () => {}
  readonly traces = new TraceTable((sql) => this.#statement(sql))
  readonly #database: DatabaseSync
  readonly #statements = new Map<string, StatementSync>()
  readonly #journal: string

  /** The file stays locked for as long as the process lives, which keeps a second hostd out of the folder. */
  constructor(file: string) {
    this.#journal = `${file}-wal`
    this.#database = new DatabaseSync(file, { timeout: 60_000 })
    this.#database.exec(`PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL;
      PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;`)
    const format = Number(this.#database.prepare('PRAGMA user_version').get()?.user_version)
    if (format > FORMAT) throw new Error(`${file} has format ${format}, which needs a newer hostd`)
    this.#database.exec(`
      CREATE TABLE IF NOT EXISTS machines (id TEXT PRIMARY KEY, json TEXT NOT NULL);
      CREATE TABLE IF NOT EXISTS outbox (
        sandbox TEXT NOT NULL, epoch INTEGER NOT NULL, seq INTEGER NOT NULL, json TEXT NOT NULL, UNIQUE (sandbox, epoch, seq));
      ${TRACE_SCHEMA}
      PRAGMA user_version = ${FORMAT};`)
  }

  #statement(sql: string): StatementSync {
    const statement = this.#statements.get(sql) ?? this.#database.prepare(sql)
    this.#statements.set(sql, statement)
    return statement
  }

  #transaction(work: () => void): void {
    this.#database.exec('BEGIN')
    try {
      work()
      this.#database.exec('COMMIT')
    } finally {
      if (this.#database.isTransaction) this.#database.exec('ROLLBACK')
    }
  }

  machines(): MachineRecord[] {
    const rows = this.#statement('SELECT json FROM machines').all()
    return rows.map((row) => MachineRecord.parse(JSON.parse(Row.parse(row).json)))
  }

  /** Survives the death of hostd at once, and a power cut once `flush` has run. */
  write(record: MachineRecord, event: MachineEvent): void {
    const { id, epoch, seq } = record
    this.#transaction(() => {
      if (event.deleted) this.#forget(id, epoch)
      else this.#statement('INSERT OR REPLACE INTO machines VALUES (?, ?)').run(id, JSON.stringify(record))
      this.#dropEvents(id, epoch, event.deleted ? seq : seq - MAX_EVENTS_PER_SANDBOX)
      this.#statement('INSERT OR REPLACE INTO outbox VALUES (?, ?, ?, ?)').run(id, epoch, seq, JSON.stringify(event))
    })
    this.onEvent()
  }

  /** A write that a full disk has delayed may come after the sandbox has returned. */
  #forget(id: string, epoch: number): void {
    if (this.#statement("SELECT 1 FROM machines WHERE id = ? AND json ->> '$.epoch' > ?").get(id, epoch)) return
    this.#statement('DELETE FROM machines WHERE id = ?').run(id)
    this.traces.dropUpTo(id, Number.MAX_SAFE_INTEGER)
  }

  #dropEvents(sandboxId: string, epoch: number, upToSeq: number): void {
    this.#statement('DELETE FROM outbox WHERE sandbox = ? AND epoch = ? AND seq <= ?').run(sandboxId, epoch, upToSeq)
  }

  /** The oldest events, leaving out those of some sandboxes. */
  events(limit: number, without: string[]): MachineEvent[] {
    const query = 'SELECT json FROM outbox WHERE sandbox NOT IN (SELECT value FROM json_each(?)) ORDER BY rowid LIMIT ?'
    const rows = this.#statement(query).all(JSON.stringify(without), limit)
    return rows.map((row) => MachineEvent.parse(JSON.parse(Row.parse(row).json)))
  }

  countEvents(): number {
    return Number(this.#statement('SELECT count(*) AS count FROM outbox').get()?.count)
  }

  acknowledge(events: MachineEvent[]): void {
    this.#transaction(() => {
      for (const { sandboxId, status } of events) this.#dropEvents(sandboxId, status.epoch, status.seq)
    })
  }

  /** Done apart from commits and off the event loop, so that a wake waits for no disk. */
  async flush(): Promise<void> {
    await using journal = await fs.promises.open(this.#journal)
    await journal.datasync()
  }

  close(): void {
    this.#database.close()
  }
}
