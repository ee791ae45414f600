import type { RunSummary } from '../../protocol/runs.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import type { Env } from '../env.ts'
import { logFailure } from '../http/outcome.ts'
import { deleteNamed } from '../sandboxes/remote.ts'
import { BOUND_LABELS, type RunOrder } from './order.ts'
import { BEGIN, type Errand, Queue } from './queue.ts'

const RETRY_MS = 3000
const ERRANDS_AT_ONCE = 20

/** Hands a project's runs to their objects, and starts each in its turn. */
export class Dispatch {
  readonly queue: Queue
  readonly #env: Env
  readonly #storage: DurableObjectStorage
  readonly #projectId: () => string
  readonly #underWay = new Set<string>()

  constructor(env: Env, storage: DurableObjectStorage, projectId: () => string) {
    this.#env = env
    this.#storage = storage
    this.#projectId = projectId
    this.queue = new Queue(storage)
  }

  /** May be repeated. The caller then adds it to the queue, together with whatever else it stores. */
  place(order: RunOrder): Promise<RunSummary> {
    if (!this.queue.stateOf(order.id)) this.queue.requireRoom()
    return this.#env.RUNS.getByName(order.id).place(order)
  }

  async submit(order: RunOrder): Promise<RunSummary> {
    const run = await this.place(order)
    this.queue.add(run, order)
    await this.proceed()
    return run
  }

  /** Call it after each change of the queue, and from the alarm. It does not wait for the errands. */
  async proceed(): Promise<void> {
    const errands = this.queue.errands()
    for (const errand of errands) {
      if (this.#underWay.size >= ERRANDS_AT_ONCE || this.#underWay.has(errand.id)) continue
      this.#underWay.add(errand.id)
      this.#carryOut(errand)
        .finally(() => this.#underWay.delete(errand.id))
        .then(() => this.proceed())
        .catch((error: unknown) => logFailure('a run was not dispatched yet', error, { id: errand.id }))
    }
    if (errands.length > 0) await setAlarmBy(this.#storage, Date.now() + RETRY_MS)
  }

  async #carryOut(errand: Errand): Promise<void> {
    const { id, kind, lane, due } = errand
    if (kind === 'closing') {
      await deleteNamed({ env: this.#env, projectId: this.#projectId() }, lane ?? '', BOUND_LABELS)
      return this.queue.leave(id)
    }
    const object = this.#env.RUNS.getByName(id)
    if (due === BEGIN) {
      const run = await object.begin()
      if (run) this.queue.note(run)
      else this.queue.forget(id)
    } else await object.supersede(due)
    this.queue.noteDone(errand)
  }
}
