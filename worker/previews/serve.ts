// A request on a preview's origin.
import { ApiError, hasCode } from '../../protocol/errors.ts'
import { without } from '../../protocol/headers.ts'
import {
  decodeHead,
  encodeHead,
  HEAD_HEADER,
  MAX_HEAD_BYTES,
  PreviewReply,
  type PreviewRequest,
} from '../../protocol/host-network.ts'
import { newId } from '../../protocol/ids.ts'
import { sha256 } from '../../protocol/signing.ts'
import type { Env } from '../env.ts'
import { type HostRequest, NEEDS_OBJECT, sendToHost } from '../hosts/host-client.ts'
import { toApiError, unwrap } from '../http/outcome.ts'
import type { PreviewAddress } from './address.ts'
import { asksToSendToken, cookieFor, isInsecureBrowser, preflightReply, tokenOf, withoutToken } from './credentials.ts'
import { toGuest, toVisitor } from './headers.ts'
import { asksForPage, consoleRelay, SCRIPT_PATHS, scriptsOf, takesScripts, withScripts } from './injection.ts'
import { entryPage, failurePage } from './pages.ts'
import { type Admission, noPreview } from './previews.ts'

const WITHOUT_BODY = [204, 205, 304]

async function toHostRequest(request: Request, { preview, version, hasToken }: Admission): Promise<HostRequest> {
  const outer = new URL(request.url)
  const { id: previewId, port, preserveHost, expiresAt } = preview
  const headers = toGuest(request.headers, { outer, port, preserveHost })
  // The visitor's copy of a page may be from a preview with other scripts.
  const needsWholePage = scriptsOf(preview).length > 0 && asksForPage(request)
  const head: PreviewRequest = {
    previewId,
    version,
    hasToken,
    expiresAtMs: expiresAt === null ? null : Date.parse(expiresAt),
    port,
    method: request.method,
    target: withoutToken(outer.href.slice(outer.origin.length)),
    headers: needsWholePage ? without(headers, 'if-none-match', 'if-modified-since') : headers,
  }
  if (JSON.stringify(head).length > MAX_HEAD_BYTES)
    throw new ApiError('too_large', `A request's URL and headers may have ${MAX_HEAD_BYTES} bytes.`)
  const encoded = encodeHead(head)
  const isSocket = request.headers.get('Upgrade')?.toLowerCase() === 'websocket'
  return {
    method: isSocket ? 'GET' : 'POST',
    path: `/preview?head=${await sha256(encoded)}`,
    stream: isSocket ? null : request.body,
    headers: { [HEAD_HEADER]: encoded, ...(isSocket && { Upgrade: 'websocket' }) },
  }
}

function toResponse(request: Request, reply: Response, { preview }: Admission): Response {
  if (reply.webSocket) {
    const protocol = reply.headers.get('Sec-WebSocket-Protocol')
    const headers: HeadersInit = protocol ? { 'Sec-WebSocket-Protocol': protocol } : {}
    return new Response(null, { status: 101, webSocket: reply.webSocket, headers })
  }
  const { status, headers: given, isStream } = decodeHead(PreviewReply, reply.headers.get(HEAD_HEADER) ?? '')
  if (status < 200 || status > 599) throw new ApiError('guest_error', `The server answered with status ${status}.`)
  const headers = toVisitor(given, { outer: new URL(request.url), ...preview })
  const body = request.method === 'HEAD' || WITHOUT_BODY.includes(status) ? null : reply.body
  const isEncoded = (headers.get('Content-Encoding') ?? 'identity') !== 'identity'
  // Compression would hold a stream back, and make a range's numbers wrong.
  if (body && !isEncoded && (status === 206 || isStream)) headers.set('Content-Encoding', 'identity')
  const response = new Response(body, { status, headers, encodeBody: 'manual' })
  const scripts = scriptsOf(preview)
  return scripts.length > 0 && !isEncoded && takesScripts(request, response) ? withScripts(response, scripts) : response
}

async function relay(env: Env, request: Request, admission: Admission): Promise<Response> {
  const { sandboxId, preview } = admission
  const stub = env.SANDBOXES.getByName(sandboxId)
  const { pathname } = new URL(request.url)
  if (scriptsOf(preview).includes(pathname)) {
    const isOwn = pathname === SCRIPT_PATHS.own
    const script = isOwn ? await stub.previewScript(preview.id) : consoleRelay(preview.relayConsoleTo ?? '')
    return new Response(script, {
      headers: { 'Content-Type': 'text/javascript; charset=utf-8', 'Cache-Control': 'no-store' },
    })
  }
  const hostRequest = await toHostRequest(request, admission)
  const route = admission.route ?? unwrap(await stub.awakeRoute())
  const reply = await sendToHost(env, route, hostRequest, (sent) => sent).catch(async (error: unknown) => {
    // Only what can do no harm if it did arrive is sent again, once the object has found the host.
    if (!hasCode(error, ...NEEDS_OBJECT)) throw error
    const found = unwrap(await stub.awakeRoute())
    if (!/^(GET|HEAD)$/.test(request.method))
      throw new ApiError('unavailable', 'The sandbox was being moved. Try again.')
    return sendToHost(env, found, hostRequest, (sent) => sent)
  })
  return toResponse(request, reply, admission)
}

export async function servePreview(env: Env, { sandboxId, port }: PreviewAddress, request: Request): Promise<Response> {
  const requestId = newId('request')
  try {
    if (asksToSendToken(request)) return preflightReply(request)
    const given = tokenOf(request)
    const tokenHash = given && (await sha256(given.token))
    const admission = unwrap(await env.SANDBOXES.getByName(sandboxId).admitVisitor(port, tokenHash))
    const cookie = given?.isInQuery && admission.hasToken ? cookieFor(given.token) : null
    if (cookie && request.method === 'GET' && request.headers.get('Sec-Fetch-Mode') === 'navigate')
      return await entryPage(withoutToken(request.url), cookie)
    if (cookie && isInsecureBrowser(request))
      throw new ApiError('forbidden', 'A browser can open a private preview only over HTTPS or on localhost.')
    const response = await relay(env, request, admission)
    if (cookie) response.headers.append('Set-Cookie', cookie)
    return response
  } catch (error) {
    return failurePage(request, hasCode(error, 'not_found') ? noPreview() : toApiError(error, requestId), requestId)
  }
}
