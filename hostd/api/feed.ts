import { once } from 'node:events'
import type { ServerResponse } from 'node:http'
import type { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import type { GuestRequest } from '../../protocol/guest.ts'
import type { AsleepLine, Following } from '../../protocol/host-api.ts'
import { type ErrorLine, HEARTBEAT_MS, NDJSON } from '../../protocol/lines.ts'
import { encodeRequest, limitTime, readResult, unanswered } from '../channel/guest-call.ts'
import { type Stream, StreamReset } from '../channel/stream.ts'
import type { Log } from '../log.ts'
import type { CallKind } from '../machines/activity.ts'
import type { Machine } from '../machines/machine.ts'
import { toApiError } from './replies.ts'

const MAX_FEEDS = 512
/** A reader that takes nothing for this long no longer keeps the sandbox awake. Its next read wakes it. */
const STALL_MS = 30_000
/** A standby that is over within this time ends no stream. */
const STANDBY_GRACE_MS = 1000
const HEAD_TIMEOUT_MS = 80_000
const MAX_RESETS_IN_A_ROW = 5

class FellAsleep extends Error {}
class ReaderLeft extends Error {}

/** One NDJSON reply that follows something in a guest, at its reader's pace and through any standby. */
export class Feed<Line extends { type: string }> {
  readonly #machine: Machine
  readonly #kind: CallKind
  readonly #following: Following
  readonly #response: ServerResponse
  readonly #ended = new AbortController()
  #stream: Stream | null = null
  #hold: Disposable | null = null
  #heartbeat: NodeJS.Timeout | undefined
  #standby: NodeJS.Timeout | undefined
  #resets = 0

  constructor(machine: Machine, kind: CallKind, following: Following, response: ServerResponse) {
    this.#machine = machine
    this.#kind = kind
    this.#following = following
    this.#response = response
  }

  /** `relay` is run again if the channel drops its stream, and must go on from where it was. */
  async run(relay: () => Promise<void>, log: Log): Promise<void> {
    const { events } = this.#machine
    if (events.listenerCount('phase') >= MAX_FEEDS)
      throw new ApiError('sandbox_busy', `The sandbox has ${MAX_FEEDS} open streams, which is its limit.`)
    events.on('phase', this.#onPhase)
    this.#response.once('close', () => this.#end(new ReaderLeft()))
    try {
      while (!(await this.#tryOnce(relay)));
      this.#response.end()
    } catch (error) {
      this.#fail(this.#ended.signal.aborted ? this.#ended.signal.reason : error, log)
    } finally {
      events.off('phase', this.#onPhase)
      clearInterval(this.#heartbeat)
      clearTimeout(this.#standby)
    }
  }

  async #tryOnce(relay: () => Promise<void>): Promise<boolean> {
    try {
      await relay()
      return true
    } catch (error) {
      if (error instanceof StreamReset && ++this.#resets <= MAX_RESETS_IN_A_ROW) return false
      throw error
    } finally {
      this.#stream?.[Symbol.dispose]()
      this.letSleep()
    }
  }

  #fail(error: unknown, log: Log): void {
    if (error instanceof ReaderLeft) return
    if (!(error instanceof FellAsleep || this.#response.headersSent)) throw error
    const describe = ({ code, message }: ApiError): ErrorLine => ({
      type: 'error',
      // The reader opens the stream again, and then finds the sandbox wherever it is.
      code: code === 'moving' ? 'unavailable' : code,
      message,
    })
    const last: AsleepLine | ErrorLine =
      error instanceof FellAsleep ? { type: 'asleep' } : describe(toApiError(error, log))
    this.begin()
    this.#response.end(`${JSON.stringify(last)}\n`)
  }

  #end(reason: Error): void {
    this.#ended.abort(reason)
    this.#stream?.cancel(reason)
  }

  readonly #onPhase = (): void => {
    clearTimeout(this.#standby)
    if (!this.#following.untilStandby || this.#machine.record.phase === 'running') return
    // A reader who is behind is about to wake the sandbox again.
    const end = (): void => {
      if (this.#hold || this.#response.writableNeedDrain) this.#standby?.refresh()
      else this.#end(new FellAsleep())
    }
    this.#standby = setTimeout(end, STANDBY_GRACE_MS)
  }

  /** The sandbox is kept awake from here on, until `letSleep`. `check` runs once it is awake. */
  async open<Head extends z.ZodType>(
    request: GuestRequest,
    head: Head,
    check?: () => void,
  ): Promise<[z.infer<Head>, Stream]> {
    if (!this.#following.wake && !(await this.#machine.isAwake())) throw new FellAsleep()
    const call = (this.#hold = await this.#machine.beginCall(this.#kind))
    this.#ended.signal.throwIfAborted()
    check?.()
    const stream = (this.#stream = call.link.open())
    using _timer = limitTime(stream, HEAD_TIMEOUT_MS, () => unanswered(HEAD_TIMEOUT_MS))
    await stream.write(encodeRequest(request), { last: true })
    return [await readResult(stream, head), stream]
  }

  letSleep(): void {
    this.#hold?.[Symbol.dispose]()
    this.#hold = null
  }

  get hasBegun(): boolean {
    return this.#response.headersSent
  }

  begin(headers: Record<string, number> = {}): void {
    if (this.hasBegun) return
    this.#response.writeHead(200, { 'content-type': NDJSON, ...headers }).flushHeaders()
    const beat = (): unknown => this.#response.writableNeedDrain || this.#response.write('{"type":"heartbeat"}\n')
    this.#heartbeat = setInterval(beat, HEARTBEAT_MS)
  }

  /** Resolves once the reader can take more. */
  async send(line: Line): Promise<void> {
    this.#resets = 0
    this.#heartbeat?.refresh()
    if (this.#response.write(`${JSON.stringify(line)}\n`)) return
    const wasHeld = this.#hold !== null
    {
      using _stall = setTimeout(() => this.letSleep(), STALL_MS)
      await once(this.#response, 'drain', { signal: this.#ended.signal })
    }
    if (this.#hold) return
    // The rest of what this reader has fallen behind on is in the guest.
    if (wasHeld) this.#hold = await this.#machine.beginCall(this.#kind)
    else if (!(await this.#machine.isAwake())) await this.#machine.wake()
  }
}
