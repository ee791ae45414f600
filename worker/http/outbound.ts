// The requests that the Worker itself makes to a URL that a user gave.
import { ApiError, messageOf } from '../../protocol/errors.ts'
import { inRange, parseAddress, parseRange } from '../../protocol/host-names.ts'
import type { Env } from '../env.ts'

const TIMEOUT_MS = 15_000

/** A Worker cannot resolve names, so only addresses are judged. On Cloudflare it reaches nothing private anyway. */
export function requirePublic(env: Env, field: string, url: string): void {
  const host = new URL(url).hostname.replaceAll(/^\[|\]$|\.$/g, '')
  const address = parseAddress(/(^|\.)localhost$/.test(host) ? '127.0.0.1' : host)
  if (!address) return
  const opened = (env.OPEN_RANGES ?? '').split(',').map(parseRange)
  if (opened.some((range) => range && inRange(address, range))) return
  const problem =
    address.range() === 'unicast'
      ? 'an IP address, and a Worker can only call a name'
      : 'a private address, which the operator has not opened'
  throw new ApiError('invalid_request', `${field}: ${host} is ${problem}.`)
}

/** It follows no redirect. A failure's message completes "it …". */
export async function post(url: string, headers: Record<string, string>, body: string): Promise<Response> {
  const all = { 'Content-Type': 'application/json', 'User-Agent': 'catnap', ...headers }
  const signal = AbortSignal.timeout(TIMEOUT_MS)
  try {
    return await fetch(url, { method: 'POST', headers: all, body, redirect: 'manual', signal })
  } catch (cause) {
    const problem = signal.aborted
      ? `did not answer in ${TIMEOUT_MS / 1000} s`
      : `could not be reached (${messageOf(cause)})`
    throw new Error(problem, { cause })
  }
}
