import { ApiError, errorFromReply, messageOf } from '../../protocol/errors.ts'
import { sign } from '../../protocol/signing.ts'
import type { Env } from '../env.ts'
import { signingKey } from './host-keys.ts'

/** Under the 100 s after which Cloudflare cuts a silent origin. Repeating a call to hostd does no harm. */
export const REQUEST_TIMEOUT_MS = 90_000

/** All that is needed to call one sandbox on its host. */
export interface HostRoute {
  hostId: string
  hostName: string
  url: string
  sandboxId: string
  epoch: number
}

export interface HostRequest {
  method: string
  /** Below the sandbox's own path, with any query. */
  path?: string
  json?: unknown
  /** Only for an upload or a preview. */
  stream?: ReadableStream | null
  headers?: Record<string, string>
  timeoutMs?: number
}

/**
 * Sends one signed request, and hands a successful reply to `read`, within the time limit. Whatever may pass
 * by itself is `unavailable`.
 */
export async function sendToHost<Result>(
  env: Env,
  route: HostRoute,
  request: HostRequest,
  read: (response: Response) => Result | Promise<Result>,
): Promise<Result> {
  const { hostId, hostName, sandboxId, epoch } = route
  const { method, path = '', json, stream, timeoutMs } = request
  const url = new URL(`/sandboxes/${sandboxId}${path}`, route.url)
  const body = stream === undefined ? new Uint8Array(new TextEncoder().encode(JSON.stringify(json) ?? '')) : null
  const signed = { hostId, to: 'host', method, target: url.pathname + url.search, body } as const
  const headers = { ...request.headers, Authorization: await sign(await signingKey(env, hostId), signed, epoch) }

  const abort = new AbortController()
  const timer = timeoutMs === undefined ? null : setTimeout(() => abort.abort(), timeoutMs)
  try {
    const init = { method, headers, body: body?.length ? body : stream, signal: abort.signal, redirect: 'manual' }
    const response = await fetch(url, init)
    if (response.ok || response.webSocket) return await read(response)
    throw errorFromReply(`The host ${hostName}`, response.status, await response.text())
  } catch (error) {
    // A refused signature is about clocks or a hostd that has just started, not about the caller's key.
    if (error instanceof ApiError && error.code !== 'unauthenticated') throw error
    const reason = abort.signal.aborted ? 'it did not answer in time' : messageOf(error).replace(/\.$/, '')
    throw new ApiError('unavailable', `The host ${hostName} cannot be reached (${reason}). Try again.`, {
      cause: error,
    })
  } finally {
    clearTimeout(timer)
  }
}

/** hostd sends the headers of a slow reply early, so an error can also come in the body of a 200. */
export async function readJson(response: Response): Promise<unknown> {
  const text = await response.text()
  if (text.startsWith(' {"error":')) throw errorFromReply('The host', response.status, text)
  return JSON.parse(text)
}
