// The dashboard's one page, and the files that it loads. None of them holds anything of a project.
import type { Context } from 'hono'
import { html } from 'hono/html'
import { randomText } from '../../protocol/ids.ts'
import type { App, AppEnv } from '../http/route.ts'

const FILES = '/dashboard/files'
const ALWAYS = { 'X-Content-Type-Options': 'nosniff', 'Cross-Origin-Resource-Policy': 'same-origin' }

/** The nonce is for the style elements that xterm.js makes. It allows no script. */
function policyFor({ host }: URL, nonce: string): string {
  // Safari's 'self' does not cover WebSockets, and a policy has no way to spell an IPv6 address.
  const sockets = /^[a-z0-9.-]+(:\d+)?$/.test(host) ? ` ws://${host} wss://${host}` : ''
  return [
    "default-src 'none'",
    "script-src 'self'",
    `style-src 'self' 'nonce-${nonce}'`,
    "img-src 'self'",
    `connect-src 'self'${sockets}`,
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ].join('; ')
}

async function servePage(c: Context<AppEnv>): Promise<Response> {
  // Only now, so that the files are no part of every isolate's start.
  const { entry } = await import('#dashboard-files')
  const nonce = randomText(32)
  const page = html`<!doctype html>
    <html lang="en">
      <head>
        <meta charset="utf-8" />
        <meta name="viewport" content="width=device-width, initial-scale=1" />
        <title>catnap</title>
        <link rel="icon" href="${FILES}/${entry.icon}" />
        <link rel="stylesheet" href="${FILES}/${entry.styles}" nonce="${nonce}" />
        <script type="module" src="${FILES}/${entry.script}"></script>
      </head>
      <body>
        <noscript>The dashboard needs JavaScript.</noscript>
      </body>
    </html>`
  return c.html(page, 200, {
    ...ALWAYS,
    'Content-Security-Policy': policyFor(new URL(c.req.url), nonce),
    'Cross-Origin-Opener-Policy': 'same-origin',
    'Referrer-Policy': 'same-origin',
    'Cache-Control': 'no-store',
  })
}

/** Add these before the API's common headers, which forbid caching and allow any origin. */
export function addDashboardPages(app: App): void {
  app.get('/', (c) => c.redirect('/dashboard'))
  app.get(`${FILES}/:name`, async (c) => {
    const file = (await import('#dashboard-files')).files.get(c.req.param('name'))
    if (!file) return c.text('The dashboard has no such file. Load its page again.', 404, ALWAYS)
    const caching = 'public, max-age=31536000, immutable'
    return c.body(file.text, 200, { ...ALWAYS, 'Content-Type': file.type, 'Cache-Control': caching })
  })
  app.get('/dashboard/*', servePage)
}
