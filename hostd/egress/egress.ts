import { setTimeout as sleep } from 'node:timers/promises'
import { LIMITS } from '../../protocol/limits.ts'
import { TokenBucket } from '../../protocol/token-bucket.ts'
import { within } from '../../protocol/within.ts'
import { parseGuestJson, readUpTo } from '../channel/guest-call.ts'
import { GuestDestination } from '../channel/guest-replies.ts'
import type { Link } from '../channel/link.ts'
import type { Stream } from '../channel/stream.ts'
import type { Gate } from '../channel/tunnel.ts'
import type { Log } from '../log.ts'
import type { Tenant } from '../machines/records.ts'
import type { Traffic } from '../machines/traffic.ts'
import { Witness } from '../runs/witness.ts'
import type { Trace } from '../trace/trace.ts'
import { Approvals } from './approvals.ts'
import { Connection } from './connection.ts'
import type { EgressContext } from './context.ts'
import type { Outside } from './outside.ts'
import { Policy, type Target } from './policy.ts'
import { overLimit, type Refusal } from './refusal.ts'

const MAX_HEAD_BYTES = 512
/** Connections past a limit that are still told so. The rest are reset. */
const EXPLAINED = { atOnce: 64, perSecond: 50 }
/** Making one takes milliseconds of hostd's one thread. */
const CERTIFICATES = { perSecond: 10, burst: 50 }
const ENDING_MS = 250
/** A run's last requests decide its result, so they are given longer. */
const RUN_ENDING_MS = 3000
/** A connection that the guest has closed its side of makes way for a new one after this much silence. */
const FORSAKEN_MS = 2000
const THROTTLE_STEP_MS = 1000

interface Parts {
  link: Link
  traffic: Pick<Traffic, 'admit'>
  outside: Outside
  trace: Trace
  log: Log
  record: () => Tenant
}

/** All that lasts as long as one version of the policy. */
class Regime {
  readonly version: number
  readonly policy: Policy
  readonly connections: number
  readonly requestsPerSecond: number
  readonly requests: TokenBucket
  readonly bytes: TokenBucket | null
  readonly positions = new Map<string, Map<string, number>>()

  constructor({ network, networkVersion }: Tenant['settings']) {
    const { connections, requestsPerSecond, bytesPerSecond } = network.limits ?? {}
    this.version = networkVersion
    this.policy = new Policy(network)
    this.connections = connections ?? LIMITS.connections.byDefault
    this.requestsPerSecond = requestsPerSecond ?? LIMITS.requestsPerSecond.byDefault
    this.requests = new TokenBucket(this.requestsPerSecond, this.requestsPerSecond)
    this.bytes = bytesPerSecond ? new TokenBucket(bytesPerSecond, bytesPerSecond) : null
  }
}

/** The head comes whole with the stream's first frame. Null if it does not. */
function takeDestination(stream: Stream): Target | null {
  const first = stream.peek()
  const end = first.length < 4 ? Infinity : 4 + first.readUInt32LE()
  if (end > Math.min(first.length, MAX_HEAD_BYTES)) return null
  try {
    const target = parseGuestJson(GuestDestination, first.subarray(4, end))
    // The bytes are there, so this takes them at once and cannot fail.
    void readUpTo(stream, end)
    return target
  } catch {
    // Only a guest whose agent was tampered with sends that, and it gets a reset.
    return null
  }
}

/** One sandbox's way out. */
export class Egress implements EgressContext {
  readonly link: Link
  readonly outside: Outside
  readonly trace: Trace
  readonly approvals: Approvals
  readonly bodyRoom = { bytes: 2 * LIMITS.recordingBytes }
  readonly #parts: Parts
  readonly #connections = new Map<Connection, Promise<void>>()
  readonly #explained = new TokenBucket(EXPLAINED.perSecond, EXPLAINED.atOnce)
  readonly #certificates = new TokenBucket(CERTIFICATES.perSecond, CERTIFICATES.burst)
  #madeRegime: Regime | null = null
  #madeWitness: Witness | null = null
  #admitted = 0
  #count = 0

  constructor(parts: Parts) {
    this.#parts = parts
    this.link = parts.link
    this.outside = parts.outside
    this.trace = parts.trace
    this.approvals = new Approvals(parts.trace)
  }

  get record(): Tenant {
    return this.#parts.record()
  }

  get #regime(): Regime {
    const { settings } = this.record
    if (this.#madeRegime?.version !== settings.networkVersion) this.#madeRegime = new Regime(settings)
    return this.#madeRegime
  }

  get policy(): Policy {
    return this.#regime.policy
  }

  get witness(): Witness | null {
    const { watchedRun } = this.record.settings
    if (this.#madeWitness?.run.processId !== watchedRun?.processId)
      this.#madeWitness = watchedRun && new Witness(this.link, watchedRun)
    return this.#madeWitness
  }

  readonly gate: Gate = async (bytes, signal) => {
    const bucket = this.#regime.bytes
    // In steps, so that a new limit takes effect at once.
    for (
      let leftMs = bucket?.borrow(bytes, performance.now()) ?? 0;
      leftMs > 0 && bucket === this.#regime.bytes;
      leftMs -= THROTTLE_STEP_MS
    )
      await sleep(Math.min(leftMs, THROTTLE_STEP_MS), null, { signal })
    await this.#parts.traffic.admit('network', signal)
  }

  /** Takes a stream that the guest has opened. */
  accept(stream: Stream): void {
    const target = takeDestination(stream)
    if (!target) return stream[Symbol.dispose]()
    const { connections } = this.#regime
    const isFull = this.#admitted >= connections && !this.#closeForsaken()
    const refusal = isFull ? overLimit('connections', connections) : this.admitRequest()
    const number = ++this.#count
    const explaining = this.#connections.size - this.#admitted
    if (refusal && (explaining >= EXPLAINED.atOnce || !this.#explained.tryTake(performance.now()))) {
      this.trace.add({ ...refusal.event, connection: number, ...target, bytesSent: 0, bytesReceived: 0, durationMs: 0 })
      return stream[Symbol.dispose]()
    }
    const connection = new Connection(this, stream, target, number)
    if (!refusal) this.#admitted++
    const running = connection.run(refusal).catch((error: unknown) => {
      this.#parts.log.error({ err: error }, 'an outbound connection failed')
      connection.close()
    })
    const forget = (): void => {
      this.#connections.delete(connection)
      if (!refusal) this.#admitted--
    }
    this.#connections.set(connection, running.then(forget))
  }

  /** A close looks like a half-close from here, so a server that never closes could use up the limit. */
  #closeForsaken(): boolean {
    const forsaken = this.#connections.keys().find(({ isEnding, silentMs }) => isEnding && silentMs > FORSAKEN_MS)
    forsaken?.close()
    return forsaken !== undefined
  }

  admitRequest(): Refusal | null {
    const { requests, requestsPerSecond } = this.#regime
    return requests.tryTake(performance.now()) ? null : overLimit('requestsPerSecond', requestsPerSecond)
  }

  async rationCertificate(): Promise<void> {
    const waitMs = this.#certificates.borrow(1, performance.now())
    if (waitMs > 0) await sleep(waitMs)
  }

  positionsIn(recording: string): Map<string, number> {
    const { positions } = this.#regime
    const known = positions.get(recording) ?? new Map<string, number>()
    positions.set(recording, known)
    return known
  }

  /** Puts a new policy in force for what is already open or held. */
  review(): void {
    this.trace.add({ type: 'network', default: this.policy.network.default, rules: this.policy.network.rules.length })
    this.approvals.review()
    for (const connection of this.#connections.keys()) connection.review()
  }

  /** Gives connections that the guest has just closed a moment to reach the trace. */
  async untilReported(patienceMs = ENDING_MS): Promise<void> {
    const ending = this.#connections.entries().flatMap(([{ isEnding }, running]) => (isEnding ? [running] : []))
    await within(patienceMs, Promise.all(ending))
  }

  /** For a run whose processes are gone. */
  async untilWitnessed(): Promise<void> {
    await this.untilReported(RUN_ENDING_MS)
    await within(RUN_ENDING_MS, this.witness?.settled() ?? Promise.resolve())
  }

  close(): void {
    for (const connection of this.#connections.keys()) connection.close()
  }
}
