import { ApiError, errorFromReply, messageOf, parseErrorBody } from '../../protocol/errors.ts'
import { sign } from '../../protocol/signing.ts'
import type { Env } from '../env.ts'
import { signingKey } from './host-keys.ts'

/** Under the 100 s after which Cloudflare cuts a silent origin. Repeating a call to hostd does no harm. */
export const REQUEST_TIMEOUT_MS = 90_000

/** After these, the sandbox's object may find it elsewhere, or make room for it. */
export const NEEDS_OBJECT = [
  'unavailable',
  'not_found',
  'moving',
  'stale_epoch',
  'no_capacity',
  'incompatible_snapshot',
  'snapshot_damaged',
] as const

/** Cloudflare's statuses for an origin that it could not connect to. */
const NOT_CONNECTED = [521, 523, 530]
/** A connection that ends this soon was refused or closed by the host's own kernel, and not lost on the way. */
const PROMPT_MS = 1000

/**
 * A failure before hostd's headers. It sends those before it passes a call to a guest, so such a call has not begun.
 * Where a network may have lost the headers, the failure is an ordinary one.
 */
export class Unbegun extends ApiError {}

/** A reply that had begun, and was cut or took too long. */
export class Unfinished extends ApiError {}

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
  signal?: AbortSignal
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
  const signal = request.signal ? AbortSignal.any([abort.signal, request.signal]) : abort.signal
  const startedMs = Date.now()
  let isUnbegun: boolean | null = null
  try {
    const response = await fetch(url, {
      method,
      headers,
      body: body?.length ? body : stream,
      signal,
      redirect: 'manual',
    })
    isUnbegun = false
    if (response.ok || response.webSocket) return await read(response)
    const text = await response.text()
    isUnbegun = NOT_CONNECTED.includes(response.status) || parseErrorBody(text) !== null
    throw errorFromReply(`The host ${hostName}`, response.status, text)
  } catch (error) {
    const Failure = (isUnbegun ?? (!signal.aborted && Date.now() - startedMs < PROMPT_MS)) ? Unbegun : ApiError
    // A refused signature is about clocks or a hostd that has just started, not about the caller's key.
    if (error instanceof ApiError && error.code !== 'unauthenticated') throw new Failure(error.code, error.message)
    const reason = signal.aborted ? 'it did not answer in time' : messageOf(error).replace(/\.$/, '')
    const Kind = isUnbegun === false && !(error instanceof ApiError) ? Unfinished : Failure
    throw new Kind('unavailable', `The host ${hostName} cannot be reached (${reason}). Try again.`, { cause: error })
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
