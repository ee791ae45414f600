// A signed-in browser has two halves. The cookie holds the keys, out of any script's reach. The proof is in the storage
// of the dashboard's origin, because browsers also send a cookie to a host's other ports, where a guest may listen.
import type { Context } from 'hono'
import { getCookie, setCookie } from 'hono/cookie'
import { isLoopback } from '../../protocol/dashboard.ts'
import { ApiError } from '../../protocol/errors.ts'
import { randomText } from '../../protocol/ids.ts'
import { sha256 } from '../../protocol/signing.ts'
import type { AppEnv } from '../http/route.ts'
import { openPass, type Pass, sealPass } from './passes.ts'

const PROOF_PREFIX = 'catnap-dashboard-1.'
const BEARER = /^Bearer (catnap-dashboard-1\.[a-z0-9]{40})(\.operator)?$/

function cookieOf(c: Context<AppEnv>): { name: string; secure: boolean } {
  const url = new URL(c.req.url)
  const agent = c.req.header('User-Agent') ?? ''
  // Safari alone keeps no secure cookie for http://localhost.
  const isSafari = agent.includes('AppleWebKit/') && !agent.includes('Chrome/')
  const secure = !(isSafari && url.protocol === 'http:' && isLoopback(url))
  // With the port, two platforms on one machine keep their sessions apart.
  return { name: `${secure ? '__Host-' : ''}catnap_dashboard${url.port && `_${url.port}`}`, secure }
}

function write(c: Context<AppEnv>, value: string, maxAge: number): void {
  const { name, secure } = cookieOf(c)
  setCookie(c, name, value, { path: '/', httpOnly: true, sameSite: 'Strict', secure, maxAge })
}

/** Returns the proof. */
export async function startSession(c: Context<AppEnv>, pass: Pass): Promise<string> {
  const proof = PROOF_PREFIX + randomText(40)
  const sealed = await sealPass(c.env, 'cookie', { ...pass, proofHash: await sha256(proof) })
  write(c, sealed, Math.ceil((pass.expiresAtMs - Date.now()) / 1000))
  return proof
}

export function endSession(c: Context<AppEnv>): void {
  write(c, '', 0)
}

/** The proof stands where an API key would, and says which of the cookie's keys is meant. */
export function proofOf(c: Context<AppEnv>): { proof: string; wantsOperator: boolean } | null {
  const [, proof, suffix] = BEARER.exec(c.req.header('Authorization') ?? '') ?? []
  return proof === undefined ? null : { proof, wantsOperator: suffix !== undefined }
}

export async function findSession(c: Context<AppEnv>): Promise<Pass | null> {
  const given = proofOf(c)
  const pass = given && (await openPass(c.env, 'cookie', getCookie(c, cookieOf(c).name) ?? ''))
  return given && pass?.proofHash === (await sha256(given.proof)) ? pass : null
}

export async function requireSession(c: Context<AppEnv>): Promise<Pass> {
  const pass = await findSession(c)
  if (pass) return pass
  throw new ApiError('unauthenticated', 'The session has ended, or the browser did not keep its cookie. Sign in again.')
}
