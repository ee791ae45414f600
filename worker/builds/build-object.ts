import { DurableObject } from 'cloudflare:workers'
import type { ErrorCode } from '../../protocol/errors.ts'
import type { BuildError } from '../../protocol/templates.ts'
import { within } from '../../protocol/within.ts'
import { untilAborted } from '../calls/steps.ts'
import type { Env } from '../env.ts'
import { toApiError, unwrap } from '../http/outcome.ts'
import { Sealer } from '../secrecy/sealer.ts'
import type { Ending } from '../templates/templates.ts'
import { Journal } from './journal.ts'
import { BuildFailure, type BuildOrder } from './order.ts'
import { runPipeline } from './pipeline.ts'
import { deleteSandbox } from './sandboxes.ts'

/** An alarm may run for 15 minutes, and make only so many calls. */
const SHIFT_MS = 300_000
const RETRY_MS = 2000
/** For how long the same step may go on failing in a way that could pass. */
const PATIENCE_MS = 120_000
const BUILDER_LOST: ErrorCode[] = ['not_found', 'wrong_state', 'old_generation', 'process_not_found']
const AT_A_LIMIT: ErrorCode[] = ['quota_exceeded', 'spend_cap_reached']
const ORDER = 'order_v1'

/** One build: it drives the builder, keeps the log, and tells the project how it ended. */
export class BuildObject extends DurableObject<Env> {
  readonly #sealer = new Sealer(this.env, this.ctx.id)
  readonly #journal = new Journal(this.ctx.storage)
  readonly #erased = new AbortController()

  /** May be repeated. */
  async begin(order: BuildOrder): Promise<void> {
    const { kv } = this.ctx.storage
    const sealed = await this.#sealer.seal(order)
    if (kv.get('begun_v1')) return
    this.#journal.open()
    kv.put('begun_v1', true)
    kv.put(ORDER, sealed)
    await this.ctx.storage.setAlarm(Date.now())
  }

  /** Waits up to `waitMs` for text. */
  async readLog(offset: number, waitMs: number): Promise<{ offset: number; text: string }> {
    const isOver = this.ctx.storage.kv.get('begun_v1') && !this.ctx.storage.kv.get(ORDER)
    if (waitMs > 0 && !isOver && this.#journal.read(offset).text === '') await within(waitMs, this.#journal.grown)
    return this.#journal.read(offset)
  }

  /** Cancels the build if it is under way. */
  async erase(): Promise<void> {
    this.#erased.abort()
    const order = await this.#order()
    if (order) await this.#deleteSandboxes(order)
    await this.ctx.storage.deleteAlarm()
    await this.ctx.storage.deleteAll()
    this.#journal.wakeReaders()
  }

  override async alarm(): Promise<void> {
    const order = await this.#order()
    if (!order) return
    // First, so that a crash below does not end the work.
    await this.ctx.storage.setAlarm(Date.now() + RETRY_MS)
    const ending = this.#journal.recall<Ending>('ending')?.value ?? (await this.#work(order))
    // A create that was under way may have outlived the erasing.
    if (ending || this.#erased.signal.aborted) await this.#deleteSandboxes(order)
    if (!ending || this.#erased.signal.aborted) return
    const outcome = await this.env.PROJECTS.getByName(order.projectId).finishBuild(order.id, ending)
    if (!outcome.ok && outcome.code !== 'template_not_found') unwrap(outcome)
    this.#journal.forgetSteps()
    this.ctx.storage.kv.delete(ORDER)
    await this.ctx.storage.deleteAlarm()
    this.#journal.wakeReaders()
  }

  /** Null once the build has ended. */
  async #order(): Promise<BuildOrder | null> {
    const sealed = this.ctx.storage.kv.get<Uint8Array>(ORDER)
    return sealed ? this.#sealer.open(sealed) : null
  }

  async #deleteSandboxes(order: BuildOrder): Promise<void> {
    for (const role of ['builder', 'check'] as const) await deleteSandbox(this.env, order, role)
  }

  /** Null if there is more to do. */
  async #work(order: BuildOrder): Promise<Ending | null> {
    const journal = this.#journal
    const shift = new AbortController()
    const timer = setTimeout(() => shift.abort(), Math.min(SHIFT_MS, order.deadlineMs - Date.now()))
    const signal = AbortSignal.any([shift.signal, this.#erased.signal])
    const result = await untilAborted(signal, runPipeline({ env: this.env, order, journal, signal }))
      .catch((thrown: unknown) => {
        const error = this.#erased.signal.aborted ? null : this.#explain(thrown, order, signal)
        return error && { error }
      })
      .finally(() => clearTimeout(timer))
    if (!result || this.#erased.signal.aborted) return null
    const ending: Ending = { ...result, warnings: journal.recall<string[]>('warnings')?.value ?? null }
    journal.note('ending', ending)
    journal.write(`catnap: ${ending.error ? `The build failed. ${ending.error.message}` : 'The template is ready.'}\n`)
    return ending
  }

  /** Null if the build goes on. */
  #explain(thrown: unknown, { deadlineMs, build }: BuildOrder, signal: AbortSignal): BuildError | null {
    const failure = (message: string): BuildError => new BuildFailure(message).details
    if (thrown instanceof BuildFailure) return thrown.details
    if (Date.now() >= deadlineMs)
      return failure(`The build took longer than its timeoutSeconds, ${build.timeoutSeconds}.`)
    if (signal.aborted) return null
    const error = toApiError(thrown)
    if (BUILDER_LOST.includes(error.code)) return failure(`The builder was lost, so build again. ${error.message}`)
    if (error.retryAfterSeconds === undefined || AT_A_LIMIT.includes(error.code)) return failure(error.message)
    const troubledMs = this.#journal.troubledForMs(PATIENCE_MS)
    if (troubledMs === 0) this.#journal.write(`catnap: ${error.message} The build goes on trying.\n`)
    return troubledMs > PATIENCE_MS ? failure(error.message) : null
  }
}
