import { DurableObject } from 'cloudflare:workers'
import { ApiError } from '../../protocol/errors.ts'
import type { Lease, Renewal, Stay } from '../../protocol/host-api.ts'
import { setAlarmBy } from '../calls/alarm.ts'
import type { Env } from '../env.ts'
import { fanOut } from '../http/fan-out.ts'
import { attempt, log, logFailure, type Outcome } from '../http/outcome.ts'
import { Assignments } from './assignments.ts'
import { fencedAtMs, hasRoom, type LeasedHost, mayRevoke, type Need, rank, renewedTerm, suits } from './standing.ts'

const PREFIX = { host: 'host-v1:', removed: 'removed-v1:' }
const ROUND_MS = 2000

/** What a sandbox whose host does not answer needs to know. */
export type Standing = 'lost' | (Pick<LeasedHost, 'url' | 'renewedAtMs' | 'expiresAtMs'> & { mayBeRevoked: boolean })

/** Owns one region's leases, and which host has which sandbox. It is not on the path of a wake. */
export class PlacementObject extends DurableObject<Env> {
  /** Memory placed on each host since its last report, so that a burst of creates spreads out. */
  readonly #placedMiB = new Map<string, number>()
  readonly #evacuating = new Set<string>()
  /** Copies of what is stored. Every renewal and placement looks at all of a region's hosts. */
  readonly #hosts = this.#readAll<LeasedHost>(PREFIX.host)
  readonly #removed = new Set(this.#readAll(PREFIX.removed).keys())
  #opened: Assignments | undefined

  #readAll<Value>(prefix: string): Map<string, Value> {
    const entries = this.ctx.storage.kv.list<Value>({ prefix })
    return new Map(Array.from(entries, ([key, value]) => [key.slice(prefix.length), value]))
  }

  /** Used only where there is a host, so that asking after a region without any stores nothing. */
  get #assignments(): Assignments {
    return (this.#opened ??= new Assignments(this.ctx.storage.sql))
  }

  host(id: string): LeasedHost | undefined {
    return this.#hosts.get(id)
  }

  hosts(): LeasedHost[] {
    return [...this.#hosts.values()]
  }

  countSandboxes(hostId: string): number {
    return this.host(hostId) ? this.#assignments.count(hostId, 'live') : 0
  }

  #put(host: LeasedHost): void {
    this.ctx.storage.kv.put(PREFIX.host + host.id, host)
    this.#hosts.set(host.id, host)
  }

  #isRemoved(id: string): boolean {
    return this.#removed.has(id)
  }

  #peersOf(id: string): LeasedHost[] {
    return this.hosts().filter((host) => host.id !== id && host.expiresAtMs > Date.now() && !this.#isRemoved(host.id))
  }

  renew(id: string, name: string, sentAtMs: number, { removed, ...report }: Renewal): Promise<Outcome<Lease>> {
    return attempt(async () => {
      const last = this.host(id)
      if (this.#isRemoved(id)) throw new ApiError('unauthenticated', 'This host has been removed.')
      if (last && sentAtMs <= last.sentAtMs)
        throw new ApiError('unauthenticated', 'The renewal is a replay, or older than the last one.')
      if (last && last.incarnation !== report.incarnation) this.#supersede(last)
      const leaseMs = Number(this.env.LEASE_SECONDS) * 1000
      const term = renewedTerm(last, Date.now(), leaseMs)
      this.#put({ ...report, ...term, id, name, sentAtMs, isDraining: last?.isDraining ?? false, isLost: false })
      this.#placedMiB.delete(id)
      for (const stay of removed) this.#assignments.forget(stay, id)
      for (const other of this.hosts()) if (!other.isLost && mayRevoke(other, term)) this.#revoke(other)
      const deleted = this.#assignments.list(id, 'ended')
      // Any other host's work has its alarm already.
      await this.#rearm(
        0,
        this.hosts().filter((host) => host.id === id || host.isLost),
      )
      return { leaseMs, deleted, hasPeers: this.#peersOf(id).length > 0 }
    })
  }

  /** A host that joined afresh has none of its sandboxes, but the old one may still be running them somewhere. */
  #supersede(old: LeasedHost): void {
    if (this.countSandboxes(old.id) > 0 && Date.now() <= fencedAtMs(old))
      throw new ApiError('unavailable', 'This host has joined afresh, and must wait for its earlier lease to run out.')
    this.#revoke(old)
  }

  #revoke(host: LeasedHost): void {
    log('info', "a host's sandboxes are taken from it", { host: host.name, sandboxes: this.countSandboxes(host.id) })
    this.#put({ ...host, isLost: true })
    this.#assignments.loseAll(host.id)
  }

  /** Those of a host's sandboxes that it must not keep. */
  disowned(hostId: string, stays: Stay[]): Stay[] {
    return stays.filter((stay) => !this.#assignments.isLive(stay, hostId))
  }

  standing(hostId: string, stay: Stay): Standing {
    const host = this.host(hostId)
    if (!host || !this.#assignments.isLive(stay, hostId)) return 'lost'
    const { url, renewedAtMs, expiresAtMs } = host
    return { url, renewedAtMs, expiresAtMs, mayBeRevoked: this.#isRemoved(hostId) || this.#peersOf(hostId).length > 0 }
  }

  #rank(need: Need): LeasedHost[] {
    return rank(this.#peersOf(''), need, Date.now(), (id) => this.#placedMiB.get(id) ?? 0)
  }

  /** Assigns the sandbox to the best host. `incompatible` means that no host could run its memory even if it were up. */
  place(stay: Stay, need: Need): LeasedHost | 'none' | 'incompatible' {
    const [host] = this.#rank(need)
    if (!host) {
      const known = this.hosts().filter(({ isLost }) => !isLost)
      return known.length > 0 && !known.some((each) => suits(each, need)) ? 'incompatible' : 'none'
    }
    this.#assignments.assign(stay, host.id)
    this.#placedMiB.set(host.id, (this.#placedMiB.get(host.id) ?? 0) + need.size.memoryMiB)
    return host
  }

  /** A host that seems to have room for it now. Nothing is assigned. */
  findRoom(need: Need): string | undefined {
    return this.#rank(need).find((host) => hasRoom(host, need.size, this.#placedMiB.get(host.id) ?? 0))?.id
  }

  /** Ends a sandbox's stays up to this one. Any host but the one that has confirmed it is told with its next lease. */
  release(stay: Stay, confirmedBy: string | null): void {
    if (this.#hosts.size === 0) return
    this.#assignments.end(stay)
    if (confirmedBy) this.#assignments.forget(stay, confirmedBy)
  }

  async setDraining(id: string, isDraining: boolean): Promise<void> {
    const host = this.host(id)
    if (host) this.#put({ ...host, isDraining })
    await this.#rearm(0)
  }

  /** It gets no further lease. Sandboxes that it still has go on elsewhere once its last one has run out. */
  async remove(id: string): Promise<void> {
    this.ctx.storage.kv.put(PREFIX.removed + id, true)
    this.#removed.add(id)
    await this.#rearm(0)
  }

  async #rearm(delayMs: number, among = this.hosts()): Promise<void> {
    const hasWork = ({ id, isDraining }: LeasedHost): boolean =>
      this.#isRemoved(id) || this.#assignments.count(id, 'lost') > 0 || (isDraining && this.countSandboxes(id) > 0)
    if (among.some(hasWork)) await setAlarmBy(this.ctx.storage, Date.now() + delayMs)
  }

  override async alarm(): Promise<void> {
    // First, so that a failure below does not end the work.
    await this.#rearm(ROUND_MS)
    for (const host of this.hosts()) {
      const isRemoved = this.#isRemoved(host.id)
      if (isRemoved && Date.now() > fencedAtMs(host)) this.#assignments.loseAll(host.id)
      if (host.isDraining && !this.#evacuating.has(host.id)) this.ctx.waitUntil(this.#evacuate(host.id))
      await this.#tellOfLoss(host.id)
      if (!isRemoved || this.countSandboxes(host.id) + this.#assignments.count(host.id, 'lost') > 0) continue
      this.#assignments.forgetAll(host.id)
      this.ctx.storage.kv.delete(PREFIX.host + host.id)
      this.#hosts.delete(host.id)
    }
  }

  #tellOfLoss(hostId: string): Promise<void> {
    return fanOut(this.#assignments.list(hostId, 'lost'), async (stay) => {
      try {
        await this.env.SANDBOXES.getByName(stay.id).hostLost(hostId, stay.epoch)
        this.#assignments.end(stay)
      } catch (error) {
        logFailure('a sandbox was not told that its host is lost', error, { sandbox: stay.id })
      }
    })
  }

  /** One pass over a draining host's sandboxes. Those that cannot leave yet are asked again in the next. */
  async #evacuate(hostId: string): Promise<void> {
    const isWanted = (): boolean => {
      const host = this.host(hostId)
      return host !== undefined && host.isDraining && host.expiresAtMs > Date.now()
    }
    const evacuate = async (stay: Stay): Promise<void> => {
      if (isWanted() && !(await this.env.SANDBOXES.getByName(stay.id).evacuate(hostId, stay.epoch)))
        this.#assignments.end(stay)
    }
    this.#evacuating.add(hostId)
    try {
      for (let stays = this.#assignments.list(hostId, 'live'); stays.length > 0 && isWanted();) {
        await fanOut(stays, evacuate)
        stays = this.#assignments.list(hostId, 'live', stays.at(-1)?.id)
      }
    } catch (error) {
      logFailure('a drain was cut short', error, { host: hostId })
    } finally {
      this.#evacuating.delete(hostId)
    }
  }
}
