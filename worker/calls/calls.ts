import { ApiError, ERRORS } from '../../protocol/errors.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { within } from '../../protocol/within.ts'
import { attempt, logFailure, type Outcome, type Reply, unwrap } from '../http/outcome.ts'
import type { Sealer } from '../secrecy/sealer.ts'
import { setAlarmBy } from './alarm.ts'
import { CallStore } from './call-store.ts'

/** The outcome is stored this long after the reply, which therefore does not wait for the write. */
const STORE_DELAY_MS = 20

export interface Call {
  /** The same for every request with one path and `Idempotency-Key`; random without a key. */
  id: string
  hasKey: boolean
  bodyHash: string
}

export interface Try<Operation> {
  /** False if an earlier try may have had an effect. */
  isFirst: boolean
  deadlineMs: number
  /** Replaces the operation, for this try and later ones. */
  revise: (operation: Operation) => Promise<void>
}

/** Must be safe to repeat for one operation. Null means that it is unfinished at the deadline. */
export type Perform<Operation> = (operation: Operation, context: Try<Operation>) => Promise<Reply | null>

interface ActiveCall<Operation> {
  id: string
  bodyHash: string
  operation: Promise<Operation>
  isFirst: boolean
  /** Set once the call is known to outlive its request. */
  stored: Promise<void> | null
  outcome: Promise<Outcome<Reply | null>> | null
  holders: number
}

function isFinal(outcome: Outcome<Reply | null>): boolean {
  if (outcome.ok) return outcome.value !== null
  const { status } = ERRORS[outcome.code]
  return status < 500 && status !== 429
}

/**
 * Gives an object's POSTs their idempotency keys and their 202s. A call is stored, encrypted, as an
 * operation that names its own effect, such as a process id, so that any instance can take it up.
 */
export class Calls<Operation> {
  readonly #storage: DurableObjectStorage
  readonly #store: CallStore
  readonly #sealer: Sealer
  readonly #perform: Perform<Operation>
  readonly #active = new Map<string, ActiveCall<Operation>>()

  constructor(storage: DurableObjectStorage, sealer: Sealer, perform: Perform<Operation>) {
    this.#storage = storage
    this.#store = new CallStore(storage.sql)
    this.#sealer = sealer
    this.#perform = perform
  }

  /** Null means that the call is unfinished, and `follow` will give its reply. */
  start({ id, hasKey, bodyHash }: Call, operation: Operation): Promise<Reply | null> {
    const known = hasKey ? this.#find(id) : null
    if (known && known.bodyHash !== bodyHash) {
      throw new ApiError('idempotency_conflict', 'This Idempotency-Key was used for another request. Use a new key.')
    }
    if (known) return this.#wait(known)
    const call: ActiveCall<Operation> = {
      id,
      bodyHash,
      operation: Promise.resolve(operation),
      isFirst: true,
      stored: null,
      outcome: null,
      holders: 0,
    }
    if (hasKey) call.stored = this.#write(call, 'open', operation)
    return this.#wait(call)
  }

  follow(id: string): Promise<Reply | null> {
    const known = this.#find(id)
    if (!known) throw new ApiError('not_found', 'There is no such call. A call is kept for 24 hours.')
    return this.#wait(known)
  }

  /** Call it from the alarm. */
  async sweep(): Promise<void> {
    this.#store.removeExpired()
    await setAlarmBy(this.#storage, this.#store.nextSweepMs())
  }

  /** Before the object's storage is erased: calls that are under way then write nothing more. */
  abandon(): void {
    this.#active.clear()
  }

  #find(id: string): ActiveCall<Operation> | null {
    const active = this.#active.get(id)
    const stored = active ? null : this.#store.read(id)
    if (!stored) return active ?? null
    const { stage, bodyHash, sealed } = stored
    if (stage === 'dropped')
      throw new ApiError('result_expired', 'The call was made, but it has since made way for newer ones.')
    const outcome = stage === 'done' ? this.#sealer.open<Outcome<Reply>>(sealed) : null
    // A finished call is never performed, so nothing waits for its operation.
    const operation = outcome ? new Promise<never>(() => {}) : this.#sealer.open<Operation>(sealed)
    return { id, bodyHash, operation, isFirst: false, stored: Promise.resolve(), outcome, holders: 0 }
  }

  async #write(call: ActiveCall<Operation>, stage: 'open' | 'done', content: unknown): Promise<void> {
    const sealed = await this.#sealer.seal(content)
    if (this.#active.get(call.id) !== call) return
    this.#store.write(call.id, { stage, bodyHash: call.bodyHash, sealed })
    await setAlarmBy(this.#storage, this.#store.nextSweepMs())
  }

  #hold(call: ActiveCall<Operation>): () => void {
    if (call.holders++ === 0) this.#active.set(call.id, call)
    return () => {
      if (--call.holders === 0) this.#active.delete(call.id)
    }
  }

  async #wait(call: ActiveCall<Operation>): Promise<Reply | null> {
    const release = this.#hold(call)
    try {
      for (const deadlineMs = Date.now() + LIMITS.callWaitMs; Date.now() < deadlineMs;) {
        const outcome = await within(deadlineMs - Date.now(), (call.outcome ??= this.#try(call, deadlineMs)))
        const reply = outcome && unwrap(outcome)
        if (reply) return reply
      }
      await (call.stored ??= call.operation.then((operation) => this.#write(call, 'open', operation)))
      return null
    } finally {
      release()
    }
  }

  async #try(call: ActiveCall<Operation>, deadlineMs: number): Promise<Outcome<Reply | null>> {
    const release = this.#hold(call)
    const { isFirst } = call
    call.isFirst = false
    const revise = async (operation: Operation): Promise<void> => {
      call.operation = Promise.resolve(operation)
      await (call.stored &&= call.stored.then(() => this.#write(call, 'open', operation)))
    }
    const outcome = await attempt(async () => {
      await call.stored
      return this.#perform(await call.operation, { isFirst, deadlineMs, revise })
    })
    if (!isFinal(outcome)) call.outcome = null
    if (!isFinal(outcome) || !call.stored) release()
    else {
      Promise.all([call.stored, scheduler.wait(STORE_DELAY_MS)])
        .then(() => this.#write(call, 'done', outcome))
        .catch((error: unknown) => logFailure("a call's outcome was not stored", error))
        .finally(release)
    }
    return outcome
  }
}
