import tls from 'node:tls'
import type { Authority } from '../../protocol/host-network.ts'

const MAX_KEPT = 2000
/** Far less than a certificate lasts. */
const KEEP_MS = 86_400_000

/** The certificates with which hostd answers for other hosts. */
export class Leaves {
  /** The least recently used is first. */
  readonly #kept = new Map<string, { context: tls.SecureContext; madeAtMs: number }>()

  /** `beforeMaking` lets the caller ration the work. */
  async contextFor(authority: Authority, host: string, beforeMaking: () => Promise<void>): Promise<tls.SecureContext> {
    const key = host + authority.certificate
    let leaf = this.#kept.get(key)
    if (!leaf || Date.now() - leaf.madeAtMs > KEEP_MS) {
      await beforeMaking()
      const { issueLeaf } = await import('../../protocol/certificates.ts')
      leaf = { context: tls.createSecureContext(await issueLeaf(authority, host)), madeAtMs: Date.now() }
    }
    this.#kept.delete(key)
    this.#kept.set(key, leaf)
    if (this.#kept.size > MAX_KEPT) this.#kept.delete(this.#kept.keys().next().value ?? '')
    return leaf.context
  }
}
