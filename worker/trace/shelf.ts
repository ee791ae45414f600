import { putBlob } from '../database/blobs.ts'
import type { Sealer } from '../secrecy/sealer.ts'

const IN_USE = 'shelf_v1'
const KEPT = 'kept_v1/'

/** Under the 2 MB that a row of a Durable Object may have. */
const MAX_ROW_BYTES = 1 << 20

/** What one object keeps in a folder of R2, encrypted. */
export class Shelf {
  readonly sealer: Sealer
  readonly #bucket: R2Bucket
  readonly #kv: SyncKvStorage
  readonly #prefix: () => string

  constructor(bucket: R2Bucket, kv: SyncKvStorage, sealer: Sealer, folder: () => string) {
    this.sealer = sealer
    this.#bucket = bucket
    this.#kv = kv
    this.#prefix = () => `${folder()}/`
  }

  /** Returns the blob's key. */
  async put(name: string, value: unknown): Promise<string> {
    return this.#putSealed(name, await this.sealer.seal(value))
  }

  async putBytes(name: string, bytes: Uint8Array): Promise<void> {
    await this.#putSealed(name, await this.sealer.sealBytes(bytes))
  }

  async #putSealed(name: string, sealed: Uint8Array): Promise<string> {
    const key = this.#prefix() + name
    // First, so that a delete also finds a blob whose writer died before it could list it.
    this.#kv.put(IN_USE, true)
    await putBlob(this.#bucket, key, sealed)
    return key
  }

  async get<Value>(key: string): Promise<Value> {
    return this.sealer.open(await this.#getSealed(key))
  }

  async getBytes(name: string): Promise<Uint8Array> {
    return this.sealer.openBytes(await this.#getSealed(this.#prefix() + name))
  }

  async #getSealed(key: string): Promise<Uint8Array> {
    const object = await this.#bucket.get(key)
    if (!object) throw new Error(`R2 has lost ${key}`)
    return object.bytes()
  }

  /** In the object itself if it is small. The row of a large one has its blob's key. */
  async keep(name: string, value: unknown): Promise<void> {
    const sealed = await this.sealer.seal(value)
    const row = sealed.length <= MAX_ROW_BYTES ? sealed : await this.#putSealed(KEPT + name, sealed)
    const earlier = this.#kv.get(KEPT + name)
    this.#kv.put(KEPT + name, row)
    if (typeof earlier === 'string' && earlier !== row) await this.delete([earlier])
  }

  async recall<Value>(name: string): Promise<Value | undefined> {
    const row = this.#kv.get<Uint8Array | string>(KEPT + name)
    return row === undefined ? undefined : typeof row === 'string' ? this.get(row) : this.sealer.open(row)
  }

  async drop(name: string): Promise<void> {
    const row = this.#kv.get(KEPT + name)
    if (typeof row === 'string') await this.delete([row])
    this.#kv.delete(KEPT + name)
  }

  delete(keys: string[]): Promise<void> {
    return this.#bucket.delete(keys)
  }

  /** Deletes every blob whose name starts so. */
  async clear(start = ''): Promise<void> {
    while (this.#kv.get(IN_USE)) {
      const { objects } = await this.#bucket.list({ prefix: this.#prefix() + start })
      if (objects.length === 0) return
      await this.delete(objects.map(({ key }) => key))
    }
  }
}
