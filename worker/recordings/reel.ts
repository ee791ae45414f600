import { joinBytes, toBytes } from '../../protocol/bytes.ts'
import { byteLength } from '../../protocol/fields.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Shelf } from '../trace/shelf.ts'

const STATE = 'recording_v1'
const BLOB_START = 'recording_v1/'
/** Small batches are added to the last blob, which is written anew. */
const SMALL_BLOB_BYTES = 256 << 10

interface State {
  blobs: { key: string; bytes: number }[]
  dropped: number
}

/** What one sandbox has recorded. Its caller runs one method at a time. */
export class Reel {
  readonly #kv: SyncKvStorage
  readonly #shelf: Shelf

  constructor(kv: SyncKvStorage, shelf: Shelf) {
    this.#kv = kv
    this.#shelf = shelf
  }

  get #state(): State {
    return this.#kv.get<State>(STATE) ?? { blobs: [], dropped: 0 }
  }

  /** `write` is for its caller to make together with its own. `entries` are HAR entries as JSON. */
  async prepare(entries: string[]): Promise<{ dropped: number; write: () => Promise<void> }> {
    if (entries.length === 0) return { dropped: 0, write: async () => {} }
    const { blobs, dropped: droppedBefore } = this.#state
    let room = blobs.reduce<number>((left, { bytes }) => left - bytes, LIMITS.recordingBytes)
    const kept = entries.filter((entry) => byteLength(entry) <= room && (room -= byteLength(entry)) >= 0)
    const dropped = entries.length - kept.length
    const last = blobs.at(-1)
    const replaced = kept.length > 0 && last && last.bytes < SMALL_BLOB_BYTES ? blobs.splice(-1) : []
    if (kept.length > 0) {
      const earlier = await Promise.all(replaced.map(({ key }) => this.#shelf.get<string[]>(key)))
      const all = [...earlier.flat(), ...kept]
      const key = await this.#shelf.put(BLOB_START + crypto.randomUUID(), all)
      blobs.push({ key, bytes: all.reduce((sum, entry) => sum + byteLength(entry), 0) })
    }
    const write = async (): Promise<void> => {
      this.#kv.put<State>(STATE, { blobs, dropped: droppedBefore + dropped })
      if (replaced.length > 0) await this.#shelf.delete(replaced.map(({ key }) => key))
    }
    return { dropped, write }
  }

  /** As JSON in UTF-8, which takes half the room that text may. The entries are in the order in which they ended. */
  async toHar(): Promise<Uint8Array> {
    const { blobs, dropped } = this.#state
    const comment =
      dropped > 0 ? `${dropped} entries were left out, past the limit of ${LIMITS.recordingBytes} bytes.` : undefined
    const head = JSON.stringify({ version: '1.2', creator: { name: 'catnap', version: '1' }, comment })
    const parts = [toBytes(`{"log":${head.slice(0, -1)},"entries":[`)]
    for (const [index, { key }] of blobs.entries())
      parts.push(toBytes((index > 0 ? ',' : '') + (await this.#shelf.get<string[]>(key)).join()))
    return joinBytes([...parts, toBytes(']}}')])
  }

  async clear(): Promise<void> {
    this.#kv.delete(STATE)
    await this.#shelf.clear(BLOB_START)
  }
}
