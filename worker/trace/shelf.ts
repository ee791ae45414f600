import type { Sealer } from '../secrecy/sealer.ts'

const IN_USE = 'shelf_v1'

/** What one sandbox keeps in R2, encrypted. */
export class Shelf {
  readonly sealer: Sealer
  readonly #bucket: R2Bucket
  readonly #kv: SyncKvStorage
  readonly #prefix: () => string

  constructor(bucket: R2Bucket, kv: SyncKvStorage, sealer: Sealer, sandboxId: () => string) {
    this.sealer = sealer
    this.#bucket = bucket
    this.#kv = kv
    this.#prefix = () => `sandboxes/${sandboxId()}/`
  }

  /** Returns the blob's key. */
  async put(name: string, value: unknown): Promise<string> {
    const key = this.#prefix() + name
    // First, so that a delete also finds a blob whose writer died before it could list it.
    this.#kv.put(IN_USE, true)
    await this.#bucket.put(key, await this.sealer.seal(value))
    return key
  }

  async get<Value>(key: string): Promise<Value> {
    const object = await this.#bucket.get(key)
    if (!object) throw new Error(`R2 has lost ${key}`)
    return this.sealer.open(await object.bytes())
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
