import type { GuestWork } from '../channel/guest-replies.ts'

const CALL_KINDS = ['exec', 'wait', 'output', 'process', 'code', 'run', 'file', 'preview'] as const
export type CallKind = (typeof CALL_KINDS)[number]

/** What can carry bytes: a terminal, an outbound connection, a preview's socket or a forwarded port. */
export type Carrier = 'terminal' | 'network' | 'previewSocket' | 'port'

/** Guest CPU above this share of one core keeps a sandbox awake. */
const BUSY_SHARE = 0.2
const CPU_WINDOW_MS = 950
const ASK_GUEST_EVERY_MS = 950
/** How long after its last byte a carrier is named as a reason. It is also all that a brief wake waits. */
const QUIET_MS = 1000
const NO_WORK: GuestWork = { keepAwake: false, foregroundJob: false }

/** The idle rule. Times are on any one monotonic clock. */
export class Activity {
  readonly #calls = new Map<CallKind, number>()
  /** Calls whose callers were told to ask again, and until when each is expected. */
  readonly #expected = new Map<string, { kind: CallKind; untilMs: number }>()
  #lastActiveMs = 0
  #window: { startMs: number; demandMs: number } | null = null
  /** Unknown from the end of a call, whose CPU time is not the background's, until a window has passed. */
  #cpu: 'busy' | 'quiet' | 'unknown' = 'unknown'
  readonly #movedMs = new Map<Carrier, number>()
  #attachedTerminals = 0
  #work = NO_WORK
  #askedMs = -Infinity
  /** When the guest last may have taken on work that it has to be asked about. */
  #doubtedMs = -Infinity
  /** When the last keep-awake lease ends. */
  leasedUntilMs = -Infinity
  /** Whether nothing but a message on a preview's socket has wanted the sandbox since it woke. */
  isBrief = false
  /** Rises whenever something outside the sandbox wants it. */
  touches = 0

  get callCount(): number {
    return this.#calls.values().reduce((sum, count) => sum + count, 0)
  }

  countOf(kind: CallKind): number {
    return this.#calls.get(kind) ?? 0
  }

  begin(kind: CallKind): void {
    this.#calls.set(kind, (this.#calls.get(kind) ?? 0) + 1)
  }

  end(kind: CallKind, nowMs: number): void {
    this.#calls.set(kind, (this.#calls.get(kind) ?? 0) - 1)
    this.touch(nowMs)
  }

  touch(nowMs: number): void {
    this.touches++
    this.#lastActiveMs = nowMs
    this.#window = null
    this.#cpu = 'unknown'
  }

  /** After work of hostd's own in the guest, whose CPU time is not the sandbox's. */
  restartCpuWindow(): void {
    this.#window = null
  }

  expectCaller(callId: string, kind: CallKind, untilMs: number): void {
    this.#expected.set(callId, { kind, untilMs })
  }

  callerReturned(callId: string): void {
    this.#expected.delete(callId)
  }

  attachTerminal(): Disposable {
    this.#attachedTerminals++
    return { [Symbol.dispose]: () => this.#attachedTerminals-- }
  }

  moved(carrier: Carrier, nowMs: number): void {
    this.#lastActiveMs = nowMs
    this.#movedMs.set(carrier, nowMs)
    if (carrier !== 'network') this.touches++
    if (carrier !== 'previewSocket') this.isBrief = false
  }

  /** Makes sure that the guest is asked once more. `known` holds until it has answered. */
  doubtWork(nowMs: number, known: Partial<GuestWork> = {}): void {
    this.#doubtedMs = nowMs
    this.#work = { ...this.#work, ...known }
  }

  /** Only a guest that can have such work is asked about it, and waited for before a standby. */
  #mayHaveWork(): boolean {
    const { keepAwake, foregroundJob } = this.#work
    return keepAwake || foregroundJob || this.#attachedTerminals > 0 || this.#doubtedMs > this.#askedMs
  }

  shouldAskGuest(nowMs: number): boolean {
    return this.#mayHaveWork() && nowMs - this.#askedMs >= ASK_GUEST_EVERY_MS
  }

  /** `work` is null if the guest did not answer. */
  guestAnswered(askedMs: number, work: GuestWork | null): void {
    if (this.#doubtedMs > askedMs) return
    this.#askedMs = askedMs
    this.#work = work ?? this.#work
  }

  /** Call it a few times a second while awake. `readDemandMs` gives the VM's cumulative CPU demand. */
  observe(nowMs: number, readDemandMs: () => number): void {
    if (this.#lastingReasons(nowMs).length > 0) this.#lastActiveMs = nowMs
    for (const [callId, { untilMs }] of this.#expected) if (untilMs <= nowMs) this.#expected.delete(callId)
    if (this.#window && nowMs - this.#window.startMs < CPU_WINDOW_MS) return
    const demandMs = readDemandMs()
    if (this.#window) {
      this.#cpu = demandMs - this.#window.demandMs > BUSY_SHARE * (nowMs - this.#window.startMs) ? 'busy' : 'quiet'
      if (this.#cpu === 'busy') this.#lastActiveMs = nowMs
    }
    this.#window = { startMs: nowMs, demandMs }
  }

  #lastingReasons(nowMs: number): string[] {
    const expected = new Set(this.#expected.values().map(({ kind }) => kind))
    return [
      ...CALL_KINDS.filter((kind) => Boolean(this.#calls.get(kind)) || expected.has(kind)),
      ...(this.#work.foregroundJob ? ['foregroundJob'] : []),
      ...(this.#work.keepAwake ? ['keepAwake'] : []),
      ...(this.leasedUntilMs > nowMs ? ['lease'] : []),
    ]
  }

  awakeBecause(nowMs: number): string[] {
    return [
      ...this.#lastingReasons(nowMs),
      ...this.#movedMs.entries().flatMap(([carrier, atMs]) => (nowMs - atMs < QUIET_MS ? [carrier] : [])),
      ...(this.#cpu === 'busy' ? ['cpu'] : []),
    ]
  }

  isIdle(nowMs: number, idleSeconds: number): boolean {
    // A job that the last keystroke started is known only to a question that came after it.
    const isWorkKnown = !this.#mayHaveWork() || this.#askedMs > Math.max(this.#lastActiveMs, this.#doubtedMs)
    const isQuiet = this.#cpu === 'quiet' && isWorkKnown && this.awakeBecause(nowMs).length === 0
    return isQuiet && nowMs - this.#lastActiveMs >= (this.isBrief ? QUIET_MS : idleSeconds * 1000)
  }
}
