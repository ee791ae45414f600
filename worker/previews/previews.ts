import { ApiError } from '../../protocol/errors.ts'
import { newId, randomText } from '../../protocol/ids.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { CreatePreview, NewPreview, Preview } from '../../protocol/previews.ts'
import { sha256 } from '../../protocol/signing.ts'
import { type BucketLevel, TokenBucket } from '../../protocol/token-bucket.ts'
import { toTime } from '../database/database.ts'
import type { Env } from '../env.ts'
import type { HostRoute } from '../hosts/host-client.ts'
import type { HostLink } from '../sandboxes/host-link.ts'
import type { RecordStore } from '../sandboxes/record.ts'
import type { Settings } from '../sandboxes/settings.ts'
import { isResumeDue } from '../sandboxes/timeout.ts'
import { previewUrl } from './address.ts'
import { TOKEN_PARAMETER } from './credentials.ts'

/** As a preview's port. Only E2B's clients get such a one. */
export const EVERY_PORT = 0

const SCRIPT_PREFIX = 'preview_script_v1/'
const LEVEL_PREFIX = 'preview_level_v1/'

export interface StoredPreview extends Omit<Preview, 'url'> {
  tokenHash: string
}

export interface PreviewDraft extends CreatePreview {
  id: string
  token: string
  apiOrigin: string
}

export function draftPreview(settings: CreatePreview, apiUrl: string): PreviewDraft {
  return {
    ...settings,
    id: newId('preview'),
    token: `catnap_preview_${randomText(40)}`,
    apiOrigin: new URL(apiUrl).origin,
  }
}

/** What the Worker needs to serve one request. */
export interface Admission {
  sandboxId: string
  /** Null if the sandbox's object must wake it first. */
  route: HostRoute | null
  preview: StoredPreview
  version: number
  hasToken: boolean
}

interface Parts {
  env: Env
  kv: SyncKvStorage
  store: RecordStore
  link: HostLink
  settings: Settings
}

function isLive({ expiresAt }: StoredPreview): boolean {
  return expiresAt === null || Date.parse(expiresAt) > Date.now()
}

export function noPreview(): ApiError {
  return new ApiError('preview_not_found', 'There is no such preview. It may have been deleted.')
}

/** One sandbox's previews. Several may be on one port, each with its own token. */
export class Previews {
  readonly #parts: Parts
  readonly #allowances = new Map<string, { bucket: TokenBucket; taken: number }>()

  constructor(parts: Parts) {
    this.#parts = parts
  }

  #viewOf({ tokenHash: _, ...preview }: StoredPreview, apiOrigin: string): Preview {
    const { env, store } = this.#parts
    return { ...preview, url: previewUrl(env, apiOrigin, { sandboxId: store.record.id, port: preview.port }) }
  }

  list(apiOrigin: string): Preview[] {
    return this.#parts.store.record.previews.filter(isLive).map((preview) => this.#viewOf(preview, apiOrigin))
  }

  async create({ token, apiOrigin, script, expiresAt, ...rest }: PreviewDraft): Promise<NewPreview> {
    const preview: StoredPreview = {
      ...rest,
      hasScript: Boolean(script),
      expiresAt: expiresAt && toTime(Date.parse(expiresAt)),
      createdAt: toTime(Date.now()),
      tokenHash: await sha256(token),
    }
    await this.#change((previews) => {
      const others = previews.filter(({ id }) => id !== preview.id)
      // An expired one is kept for as long as there is room, so that its visitors are told what became of it.
      const kept = others.length < LIMITS.previews ? others : others.filter(isLive)
      if (kept.length >= LIMITS.previews)
        throw new ApiError(
          'quota_exceeded',
          `The sandbox has ${LIMITS.previews} previews, which is its limit. Delete one.`,
        )
      if (script) this.#parts.kv.put(SCRIPT_PREFIX + preview.id, script)
      return [preview, ...kept]
    })
    const view = this.#viewOf(preview, apiOrigin)
    return { ...view, token, browserUrl: preview.public ? view.url : `${view.url}?${TOKEN_PARAMETER}=${token}` }
  }

  delete(id: string): Promise<void> {
    return this.#change((previews) => {
      if (!previews.some((preview) => preview.id === id)) throw noPreview()
      return previews.filter((preview) => preview.id !== id)
    })
  }

  #change(revise: (previews: StoredPreview[]) => StoredPreview[]): Promise<void> {
    return this.#parts.settings.change(({ previews: before }) => {
      const previews = revise(before)
      for (const { id } of before.filter((old) => !previews.some((kept) => kept.id === old.id))) {
        for (const prefix of [SCRIPT_PREFIX, LEVEL_PREFIX]) this.#parts.kv.delete(prefix + id)
        this.#allowances.delete(id)
      }
      return { previews }
    })
  }

  scriptOf(id: string): string {
    return this.#parts.kv.get<string>(SCRIPT_PREFIX + id) ?? ''
  }

  /** Decides on one visitor, and wakes nothing. */
  admit(port: number, tokenHash: string | null): Admission {
    const record = this.#parts.store.recordIfAny
    const onPort =
      record?.stage === 'live' ? record.previews.filter((preview) => [port, EVERY_PORT].includes(preview.port)) : []
    if (!record || onPort.length === 0) throw noPreview()
    const own = onPort.find((preview) => preview.tokenHash === tokenHash)
    const candidates = [...(own ? [own] : []), ...onPort.filter((preview) => preview.public)]
    const preview = candidates.find(isLive)
    if (!preview && (own || !onPort.some(isLive))) throw new ApiError('preview_expired', 'This preview has expired.')
    if (!preview) {
      const advice = 'Open it by the link with its token, or send the token in the header X-Catnap-Token.'
      throw new ApiError(
        'unauthenticated',
        `${tokenHash ? 'The token is wrong or was revoked' : 'This preview is private'}. ${advice}`,
      )
    }
    if (preview !== own) this.#requireAllowance(preview)
    const { id: sandboxId, version } = record
    const route = isResumeDue(record) ? null : this.#parts.link.directRoute
    return { sandboxId, route, preview: { ...preview, port }, version, hasToken: preview === own }
  }

  #requireAllowance({ id, requestsPerMinute: rate }: StoredPreview): void {
    const { kv } = this.#parts
    const allowance = this.#allowances.get(id) ?? {
      bucket: new TokenBucket(rate / 60, rate, kv.get<BucketLevel>(LEVEL_PREFIX + id)),
      taken: 0,
    }
    this.#allowances.set(id, allowance)
    if (!allowance.bucket.tryTake(Date.now())) {
      const retryAfterSeconds = Math.ceil(((1 - allowance.bucket.level.tokens) * 60) / rate)
      const message = `This preview takes ${rate} requests a minute. Try again in ${retryAfterSeconds} s.`
      throw new ApiError('rate_limited', message, { retryAfterSeconds })
    }
    // Stored now and then, or each eviction of the object would fill it up.
    if (++allowance.taken % Math.ceil(rate / 10) === 0) kv.put(LEVEL_PREFIX + id, allowance.bucket.level)
  }
}
