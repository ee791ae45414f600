import type { Env } from '../env.ts'
import { deriveKey } from './derived-keys.ts'

const FORMAT = 1
const NONCE_BYTES = 12

/** Encrypts what one Durable Object stores, with a key of its own: a format byte, a nonce, then AES-GCM. */
export class Sealer {
  readonly #load: () => Promise<CryptoKey>
  #key: Promise<CryptoKey> | undefined

  constructor(env: Env, objectId: DurableObjectId) {
    this.#load = async () => {
      const bytes = await deriveKey(env, `object ${objectId.toString()}`)
      return crypto.subtle.importKey('raw', bytes, 'AES-GCM', false, ['encrypt', 'decrypt'])
    }
  }

  seal(value: unknown): Promise<Uint8Array> {
    return this.sealBytes(new TextEncoder().encode(JSON.stringify(value)))
  }

  async sealBytes(plain: Uint8Array): Promise<Uint8Array> {
    const iv = crypto.getRandomValues(new Uint8Array(NONCE_BYTES))
    const encrypted = await crypto.subtle.encrypt({ name: 'AES-GCM', iv }, await (this.#key ??= this.#load()), plain)
    const sealed = new Uint8Array(1 + NONCE_BYTES + encrypted.byteLength)
    sealed.set([FORMAT, ...iv])
    sealed.set(new Uint8Array(encrypted), 1 + NONCE_BYTES)
    return sealed
  }

  /** The value is authenticated, so it has the type that it was sealed with. */
  async open<Value>(sealed: Uint8Array): Promise<Value> {
    return JSON.parse(new TextDecoder().decode(await this.openBytes(sealed)))
  }

  async openBytes(sealed: Uint8Array): Promise<Uint8Array> {
    if (sealed[0] !== FORMAT) throw new Error(`sealed data has format ${sealed[0]}, which this Worker cannot read`)
    const parameters = { name: 'AES-GCM', iv: sealed.subarray(1, 1 + NONCE_BYTES) }
    const plain = await crypto.subtle.decrypt(
      parameters,
      await (this.#key ??= this.#load()),
      sealed.subarray(1 + NONCE_BYTES),
    )
    return new Uint8Array(plain)
  }
}
