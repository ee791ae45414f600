import type { z } from 'zod'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import { MachineStatus } from '../../protocol/host-api.ts'
import type { Env } from '../env.ts'
import { type HostRequest, type HostRoute, readJson, REQUEST_TIMEOUT_MS, sendToHost } from '../hosts/host-client.ts'
import type { RecordStore } from './record.ts'

/** Long enough for hostd to restart. */
const PATIENCE_MS = 15_000
export const QUICK_TIMEOUT_MS = 2000

function lost(): ApiError {
  return new ApiError('wrong_state', 'The sandbox is lost: its host no longer has it. Delete it and create another.')
}

/** A Sandbox object's calls to its host. */
export class HostLink {
  readonly #env: Env
  readonly #store: RecordStore
  readonly #onLost: () => Promise<void>

  constructor(env: Env, store: RecordStore, onLost: () => Promise<void>) {
    this.#env = env
    this.#store = store
    this.#onLost = onLost
  }

  get route(): HostRoute {
    const { id, host, epoch, lostAtMs } = this.#store.record
    if (lostAtMs !== null) throw lost()
    if (!host) throw new ApiError('wrong_state', 'The sandbox has no host yet. Wait until it has been created.')
    return { hostId: host.id, hostName: host.name, url: host.url, sandboxId: id, epoch }
  }

  /** One try. */
  send<Schema extends z.ZodType>(request: HostRequest, schema: Schema): Promise<z.infer<Schema>> {
    return this.#send(request, readJson).then((json) => schema.parse(json))
  }

  /** Tries again while the host holds a lease and may be restarting. `request` is told if it is a repeat. */
  call<Schema extends z.ZodType>(
    request: (isRepeat: boolean) => HostRequest,
    schema: Schema,
  ): Promise<z.infer<Schema>> {
    return this.#patiently((isRepeat) => this.send(request(isRepeat), schema))
  }

  /** As `call`, for a reply that is a stream. */
  open(request: HostRequest): Promise<Response> {
    return this.#patiently(() => this.#send(request, (response) => response))
  }

  async #send<Result>(request: HostRequest, read: (response: Response) => Result | Promise<Result>): Promise<Result> {
    const { route } = this
    try {
      return await sendToHost(this.#env, route, { timeoutMs: REQUEST_TIMEOUT_MS, ...request }, read)
    } catch (error) {
      if (!hasCode(error, 'not_found') || this.#store.record.stage !== 'live') throw error
      this.#store.update({ lostAtMs: Date.now() })
      await this.#onLost()
      throw lost()
    }
  }

  async #patiently<Result>(send: (isRepeat: boolean) => Promise<Result>): Promise<Result> {
    let failingSinceMs: number | null = null
    for (let pauseMs = 25; ; pauseMs = Math.min(500, pauseMs * 2)) {
      const startedMs = Date.now()
      try {
        return await send(failingSinceMs !== null)
      } catch (error) {
        if (!hasCode(error, 'unavailable')) throw error
        // A try that ran long was cut in the middle of work, such as a large save, and is no sign of an outage.
        if (failingSinceMs === null || Date.now() - startedMs > PATIENCE_MS) failingSinceMs = Date.now()
        if (Date.now() - failingSinceMs > PATIENCE_MS || !(await this.refresh())) throw error
        await scheduler.wait(pauseMs)
      }
    }
  }

  async callForStatus(request: HostRequest): Promise<MachineStatus> {
    const status = await this.call(() => request, MachineStatus)
    this.#store.observe(status)
    return status
  }

  /** What the host says now, or null if it cannot say. This wakes nothing. */
  async currentStatus(): Promise<MachineStatus | null> {
    if (this.#store.record.stage !== 'live') return null
    for (let isRepeat = false; ; isRepeat = true) {
      const { url } = this.#store.record.host ?? {}
      try {
        const status = await this.send({ method: 'GET', timeoutMs: QUICK_TIMEOUT_MS }, MachineStatus)
        this.#store.observe(status)
        return status
      } catch (error) {
        if (!hasCode(error, 'unavailable', 'wrong_state')) throw error
        if (isRepeat || !(await this.refresh()) || this.#store.record.host?.url === url) return null
      }
    }
  }

  /** Takes up the host's present URL, and says whether it holds a lease. */
  async refresh(): Promise<boolean> {
    const { host, settings } = this.#store.record
    const leased = host && (await this.#env.PLACEMENTS.getByName(settings.region).host(host.id))
    if (!leased) return false
    const current = this.#store.record.host
    if (current?.id === leased.id && current.url !== leased.url)
      this.#store.update({ host: { ...current, url: leased.url } })
    return leased.expiresAtMs > Date.now()
  }
}
