import type { z } from 'zod'
import { ApiError, hasCode } from '../../protocol/errors.ts'
import { MachineStatus } from '../../protocol/host-api.ts'
import type { Env } from '../env.ts'
import {
  type HostRequest,
  type HostRoute,
  readJson,
  REQUEST_TIMEOUT_MS,
  sendToHost,
  Unbegun,
  Unfinished,
} from '../hosts/host-client.ts'
import type { Standing } from '../hosts/placement-object.ts'
import { logFailure } from '../http/outcome.ts'
import type { RecordStore, SandboxRecord } from './record.ts'

/** Long enough for hostd to restart, and for a host that has died to be given up. */
const PATIENCE_MS = { restart: 15_000, failover: 90_000 }
const DELETE_TIMEOUT_MS = 10_000
export const QUICK_TIMEOUT_MS = 2000

export function moved(): ApiError {
  return new Unbegun('moving', 'The sandbox is between hosts. Try again.')
}

function routeOf({ id, host, epoch }: SandboxRecord): HostRoute {
  if (!host) throw moved()
  return { hostId: host.id, hostName: host.name, url: host.url, sandboxId: id, epoch }
}

/** Ends the VM and removes its files. Null if the host cannot be told now, and so is told with its next lease. */
export async function removeCopy(
  env: Env,
  record: SandboxRecord,
): Promise<{ hostId: string; status: MachineStatus | null } | null> {
  try {
    const route = routeOf(record)
    const reply = await sendToHost(env, route, { method: 'DELETE', timeoutMs: DELETE_TIMEOUT_MS }, readJson)
    return { hostId: route.hostId, status: MachineStatus.nullable().parse(reply) }
  } catch (error) {
    if (!hasCode(error, 'unavailable', 'moving'))
      logFailure('a host failed to delete a sandbox', error, { sandbox: record.id })
    return null
  }
}

/** A Sandbox object's calls to the host that it has now. Each fails with `moving` once that is no longer so. */
export class HostLine {
  readonly #env: Env
  readonly #store: RecordStore
  readonly #onLoss: (cause: string) => void
  #calls = new AbortController()

  constructor(env: Env, store: RecordStore, onLoss: (cause: string) => void) {
    this.#env = env
    this.#store = store
    this.#onLoss = onLoss
  }

  get isThere(): boolean {
    return this.#store.record.host?.hasArrived === true
  }

  get route(): HostRoute {
    return routeOf(this.#store.record)
  }

  /** For a new epoch: a host that has gone silent would otherwise hold its calls until they time out. */
  cutOff(): void {
    this.#calls.abort()
    this.#calls = new AbortController()
  }

  /** One try. */
  send<Schema extends z.ZodType>(request: HostRequest, schema: Schema): Promise<z.infer<Schema>> {
    return this.#send(request, readJson).then((json) => schema.parse(json))
  }

  /** One try, for a reply that is a stream. */
  open(request: HostRequest): Promise<Response> {
    return this.#send(request, (response) => response)
  }

  async #send<Result>(request: HostRequest, read: (response: Response) => Result | Promise<Result>): Promise<Result> {
    const { route, isThere } = this
    try {
      return await sendToHost(
        this.#env,
        route,
        { timeoutMs: REQUEST_TIMEOUT_MS, signal: this.#calls.signal, ...request },
        read,
      )
    } catch (error) {
      const { epoch, stage } = this.#store.record
      if (epoch === route.epoch && hasCode(error, 'not_found') && isThere && stage !== 'deleting')
        this.#onLoss('its host no longer had it')
      if (this.#store.record.epoch === route.epoch) throw error
      throw error instanceof Unbegun ? moved() : new ApiError('moving', moved().message)
    }
  }

  /** Tries again while the host may be restarting, or is about to be given up. */
  async persist<Result>(send: () => Promise<Result>): Promise<Result> {
    const { epoch } = this.#store.record
    let failingSinceMs: number | null = null
    for (let pauseMs = 25; this.#store.record.epoch === epoch; pauseMs = Math.min(500, pauseMs * 2)) {
      const startedMs = Date.now()
      try {
        return await send()
      } catch (error) {
        if (!hasCode(error, 'unavailable')) throw error
        // A try that ran long was cut in the middle of work, such as a large save, and is no sign of an outage.
        const wasAtWork = error instanceof Unfinished && Date.now() - startedMs > PATIENCE_MS.restart
        if (failingSinceMs === null || wasAtWork) failingSinceMs = Date.now()
        const standing = await this.refresh()
        if (standing !== 'lost' && !isWorthWaiting(standing, failingSinceMs)) throw error
        await scheduler.wait(pauseMs)
      }
    }
    throw moved()
  }

  call<Schema extends z.ZodType>(request: HostRequest, schema: Schema): Promise<z.infer<Schema>> {
    return this.persist(() => this.send(request, schema))
  }

  /** What the host says now, or null if there is none or it cannot say. This wakes nothing. */
  async currentStatus(): Promise<MachineStatus | null> {
    for (let isRepeat = false; this.#store.record.stage === 'live' && this.isThere; isRepeat = true) {
      const { url } = this.route
      try {
        const status = await this.send({ method: 'GET', timeoutMs: QUICK_TIMEOUT_MS }, MachineStatus)
        this.#store.observe(status)
        return status
      } catch (error) {
        if (!hasCode(error, 'unavailable', 'moving')) throw error
        if (isRepeat || (await this.refresh()) === 'lost' || this.#store.record.host?.url === url) break
      }
    }
    return null
  }

  /** Takes up the host's present URL, or its loss. */
  async refresh(): Promise<Standing> {
    const { id, epoch, host, settings } = this.#store.record
    if (!host) return 'lost'
    const standing = await this.#env.PLACEMENTS.getByName(settings.region).standing(host.id, { id, epoch })
    const current = this.#store.record
    if (current.epoch !== epoch || !current.host) return 'lost'
    if (standing === 'lost') this.#onLoss(`its host ${host.name} was lost`)
    else if (standing.url !== current.host.url) this.#store.update({ host: { ...current.host, url: standing.url } })
    return standing
  }
}

function isWorthWaiting(
  { renewedAtMs, expiresAtMs, mayBeRevoked }: Exclude<Standing, 'lost'>,
  failingSinceMs: number,
): boolean {
  const waitedMs = Date.now() - failingSinceMs
  if (expiresAtMs > Date.now() && waitedMs < PATIENCE_MS.restart) return true
  return mayBeRevoked && Date.now() - renewedAtMs > (expiresAtMs - renewedAtMs) / 3 && waitedMs < PATIENCE_MS.failover
}
