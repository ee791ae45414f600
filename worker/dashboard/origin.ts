import { ApiError } from '../../protocol/errors.ts'

/**
 * The origin of the page that sent the request, which must be the dashboard's. SameSite is not enough: previews,
 * and servers on other ports, can be of the same site.
 */
export function requireOwnOrigin({ url, method, headers }: Request): URL {
  const own = new URL(url)
  const origin = headers.get('Origin')
  const isPlainRead = (method === 'GET' || method === 'HEAD') && !headers.has('Upgrade')
  // Browsers name no origin when a page reads from its own.
  const page = origin === null && isPlainRead ? own : URL.parse(origin ?? '')
  // Behind a proxy that ends TLS, the page is on HTTPS and the request is not.
  const isOwn = page?.host === own.host && (page.protocol === own.protocol || page.protocol === 'https:')
  if (isOwn && (headers.get('Sec-Fetch-Site') ?? 'same-origin') === 'same-origin') return page
  throw new ApiError('forbidden', `Only the dashboard's own pages, at ${own.host}, may make this request.`)
}
