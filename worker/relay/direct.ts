// Requests that go straight from the Worker to a sandbox's host.
import { base64url } from 'jose'
import { hasCode } from '../../protocol/errors.ts'
import type { GuestDownload, GuestUpload } from '../../protocol/guest.ts'
import type { Env } from '../env.ts'
import { type HostRequest, type HostRoute, NEEDS_OBJECT, REQUEST_TIMEOUT_MS, sendToHost } from '../hosts/host-client.ts'
import { streamOf } from '../http/lines.ts'

export type FindRoute = (wake: boolean) => Promise<HostRoute & { sudo: boolean }>

/** An upload cannot be sent twice, so it wakes the sandbox through its object first. Other calls do that only if the direct way fails. */
export function sendByRoute(
  env: Env,
  findRoute: FindRoute,
  request: (sudo: boolean) => HostRequest,
  { isUpload }: { isUpload: boolean },
): Promise<Response> {
  const send = async (wake: boolean): Promise<Response> => {
    const { sudo, ...route } = await findRoute(wake)
    const timeoutMs = isUpload ? undefined : REQUEST_TIMEOUT_MS
    return sendToHost(env, route, { ...request(sudo), timeoutMs }, (reply) => reply)
  }
  if (isUpload) return send(true)
  return send(false).catch((error: unknown) => (hasCode(error, ...NEEDS_OBJECT) ? send(true) : Promise.reject(error)))
}

export function downloadRequest(request: GuestDownload, sudo: boolean): HostRequest {
  return { method: 'POST', path: '/download', json: { ...request, target: { ...request.target, sudo } } }
}

export function uploadRequest(request: GuestUpload, stream: ReadableStream | null): HostRequest {
  return { method: 'PUT', path: `/upload?request=${base64url.encode(JSON.stringify(request))}`, stream }
}

/**
 * When a script's stream fails, workerd ends the request's body as if it were whole. So this one never fails or ends
 * then, and `failed` must be what aborts the request.
 */
export function requestBodyOf(content: AsyncIterable<Uint8Array>, failed: AbortController): ReadableStream<Uint8Array> {
  async function* pieces(): AsyncGenerator<Uint8Array> {
    try {
      yield* content
    } catch (error) {
      failed.abort(error)
      await new Promise(() => {})
    }
  }
  return streamOf(pieces())
}
