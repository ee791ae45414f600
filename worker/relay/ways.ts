// The two ways from a route to a guest.
import { hasCode } from '../../protocol/errors.ts'
import type { GuestDownload } from '../../protocol/guest.ts'
import { NDJSON } from '../../protocol/lines.ts'
import { OUTPUT_HEADERS } from '../../protocol/output.ts'
import { type HostRequest, NEEDS_OBJECT, REQUEST_TIMEOUT_MS, sendToHost } from '../hosts/host-client.ts'
import type { Input } from '../http/route.ts'
import { callSandbox, withSandbox } from '../sandboxes/resolve.ts'
import type { GuestOrder } from './commands.ts'

/** Whatever a guest has put in a reply, a browser must not run it on the API's origin. */
export const INERT_HEADERS = { 'X-Content-Type-Options': 'nosniff', 'Content-Security-Policy': 'sandbox' }
const PASSED_HEADERS = ['Content-Length', 'Content-Range', ...Object.values(OUTPUT_HEADERS)]

/** A call with one short answer goes through the sandbox's object, which gives it idempotency and its 202. */
export function callGuest(input: Input, order: GuestOrder): Promise<Response> {
  return callSandbox(input, { kind: 'guest', ...order })
}

/**
 * Bytes go straight between the Worker and the host. An upload cannot be sent twice, so it wakes the
 * sandbox through its object first; other calls do that only if the direct way fails.
 */
export function sendDirect(input: Input, request: (sudo: boolean) => HostRequest): Promise<Response> {
  const isUpload = input.c.req.method === 'PUT'
  const send = async (wake: boolean): Promise<Response> => {
    const { sudo, ...route } = await withSandbox(input, ({ stub, caller }) => stub.route(caller, { wake }))
    const timeoutMs = isUpload ? undefined : REQUEST_TIMEOUT_MS
    return sendToHost(input.env, route, { ...request(sudo), timeoutMs }, (reply) => reply)
  }
  if (isUpload) return send(true)
  return send(false).catch((error: unknown) => (hasCode(error, ...NEEDS_OBJECT) ? send(true) : Promise.reject(error)))
}

export function passOn(reply: Response, contentType = NDJSON): Response {
  const headers = new Headers({ ...INERT_HEADERS, 'Content-Type': contentType })
  for (const name of PASSED_HEADERS) if (reply.headers.has(name)) headers.set(name, reply.headers.get(name) ?? '')
  return new Response(reply.body, { status: reply.status, headers })
}

export async function download(
  input: Input,
  request: GuestDownload,
  contentType = 'application/json',
): Promise<Response> {
  const reply = await sendDirect(input, (sudo) => ({
    method: 'POST',
    path: '/download',
    json: { ...request, target: { ...request.target, sudo } },
  }))
  return passOn(reply, contentType)
}
