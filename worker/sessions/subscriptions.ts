import { ApiError, hasCode, retryAfterSeconds } from '../../protocol/errors.ts'
import type { WatchLine } from '../../protocol/files.ts'
import type { AsleepLine, MachineOutput, MachineWatch } from '../../protocol/host-api.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { type ErrorLine, readLines } from '../../protocol/lines.ts'
import { INTERRUPTED, OUTPUT_HEADERS, offsetAfter, startOf } from '../../protocol/output.ts'
import type { OutputLine } from '../../protocol/processes.ts'
import type { Answer, Subscription } from '../../protocol/session.ts'
import { CLOSE } from '../../protocol/session-codes.ts'
import type { HostRequest } from '../hosts/host-client.ts'
import { toApiError } from '../http/outcome.ts'
import { conditionOf, isResting } from '../sandboxes/record.ts'
import type { Client, Position } from './client.ts'
import type { Shared } from './shared.ts'

/** A socket's attachment may have 16 KiB. A character takes up to two bytes, and the rest up to 3 KiB. */
const MAX_POSITIONS_LENGTH = 6000
/** So that viewers cannot use up the host's calls and the guest's watches. */
const MAX_READ_ONLY = { subscriptions: 200, watches: 16 }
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

function admitReadOnly(position: Position, others: Position[]): void {
  if (position.type === 'attach') position.passive = true
  const watches = [...others, position].flatMap((each) =>
    each.type === 'watch' ? [JSON.stringify([each.path, each.recursive, each.exclude])] : [],
  )
  if (others.length < MAX_READ_ONLY.subscriptions && new Set(watches).size <= MAX_READ_ONLY.watches) return
  const limits = `${MAX_READ_ONLY.subscriptions} subscriptions and ${MAX_READ_ONLY.watches} different watches`
  throw new ApiError('quota_exceeded', `A sandbox's read-only clients may have ${limits} together.`)
}

/**
 * Relays output and file events to one client. Each stream from the host ends at standby, so that nothing
 * keeps the object from hibernating, and is opened again from its position when the sandbox is awake.
 */
export class Subscriptions {
  readonly #client: Client
  readonly #shared: Shared
  readonly #pumps = new Map<Position, Pump>()

  constructor(client: Client, shared: Shared) {
    this.#client = client
    this.#shared = shared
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
    // A stream that was cancelled counts until the host has answered its request.
    if (this.#pumps.size >= 2 * LIMITS.sessionSubscriptions)
      throw new ApiError('sandbox_busy', 'Too many subscriptions are being opened. Wait for their answers.')
    const position = { ...subscription, hasBegun: false }
    if (JSON.stringify([...positions, position]).length > MAX_POSITIONS_LENGTH)
      throw new ApiError(
        'too_large',
        `A connection's subscriptions may have ${MAX_POSITIONS_LENGTH} characters of JSON together.`,
      )
    if (this.#client.state.access === 'read') admitReadOnly(position, this.#shared.readOnlyPositions())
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
    for (const position of this.#client.state.positions) {
      if (!isAwake && !position.wake) continue
      if (this.#client.hasRoom) this.#start(position)
      else if (!position.wake) {
        position.wake = true
        this.#client.save()
      }
    }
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
    const isResumed =
      position.hasBegun || (position.type === 'attach' ? position.generation : position.cursor) !== undefined
    // The client tries again at its own pace, and meanwhile this object has nothing to wait for.
    if (isResumed && retryAfterSeconds(code) !== undefined)
      return this.#client.close(CLOSE.tryAgain, `A subscription could not go on (${code}).`)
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
    const target = { path: position.path, sudo: this.#shared.store.record.settings.sudo }
    const json: MachineWatch = { ...position, target, untilStandby: true }
    return { method: 'POST', path: '/watch', json }
  }

  async #relay(position: Position, stopped: AbortSignal): Promise<'asleep' | 'stalled' | 'cut'> {
    const { link, store } = this.#shared
    if (!position.wake && !link.line.isThere && isResting(conditionOf(store.record))) return 'asleep'
    const { headers, body } = await link.attempt(position.wake ? 'guest' : 'host', () =>
      link.line.open(this.#requestFor(position)),
    )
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
