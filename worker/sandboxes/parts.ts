import { setAlarmBy } from '../calls/alarm.ts'
import { History } from '../checkpoints/history.ts'
import { runHook } from '../checkpoints/hook.ts'
import type { Env } from '../env.ts'
import { Previews } from '../previews/previews.ts'
import { Sealer } from '../secrecy/sealer.ts'
import { Sessions } from '../sessions/sessions.ts'
import { Collector } from '../trace/collector.ts'
import { Durability } from './durability.ts'
import { expiresAtMs } from './expiry.ts'
import { HostLine } from './host-line.ts'
import { HostLink } from './host-link.ts'
import { Lifecycle } from './lifecycle.ts'
import { Listing } from './listing.ts'
import { Moves } from './moves.ts'
import { RecordStore, timeoutAtMsOf } from './record.ts'
import { Settings } from './settings.ts'

/** Unfinished work is taken up again after this long. */
const RETRY_MS = 20_000

/** The modules of one Sandbox object, joined up. */
export class SandboxParts {
  readonly env: Env
  readonly sealer: Sealer
  readonly store: RecordStore
  readonly listing: Listing
  readonly line: HostLine
  readonly collector: Collector
  readonly durability: Durability
  readonly moves: Moves
  readonly link: HostLink
  readonly settings: Settings
  readonly sessions: Sessions
  readonly previews: Previews
  readonly lifecycle: Lifecycle
  readonly history: History
  readonly #storage: DurableObjectStorage

  constructor(ctx: DurableObjectState, env: Env) {
    const { storage } = ctx
    const { kv } = storage
    this.env = env
    this.#storage = storage
    const sealer = (this.sealer = new Sealer(env, ctx.id))
    const store = (this.store = new RecordStore(storage, sealer))
    const followUp = (): void => ctx.waitUntil(storage.setAlarm(Date.now()))
    const listing = (this.listing = new Listing(env, store, followUp))
    const line = (this.line = new HostLine(env, store, (cause) => this.moves.lose(cause)))
    const onApprovals: Sessions['announceApprovals'] = (approvals) => this.sessions.announceApprovals(approvals)
    const collector = (this.collector = new Collector({ env, kv, sealer, store, line, onApprovals }))
    const durability = (this.durability = new Durability(env, store))
    const moves = (this.moves = new Moves({
      env,
      store,
      line,
      durability,
      collector,
      announce: this.announce,
      followUp,
    }))
    const link = (this.link = new HostLink({ env, store, line, moves, runHook: () => runHook(store, this.link) }))
    const settings = (this.settings = new Settings({ env, store, link, listing, retryLater: this.retryLater }))
    this.sessions = new Sessions(ctx, store, link)
    this.previews = new Previews({ env, kv, store, link, settings })
    const lifecycle = (this.lifecycle = new Lifecycle({ env, store, link, moves, settings, announce: this.announce }))
    this.history = new History({ env, store, link, moves, lifecycle, collector })
  }

  readonly retryLater = (): Promise<void> => setAlarmBy(this.#storage, Date.now() + RETRY_MS)

  /** Tells clients and D1 of a change, and the alarm if that brings the sandbox's end nearer. */
  readonly announce = async (): Promise<void> => {
    this.sessions.refresh()
    await Promise.all([this.listing.publish(), this.watchExpiry()])
  }

  async watchExpiry(): Promise<void> {
    const record = this.store.recordIfAny
    for (const atMs of record ? [expiresAtMs(record), timeoutAtMsOf(record)] : []) await setAlarmBy(this.#storage, atMs)
  }
}
