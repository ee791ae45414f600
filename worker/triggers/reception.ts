import { ApiError, hasCode } from '../../protocol/errors.ts'
import { idFrom, newId } from '../../protocol/ids.ts'
import { valueAt } from '../../protocol/json.ts'
import { sha256 } from '../../protocol/signing.ts'
import { Serial } from '../../protocol/serial.ts'
import type { CreateTrigger, Delivery } from '../../protocol/triggers.ts'
import { toTime } from '../database/database.ts'
import type { Dispatch } from '../runs/dispatch.ts'
import { orderOf } from '../runs/order.ts'
import { noTrigger } from './address.ts'
import type { Deliveries } from './deliveries.ts'
import { boundName, boundRun, decide } from './payload.ts'
import { nextTimeMs } from './schedule.ts'
import {
  type Content,
  externalIdOf,
  faultInSignature,
  type Message,
  parseContent,
  type Posted,
  readMessage,
  shortText,
} from './signatures.ts'
import type { Triggers } from './triggers.ts'

const SCHEDULES_AT_ONCE = 50

function draftOf(id: string, { externalId, event }: Omit<Message, keyof Content>): Delivery {
  const unknown = { action: null, reason: null, runId: null, redeliveryOf: null }
  return { id, externalId, event, outcome: 'ignored', ...unknown, receivedAt: toTime(Date.now()) }
}

/** Turns deliveries and the times of schedules into runs. A delivery's id decides its run's, so a repeat makes no other. */
export class Reception {
  readonly #triggers: Triggers
  readonly #deliveries: Deliveries
  readonly #dispatch: Dispatch
  readonly #projectId: () => string
  /** A trigger's deliveries are taken one by one, so their runs are in their order. */
  readonly #turns = new Map<string, Serial>()

  constructor(triggers: Triggers, deliveries: Deliveries, dispatch: Dispatch, projectId: () => string) {
    this.#triggers = triggers
    this.#deliveries = deliveries
    this.#dispatch = dispatch
    this.#projectId = projectId
  }

  async receive(triggerId: string, posted: Posted): Promise<Delivery> {
    const trigger = await this.#triggers.settings(triggerId)
    if (!trigger.verify) throw noTrigger()
    let message: Message
    try {
      const fault = await faultInSignature(trigger, posted)
      if (fault) throw new ApiError('unauthenticated', fault)
      message = readMessage(trigger, posted)
    } catch (error) {
      const draft = draftOf(newId('delivery'), { externalId: externalIdOf(trigger, posted), event: null })
      if (error instanceof ApiError)
        this.#deliveries.add(triggerId, { ...draft, outcome: 'rejected', reason: error.message })
      throw error
    }
    const id = await idFrom('delivery', `${triggerId} ${message.externalId ?? (await sha256(message.text))}`)
    return this.#take(triggerId, trigger, draftOf(id, message), message)
  }

  /** As a new delivery, under the trigger's settings as they are now. */
  async redeliver(triggerId: string, earlierId: string, id: string): Promise<Delivery> {
    const earlier = this.#deliveries.require(triggerId, earlierId)
    const text = await this.#deliveries.payloadOf(earlierId)
    if (text === undefined)
      throw new ApiError(
        'wrong_state',
        `The delivery was ${earlier.outcome === 'rejected' ? 'rejected' : 'interrupted'}, and its payload was not kept.`,
      )
    return this.#take(
      triggerId,
      await this.#triggers.settings(triggerId),
      { ...draftOf(id, earlier), redeliveryOf: earlierId },
      parseContent(text),
    )
  }

  /** Times that were missed make one run between them. */
  async fireSchedules(): Promise<void> {
    for (const row of this.#triggers.due(SCHEDULES_AT_ONCE)) {
      const trigger = await this.#triggers.settings(row.id)
      const scheduledAt = toTime(row.dueMs ?? 0)
      const draft = draftOf(await idFrom('delivery', `${row.id} ${scheduledAt}`), {
        externalId: scheduledAt,
        event: 'schedule',
      })
      const isBehind = this.#dispatch.queue.stateOf(row.lastRunId ?? '') === 'queued'
      const { runId } = isBehind
        ? this.#deliveries.add(row.id, { ...draft, reason: 'Its last run is still queued.' })
        : await this.#take(
            row.id,
            trigger,
            draft,
            parseContent(JSON.stringify(trigger.run.input ?? { scheduledAt })),
          ).catch(
            // The log has why.
            (error: unknown) => (hasCode(error, 'quota_exceeded') ? draft : Promise.reject(error)),
          )
      this.#triggers.noteFired(row, trigger.schedule ? nextTimeMs(trigger.schedule, Date.now()) : null, runId)
    }
  }

  #take(triggerId: string, trigger: CreateTrigger, draft: Delivery, { text, payload }: Content): Promise<Delivery> {
    const work = async (): Promise<Delivery> => {
      const known = this.#deliveries.find(draft.id)
      if (known && known.outcome !== 'failed') return known
      const described = { ...draft, action: shortText(valueAt(payload, '/action')) }
      const fail = (reason: string): Delivery =>
        this.#deliveries.add(triggerId, { ...described, outcome: 'failed', reason })
      // First, so that one which is cut off is in the log, and can be delivered again.
      fail('It is still being taken, or was interrupted.')
      await this.#deliveries.keepPayload(draft.id, text)
      const delivery = await this.#act(triggerId, trigger, described, payload, text).catch((error: unknown) => {
        if (error instanceof ApiError) fail(error.message)
        throw error
      })
      await this.#dispatch.proceed()
      return delivery
    }
    const turns = this.#turns.get(triggerId) ?? new Serial()
    this.#turns.set(triggerId, turns)
    return turns.add(work).finally(() => turns.length === 0 && this.#turns.delete(triggerId))
  }

  async #act(
    triggerId: string,
    trigger: CreateTrigger,
    draft: Delivery,
    payload: unknown,
    input: string,
  ): Promise<Delivery> {
    const { closes, idleBecause } = decide(trigger, draft.event, payload)
    if (!closes && idleBecause) return this.#deliveries.add(triggerId, { ...draft, reason: idleBecause })
    const name = await boundName(trigger, payload)
    const id = await idFrom('run', draft.id)
    const settings = idleBecause ? null : boundRun(trigger, name, payload)
    const order = settings && { ...orderOf(id, this.#projectId(), settings), input, triggerId, isBound: name !== null }
    const run = order && (await this.#dispatch.place(order))

    // With no await between them, these commit together.
    const { queue } = this.#dispatch
    const cancellation = closes
      ? 'Its sandbox was closed.'
      : trigger.cancelOlder
        ? `The newer run ${id} took its place.`
        : undefined
    if (run) queue.add(run, order, cancellation)
    if (closes && name) queue.addClosing(draft.id, name, run ? undefined : cancellation)
    return this.#deliveries.add(triggerId, {
      ...draft,
      outcome: run ? 'started' : 'closed',
      reason: idleBecause,
      runId: run?.id ?? null,
    })
  }
}
