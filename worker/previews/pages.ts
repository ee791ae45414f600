// The pages that the platform itself shows on a preview's origin.
import { html } from 'hono/html'
import { type ApiError, type ErrorCode, errorResponse } from '../../protocol/errors.ts'

const WORDS: Partial<Record<ErrorCode, { title: string; text?: string }>> = {
  unauthenticated: { title: 'This preview is private' },
  preview_not_found: { title: 'No preview here' },
  preview_expired: { title: 'This preview has expired' },
  rate_limited: { title: 'Too many requests' },
  port_closed: { title: 'Nothing is listening on this port' },
  guest_error: { title: 'The server in the sandbox did not answer' },
  // Their own messages describe the operator's machines, which is nothing for a visitor.
  no_capacity: {
    title: 'No room to wake this sandbox',
    text: 'The fleet has no capacity just now. Try again shortly.',
  },
  unavailable: { title: 'The sandbox cannot be reached', text: 'Its host is not answering. Try again shortly.' },
}

const STYLE = 'font:16px/1.5 system-ui,sans-serif;max-width:34em;margin:20vh auto;padding:0 1em'

async function page(body: string | Promise<string>, init: ResponseInit): Promise<Response> {
  const response = new Response(`${await body}\n`, init)
  response.headers.set('Content-Type', 'text/html; charset=utf-8')
  response.headers.set('Cache-Control', 'no-store')
  response.headers.set('Referrer-Policy', 'no-referrer')
  return response
}

/** It does not reload itself, since a forgotten tab would then keep the sandbox awake. */
export async function failurePage(request: Request, error: ApiError, requestId: string): Promise<Response> {
  const { title = 'The preview failed', text = error.message } = WORDS[error.code] ?? {}
  const plain = errorResponse(Object.assign(error, { message: text }), requestId)
  plain.headers.set('X-Catnap-Error', error.code)
  plain.headers.set('Cache-Control', 'no-store')
  plain.headers.delete('WWW-Authenticate')
  if (!request.headers.get('Accept')?.includes('text/html')) return plain
  const body = html`<!doctype html>
    <html lang="en" style="color-scheme:light dark">
      <meta name="viewport" content="width=device-width" />
      <title>${title}</title>
      <body style="${STYLE}">
        <h1>${title}</h1>
        <p>${text}</p>
        <p><a href="">Try again</a></p>
        <small>catnap · ${error.code} · ${requestId}</small>
      </body>
    </html>`
  return page(body, plain)
}

/**
 * Takes the token out of the address bar, where the guest's scripts would see it. After a redirect the next request
 * would still count as the embedding site's, for which the cookie is not taken; after this page it is the preview's own.
 */
export function entryPage(cleanUrl: string, cookie: string): Promise<Response> {
  const body = html`<!doctype html>
    <title>Opening the preview</title>
    <noscript><meta http-equiv="refresh" content="0;url=${cleanUrl}" /></noscript>
    <script data-url="${cleanUrl}">
      location.replace(document.currentScript.dataset.url + location.hash)
    </script>`
  return page(body, { headers: { 'Set-Cookie': cookie } })
}
