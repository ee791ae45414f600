// Each step here can be repeated, so whoever finds a create or a delete half done can run it again.
import { ApiError, hasCode, messageOf } from '../../protocol/errors.ts'
import { Captured, type MachineHold } from '../../protocol/host-archive.ts'
import { toTime } from '../database/database.ts'
import { faultPoint } from '../fault-point.ts'
import { type Reply, reply, unwrap } from '../http/outcome.ts'
import { applyPlan } from '../services/plan.ts'
import { fetchSource } from '../source/fetch.ts'
import type { Parting } from '../volumes/volumes.ts'
import type { Birth } from './birth.ts'
import { removeCopy } from './host-line.ts'
import { isWhollyDurable } from './parting.ts'
import type { SandboxParts } from './parts.ts'
import { newRecord, notFound, viewOf } from './record.ts'
import { startClock } from './timeout.ts'

/** Creates and deletes one sandbox. */
export class Provisioning {
  readonly #parts: SandboxParts
  readonly #beforeErasing: () => void
  #creating: Promise<Reply> | null = null
  #deleting: Promise<void> | null = null

  constructor(parts: SandboxParts, beforeErasing: () => void) {
    this.#parts = parts
    this.#beforeErasing = beforeErasing
  }

  get isCreating(): boolean {
    return this.#creating !== null
  }

  /** Waits for a create that is under way, and throws unless the sandbox then takes calls. */
  async ready(): Promise<void> {
    // Its failure is its own caller's to report; here the sandbox is then simply gone.
    if (this.#creating) await this.#creating.catch(() => {})
    const { stage } = this.#parts.store.record
    if (stage !== 'live') throw new ApiError('wrong_state', `The sandbox's state is "${stage}", so it takes no calls.`)
  }

  create(birth: Birth): Promise<Reply> {
    return (this.#creating ??= this.#create(birth).finally(() => (this.#creating = null)))
  }

  async #create(birth: Birth): Promise<Reply> {
    const { store, retryLater } = this.#parts
    if (!store.recordIfAny) {
      await retryLater()
      await store.saveWithEnv(birth.settings.env, () => newRecord(birth))
    }
    const found = store.record
    if (found.stage === 'live') return reply(viewOf(found), 201)
    if (found.stage === 'deleting') {
      await this.delete()
      throw new ApiError(
        'unavailable',
        'An earlier try at this create was cut off and has been cleared away. Try again.',
      )
    }
    try {
      await this.#start(birth)
      return reply(viewOf(store.record), 201)
    } catch (error) {
      if (store.recordIfAny) await this.delete()
      if (hasCode(error, 'not_found'))
        throw new ApiError('wrong_state', 'The sandbox was deleted while it was being created.')
      throw error
    }
  }

  async #start({ source, beginsInStandby, fetchesSource, settings }: Birth): Promise<void> {
    const { env, store, moves, link, listing } = this.#parts
    if (!beginsInStandby) await (source ? link.wake() : moves.bring())
    await faultPoint(env, 'create.started')
    if (store.record.stage === 'deleting') throw notFound()
    if (fetchesSource && settings.source) await fetchSource(store, link, settings.source)
    await applyPlan(store, link)
    const live = { stage: 'live', ...startClock(store.record.settings.timeout) } as const
    await listing.publish(live)
    if (store.record.stage !== 'creating') throw notFound()
    store.update({ ...live, recipe: undefined })
    await this.#parts.watchExpiry()
  }

  delete(): Promise<void> {
    return (this.#deleting ??= this.#delete().finally(() => (this.#deleting = null)))
  }

  async #delete(): Promise<void> {
    const { env, store, sessions, listing, collector, retryLater } = this.#parts
    const hasRun = store.record.stage !== 'creating'
    store.update({ stage: 'deleting', ...(!hasRun && { volumes: [] }) })
    sessions.refresh()
    await retryLater()
    await faultPoint(env, 'delete.begun')
    const { id, projectId, settings } = store.record
    const project = env.PROJECTS.getByName(projectId)
    const { volumes, durable, version, settledVersion } = store.record
    const hasVolumes = volumes.some(({ volumeId }) => volumeId !== null)
    // A change that is not settled may have taken a volume away, whose content is in the durable snapshot.
    if (hasVolumes || settledVersion !== version) {
      const parting = hasVolumes ? await this.#saveVolumes() : { disks: durable?.volumes ?? [], recovery: null }
      unwrap(await project.keepOnly(id, { name: settings.name, volumes: [], drives: [] }, parting))
      store.update({ volumes: [] })
    }
    const removed = await removeCopy(env, store.record)
    if (removed?.status) store.observe(removed.status)
    await faultPoint(env, 'delete.removed')
    await env.PLACEMENTS.getByName(settings.region).release({ id, epoch: store.record.epoch }, removed?.hostId ?? null)
    await Promise.all([listing.retract(store.record), collector.erase()])
    // First here, so that this object cannot answer for the next sandbox of that name.
    store.update({ settings: { ...settings, name: null } })
    await project.release(id)
    await faultPoint(env, 'delete.released')
    this.#beforeErasing()
    await store.erase()
  }

  /** The volumes as the sandbox leaves them, or as they last were in R2 if its host cannot say. */
  async #saveVolumes(): Promise<Parting> {
    const { store, line, moves } = this.#parts
    const { epoch } = store.record
    let problem: string | null = null
    if (line.isThere && !store.record.settings.ephemeral) {
      try {
        const json: MachineHold = { hold: 'stopped', reason: 'deleted', upload: 'volumes' }
        const held = await line
          .call({ method: 'POST', path: '/hold', json }, Captured)
          // One that has begun to leave its host takes all that it holds to R2.
          .catch((error: unknown) => (hasCode(error, 'moving') ? moves.vacate(epoch, 'moved') : Promise.reject(error)))
        if (held) return { disks: held.manifest?.volumes ?? [], recovery: held.status.condition.recovery }
      } catch (error) {
        if (!(error instanceof ApiError)) throw error
        problem = messageOf(error)
      }
    }
    const { durable, status } = store.record
    const isWhole = durable?.isSynced === true && isWhollyDurable(store.record) && problem === null
    const reason = `its sandbox was deleted without saving it. ${problem ?? ''}`.trim()
    const recovery = isWhole
      ? status?.condition.recovery
      : { at: toTime(Date.now()), rolledBackTo: durable?.capturedAt ?? null, reason }
    return { disks: durable?.volumes ?? [], recovery: recovery ?? null }
  }
}
