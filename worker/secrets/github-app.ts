// Mints a GitHub App's installation tokens. The app's key never leaves the Worker.
import { SignJWT } from 'jose'
import { z } from 'zod'
import { fromBase64, joinBytes } from '../../protocol/bytes.ts'
import { ApiError, messageOf } from '../../protocol/errors.ts'
import { HeaderValue, type GithubApp } from '../../protocol/secrets.ts'
import { post } from '../http/outbound.ts'

/** Well above the time for which a host keeps what it was lent. */
const RENEW_BEFORE_MS = 600_000
/** GitHub asks for a start in the past, against clocks that differ, and an end within ten minutes. */
const JWT_SECONDS = { before: 60, after: 540 }

const Minted = z.object({ token: HeaderValue.min(1), expires_at: z.iso.datetime({ offset: true }) })

export interface Token {
  value: string
  expiresAtMs: number
}

/** PKCS #8's version and its name for RSA. */
const RSA_HEAD = fromBase64('AgEAMA0GCSqGSIb3DQEBAQUA')

function tagged(tag: number, content: Uint8Array): Uint8Array {
  return joinBytes([Uint8Array.of(tag, 0x82, content.length >> 8, content.length & 0xff), content])
}

/** GitHub gives keys as PKCS #1, which Web Crypto takes only inside PKCS #8. */
export async function importAppKey(pem: string): Promise<CryptoKey> {
  try {
    const [, kind, text = ''] = /-----BEGIN (RSA )?PRIVATE KEY-----([^-]*)-----END/.exec(pem) ?? []
    const given = fromBase64(text.replaceAll(/\\[nr]|\s/g, ''))
    const key = kind ? tagged(0x30, joinBytes([RSA_HEAD, tagged(0x04, given)])) : given
    return await crypto.subtle.importKey('pkcs8', key, { name: 'RSASSA-PKCS1-v1_5', hash: 'SHA-256' }, false, ['sign'])
  } catch (cause) {
    throw new ApiError('invalid_request', 'privateKey: must be the text of the .pem file that GitHub gave.', { cause })
  }
}

async function mint({
  appId,
  installationId,
  privateKey,
  apiUrl,
  repositories,
  permissions,
}: GithubApp): Promise<Token> {
  const now = Math.floor(Date.now() / 1000)
  const jwt = await new SignJWT({ iss: String(appId), iat: now - JWT_SECONDS.before, exp: now + JWT_SECONDS.after })
    .setProtectedHeader({ alg: 'RS256', typ: 'JWT' })
    .sign(await importAppKey(privateKey))
  const reply = await post(
    `${apiUrl.replace(/\/$/, '')}/app/installations/${installationId}/access_tokens`,
    { Authorization: `Bearer ${jwt}`, Accept: 'application/vnd.github+json' },
    JSON.stringify({ repositories, permissions }),
  )
  const json: unknown = await reply.json().catch(() => null)
  const { data } = Minted.safeParse(json)
  if (reply.ok && data) return { value: data.token, expiresAtMs: Date.parse(data.expires_at) }
  const said = z.object({ message: z.string() }).safeParse(json).data?.message.slice(0, 200)
  throw new Error(`answered ${reply.status}${said ? ` (${said})` : ''}`)
}

/** The tokens in use, in memory alone. */
export class AppTokens {
  readonly #tokens = new Map<string, Promise<Token>>()

  async of(name: string, app: GithubApp): Promise<Token | { problem: string }> {
    const earlier = this.#tokens.get(name)
    // After a failure it is tried again.
    const known = await earlier?.catch(() => null)
    if (known && known.expiresAtMs - Date.now() > RENEW_BEFORE_MS) return known
    if (this.#tokens.get(name) === earlier) this.#tokens.set(name, mint(app))
    const minting = this.#tokens.get(name) ?? mint(app)
    return minting.catch((error: unknown) => ({ problem: `GitHub ${messageOf(error)}.` }))
  }

  forget(name: string): void {
    this.#tokens.delete(name)
  }
}
