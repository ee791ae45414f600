import { ApiError, hasCode } from '../../protocol/errors.ts'
import { byteLength } from '../../protocol/fields.ts'
import type { WatchLine } from '../../protocol/files.ts'
import type { AsleepLine, MachineOutput, MachineWatch } from '../../protocol/host-api.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { type ErrorLine, readLines } from '../../protocol/lines.ts'
import { INTERRUPTED, OUTPUT_HEADERS, offsetAfter, startOf } from '../../protocol/output.ts'
import type { OutputLine } from '../../protocol/processes.ts'
import type { Answer, Subscription } from '../../protocol/session.ts'
import type { HostRequest } from '../hosts/host-client.ts'
import { toApiError } from '../http/outcome.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import type { RecordStore } from '../sandboxes/record.ts'
import type { Client, Position } from './client.ts'

/** A socket's attachment may have 16 KiB, and the rest of it takes up to 3. */
const MAX_POSITIONS_BYTES = 11 << 10
/** After this the stream from the host is let go, until the client reads on. */
const STALL_MS = 10_000
const CUT_PAUSE_MS = 200

type Line = OutputLine | WatchLine | ErrorLine | AsleepLine

interface Pump {
  stop: AbortController
  /** The sandbox may have woken since the host last said that it is asleep. */
  again: boolean
}

function isWatchLine(line: OutputLine | WatchLine): line is WatchLine {
  return 'cursor' in line || line.type === 'end'
}

/**
 * Relays output and file events to one client. Each stream from the host ends at standby, so that nothing
 * keeps the object from hibernating, and is opened again from its position when the sandbox is awake.
 */
export class Subscriptions {
  readonly #client: Client
  readonly #store: RecordStore
  readonly #link: HostLink
  readonly #pumps = new Map<Position, Pump>()

  constructor(client: Client, store: RecordStore, link: HostLink) {
    this.#client = client
    this.#store = store
    this.#link = link
  }

  add(subscription: Subscription): void {
    const { positions } = this.#client.state
    if (positions.some(({ id }) => id === subscription.id))
      throw new ApiError('invalid_request', `The id ${subscription.id} is that of a subscription which has not ended.`)
    if (positions.length >= LIMITS.sessionSubscriptions)
      throw new ApiError(
        'quota_exceeded',
        `A connection may have ${LIMITS.sessionSubscriptions} subscriptions. Cancel one.`,
      )
    const position = { ...subscription, hasBegun: false }
    if (byteLength(JSON.stringify([...positions, position])) > MAX_POSITIONS_BYTES)
      throw new ApiError(
        'too_large',
        `A connection's subscriptions may have ${MAX_POSITIONS_BYTES} bytes together, paths and patterns included.`,
      )
    positions.push(position)
    this.#client.save()
    this.#start(position)
  }

  cancel(id: number): void {
    const { state } = this.#client
    for (const [position, { stop }] of this.#pumps) if (position.id === id) stop.abort()
    state.positions = state.positions.filter((position) => position.id !== id)
    this.#client.save()
  }

  /** If the sandbox is not known to be awake, only those go on that were left with something to fetch. */
  resume(isAwake: boolean): void {
    if (!this.#client.hasRoom) return
    for (const position of this.#client.state.positions) if (isAwake || position.wake) this.#start(position)
  }

  #start(position: Position): void {
    const running = this.#pumps.get(position)
    if (running) {
      running.again = true
      return
    }
    const pump = { stop: new AbortController(), again: true }
    this.#pumps.set(position, pump)
    void this.#run(position, pump)
  }

  async #run(position: Position, pump: Pump): Promise<void> {
    const stopped = AbortSignal.any([pump.stop.signal, this.#client.closed])
    try {
      while (pump.again && !stopped.aborted) {
        pump.again = false
        const end = await this.#relay(position, stopped)
        position.wake = end !== 'asleep'
        this.#client.save()
        if (end === 'stalled') return
        if (end === 'asleep' && !pump.again) this.#client.send({ id: position.id, type: end })
        if (end === 'cut' && !stopped.aborted) pump.again = await scheduler.wait(CUT_PAUSE_MS).then(() => true)
      }
    } catch (error) {
      if (!stopped.aborted) this.#fail(position, error)
    } finally {
      this.#pumps.delete(position)
    }
  }

  #fail(position: Position, error: unknown): void {
    const { code, message } = toApiError(error)
    // A host that comes back reports, and then this goes on.
    if (position.hasBegun && code === 'unavailable') return
    this.#finish(
      position,
      position.hasBegun && hasCode(error, 'old_generation')
        ? { type: 'exit', ...INTERRUPTED }
        : { type: 'error', code, message },
    )
  }

  #finish({ id }: Position, last: Answer): void {
    this.cancel(id)
    this.#client.send({ ...last, id })
  }

  #requestFor(position: Position): HostRequest {
    if (position.type === 'attach') {
      const json: MachineOutput = { ...position, follow: true, untilStandby: true }
      return { method: 'POST', path: '/output', json }
    }
    const target = { path: position.path, user: 'user', sudo: this.#store.record.settings.sudo }
    const json: MachineWatch = { ...position, target, untilStandby: true }
    return { method: 'POST', path: '/watch', json }
  }

  async #relay(position: Position, stopped: AbortSignal): Promise<'asleep' | 'stalled' | 'cut'> {
    const { headers, body } = await this.#link.open(this.#requestFor(position))
    if (position.type === 'attach' && headers.has(OUTPUT_HEADERS.offset) && !position.hasBegun && !stopped.aborted) {
      const start = startOf(headers)
      Object.assign(position, {
        offset: start.offset,
        generation: start.generation,
        tailBytes: undefined,
        hasBegun: true,
      })
      this.#client.send({ id: position.id, type: 'attached', ...start })
    }
    for await (const line of readLines<Line>(body, stopped)) {
      if (line.type === 'asleep') return 'asleep'
      if (line.type === 'error' && line.code === 'unavailable') break
      if (!this.#client.hasRoom && !(await this.#client.awaitRoom(STALL_MS))) return 'stalled'
      if (stopped.aborted) break
      if (line.type === 'exit' || line.type === 'end' || line.type === 'error') this.#finish(position, line)
      else this.#pass(position, line)
    }
    return 'cut'
  }

  #pass(position: Position, line: OutputLine | WatchLine): void {
    if (position.type === 'attach' && !isWatchLine(line)) position.offset = offsetAfter(line) ?? position.offset
    else if ('cursor' in line) Object.assign(position, { cursor: line.cursor, hasBegun: true })
    this.#client.send({ ...line, id: position.id })
  }
}
