import { hasCode, messageOf } from '../../protocol/errors.ts'
import type { Part } from '../../protocol/host-archive.ts'
import { Serial } from '../../protocol/serial.ts'
import type { Manifest } from '../../protocol/snapshots.ts'
import type { Log } from '../log.ts'
import type { HostContext } from '../machines/context.ts'
import type { Logbook } from '../machines/logbook.ts'
import { uploads } from '../monitoring/counters.ts'
import type { SnapshotStore } from '../snapshots/store.ts'
import type { Upload } from './uploader.ts'

const RETRY_MS = { first: 1000, most: 60_000 }

/** Keeps one sandbox's copy in R2 up to date: by itself now and then, and at once when it is asked to. */
export class Backup {
  readonly #host: HostContext
  readonly #store: SnapshotStore
  readonly #logbook: Logbook
  readonly #log: Log
  readonly #uploads = new Serial()
  readonly #closing = new AbortController()
  #timer: NodeJS.Timeout | undefined
  #startedMs = -Infinity
  #retryMs = RETRY_MS.first

  constructor(host: HostContext, store: SnapshotStore, logbook: Logbook, log: Log) {
    this.#host = host
    this.#store = store
    this.#logbook = logbook
    this.#log = log
  }

  /** Null if it uploads only when asked to, or never. */
  get intervalMs(): number | null {
    const { uploadSeconds } = this.#host
    return uploadSeconds === null || this.#logbook.record.settings.ephemeral ? null : uploadSeconds * 1000
  }

  /** For a snapshot that has just been saved. */
  schedule(): void {
    if (this.intervalMs !== null) this.#uploadAfter(this.#startedMs + this.intervalMs - performance.now())
  }

  /** For a sandbox that has paused by itself, and so is to be durable whatever the interval. */
  hurry(): void {
    if (this.#logbook.record.settings.ephemeral) return
    clearTimeout(this.#timer)
    this.#timer = undefined
    this.#uploadAfter(0)
  }

  #uploadAfter(delayMs: number): void {
    if (this.#closing.signal.aborted) return
    this.#timer ??= setTimeout(() => void this.#uploadBehind(), Math.max(0, delayMs)).unref()
  }

  async #uploadBehind(): Promise<void> {
    this.#timer = undefined
    try {
      await this.#host.backgroundUploads.use(async () => {
        this.#startedMs = performance.now()
        // The first snapshot is its template's, and holds nothing of the sandbox.
        if (this.#store.manifest.run > 0) await this.flush('whole')
      })
      this.#retryMs = RETRY_MS.first
    } catch (error) {
      if (this.#closing.signal.aborted || hasCode(error, 'stale_epoch', 'not_found')) return
      uploads.inc({ result: 'failed' })
      const level = hasCode(error, 'unavailable') ? 'warn' : 'error'
      this.#log[level]({ problem: messageOf(error) }, 'a snapshot was not uploaded')
      this.#uploadAfter(this.#retryMs)
      this.#retryMs = Math.min(RETRY_MS.most, this.#retryMs * 2)
    }
  }

  /** Resolves, with the latest snapshot, once that part of it is in R2. */
  flush(part: Part): Promise<Manifest> {
    return this.#uploads.add(async () => {
      if (this.#store.manifest.capturedAt === this.#logbook.record.durableAt) return this.#store.manifest
      const manifest = await this.#upload(this.#store, part)
      if (part === 'whole') this.#logbook.note({ durableAt: manifest.capturedAt })
      return manifest
    })
  }

  /** For a builder: the store is its own, but for the image that it has made. */
  async sendImage(store: Upload['store']): Promise<void> {
    await this.#uploads.add(() => this.#upload(store, 'image'))
  }

  async #upload(store: Upload['store'], part: Part): Promise<Manifest> {
    const { signal } = this.#closing
    const { id: sandboxId, projectId, epoch } = this.#logbook.record
    const startedMs = performance.now()
    const status = () => this.#logbook.status([])
    const manifest = await this.#host.uploader.upload({ sandboxId, projectId, epoch, store, part, status, signal })
    signal.throwIfAborted()
    uploads.inc({ result: 'done' })
    this.#log.info({ part, ms: Math.round(performance.now() - startedMs) }, 'uploaded')
    return manifest
  }

  async close(reason?: Error): Promise<void> {
    this.#closing.abort(reason)
    clearTimeout(this.#timer)
    await this.#uploads.drained()
  }
}
