import { DRIVE_CHUNK_BYTES, DriveHead } from '../../protocol/drives.ts'
import { hasCode } from '../../protocol/errors.ts'
import { Slots } from '../../protocol/slots.ts'
import { limitTime, parseGuestJson, readBody, readUpTo, unanswered } from '../channel/guest-call.ts'
import { type Stream, StreamReset } from '../channel/stream.ts'
import type { WorkerClient } from '../control/worker-client.ts'
import type { Log } from '../log.ts'
import { lifeOf } from '../machines/preparation.ts'
import type { MachineRecord } from '../machines/records.ts'

const MARK = Buffer.from('{"drive"')
const MAX_HEAD_BYTES = 512
const REQUESTS = { atOnce: 8, waiting: 64 }
const TIMEOUT_MS = 120_000

/** The first byte of an answer. guest/drive/client.go has the same numbers. */
const OUTCOME = { done: 0, otherLife: 1, tryAgain: 2, refused: 3 }

/** Passes a guest's requests to its drives on to the Worker, which checks them. The guest holds no credential. */
export class DriveRelay {
  readonly #worker: WorkerClient
  readonly #log: Log
  readonly #record: () => MachineRecord
  readonly #beginCall: () => Promise<Disposable>
  readonly #slots = new Slots(REQUESTS.atOnce)

  constructor(worker: WorkerClient, log: Log, record: () => MachineRecord, beginCall: () => Promise<Disposable>) {
    this.#worker = worker
    this.#log = log
    this.#record = record
    this.#beginCall = beginCall
  }

  /** False for a stream that is not meant for a drive. */
  accept(stream: Stream): boolean {
    if (
      !stream
        .peek()
        .subarray(4, 4 + MARK.length)
        .equals(MARK)
    )
      return false
    if (this.#slots.waiting >= REQUESTS.waiting) stream[Symbol.dispose]()
    else void this.#slots.use(() => this.#serve(stream))
    return true
  }

  /** The guest takes a reset as a reason to try again. */
  async #serve(opened: Stream): Promise<void> {
    using stream = opened
    using _timer = limitTime(stream, TIMEOUT_MS, () => unanswered(TIMEOUT_MS))
    try {
      const headBytes = Math.min(MAX_HEAD_BYTES, (await readUpTo(stream, 4)).readUInt32LE())
      const head = parseGuestJson(DriveHead, await readUpTo(stream, headBytes))
      const length = (await readUpTo(stream, 4)).readUInt32LE()
      const body = await readUpTo(stream, Math.min(length, DRIVE_CHUNK_BYTES))
      using _call = await this.#beginCall()
      await stream.write(body.length === length ? await this.#ask(head, body) : Buffer.of(OUTCOME.refused), {
        last: true,
      })
      // A reset before the guest has read the answer would lose it.
      await readBody(stream, 0)
    } catch (error) {
      if (!(error instanceof StreamReset)) this.#log.debug({ err: error }, 'a request to a drive was dropped')
    }
  }

  async #ask({ drive, life, op, id }: DriveHead, body: Buffer): Promise<Buffer> {
    const record = this.#record()
    if (life !== lifeOf(record)) return Buffer.of(OUTCOME.otherLife)
    if (!record.settings.drives.some((mounted) => mounted.id === drive)) return Buffer.of(OUTCOME.refused)
    try {
      const target = `/internal/hosts/drives/${record.id}/${record.epoch}/${drive}/${op}/${id || 'none'}`
      return Buffer.concat([Buffer.of(OUTCOME.done), await this.#worker.transfer('PUT', target, body)])
    } catch (error) {
      return Buffer.of(hasCode(error, 'unavailable', 'internal', 'stale_epoch') ? OUTCOME.tryAgain : OUTCOME.refused)
    }
  }
}
