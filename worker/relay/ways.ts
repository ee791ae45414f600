// The two ways from a route to a guest.
import type { GuestDownload } from '../../protocol/guest.ts'
import { NDJSON } from '../../protocol/lines.ts'
import { OUTPUT_HEADERS } from '../../protocol/output.ts'
import type { HostRequest } from '../hosts/host-client.ts'
import type { Input } from '../http/route.ts'
import { callSandbox, withSandbox } from '../sandboxes/resolve.ts'
import type { GuestOrder } from './commands.ts'
import { downloadRequest, type FindRoute, sendByRoute } from './direct.ts'

/** Whatever a guest has put in a reply, a browser must not run it on the API's origin. */
export const INERT_HEADERS = { 'X-Content-Type-Options': 'nosniff', 'Content-Security-Policy': 'sandbox' }
const PASSED_HEADERS = ['Content-Length', 'Content-Range', ...Object.values(OUTPUT_HEADERS)]

/** A call with one short answer goes through the sandbox's object, which gives it idempotency and its 202. */
export function callGuest(input: Input, order: GuestOrder): Promise<Response> {
  return callSandbox(input, { kind: 'guest', ...order })
}

/** Bytes go straight between the Worker and the host. */
export function sendDirect(input: Input, request: (sudo: boolean) => HostRequest): Promise<Response> {
  const findRoute: FindRoute = (wake) => withSandbox(input, ({ stub, caller }) => stub.route(caller, { wake }))
  return sendByRoute(input.env, findRoute, request, { isUpload: input.c.req.method === 'PUT' })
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
  return passOn(await sendDirect(input, (sudo) => downloadRequest(request, sudo)), contentType)
}
