// Where a visitor's token may be, and how it is kept from the guest.
export const TOKEN_PARAMETER = 'catnap_token'
export const TOKEN_HEADERS = ['x-catnap-token', 'e2b-traffic-access-token']
/** The prefix keeps a neighbouring preview's page from setting it for this host. */
const COOKIE = '__Host-catnap_token'

export function cookieFor(token: string): string {
  return `${COOKIE}=${token}; Path=/; Secure; HttpOnly; SameSite=None; Partitioned`
}

export function isOurCookie(pair: string): boolean {
  return pair.replace(/^\s*=/, '').split('=')[0]?.trim() === COOKIE
}

/** The rest of the query keeps its exact spelling, which Vite and others depend on. */
export function withoutToken(url: string): string {
  const [, start = url, query] = /^([^?]*)\?(.*)$/s.exec(url) ?? []
  const pairs = query?.split('&') ?? []
  const kept = pairs.filter((pair) => !new URLSearchParams(pair).has(TOKEN_PARAMETER))
  return kept.length > 0 ? `${start}?${kept.join('&')}` : start
}

/**
 * A browser sends the cookie with any page's request, and previews in one site's frames share a partition.
 * So it counts only from the preview's own pages, and when a person goes to the preview.
 */
function mayUseCookie({ headers, method, url }: Request): boolean {
  const site = headers.get('Sec-Fetch-Site')
  // A WebSocket's handshake may have only an Origin, and a program's request neither.
  if (site === null) return [null, new URL(url).origin].includes(headers.get('Origin'))
  // Safari does not say that a person did it, so a link from a page that is no preview counts too.
  const referrer = URL.parse(headers.get('Referer') ?? '')?.hostname
  const isFromElsewhere = referrer !== undefined && !/^\d+-sb[a-z0-9]{20}\./.test(referrer)
  const isVisit =
    method === 'GET' &&
    headers.get('Sec-Fetch-Dest') === 'document' &&
    (headers.has('Sec-Fetch-User') || isFromElsewhere)
  return site === 'same-origin' || site === 'none' || isVisit
}

export function tokenOf(request: Request): { token: string; isInQuery: boolean } | null {
  const inQuery = new URL(request.url).searchParams.get(TOKEN_PARAMETER)
  const cookie = mayUseCookie(request) ? request.headers.get('Cookie')?.split(';').find(isOurCookie) : undefined
  const inHeader = TOKEN_HEADERS.map((name) => request.headers.get(name)).find((value) => value !== null)
  const token = inHeader ?? inQuery ?? cookie?.trim().slice(COOKIE.length + 1)
  return token ? { token, isInQuery: token === inQuery } : null
}

/** It would drop the cookie, and leave the token where the guest's scripts can read it. */
export function isInsecureBrowser({ url, headers }: Request): boolean {
  const { protocol, hostname } = new URL(url)
  return protocol === 'http:' && !hostname.endsWith('.localhost') && headers.has('Upgrade-Insecure-Requests')
}

/** A preflight cannot have the token that it asks about, so it is answered here, and wakes nothing. */
export function asksToSendToken({ method, headers }: Request): boolean {
  const asked = headers.get('Access-Control-Request-Headers')?.toLowerCase() ?? ''
  return method === 'OPTIONS' && TOKEN_HEADERS.some((name) => asked.includes(name))
}

/** Without cookies. Whether the page may read the reply is still the guest's to say. */
export function preflightReply({ headers }: Request): Response {
  return new Response(null, {
    status: 204,
    headers: {
      'Access-Control-Allow-Origin': '*',
      'Access-Control-Allow-Methods': '*',
      'Access-Control-Allow-Headers': headers.get('Access-Control-Request-Headers') ?? '',
    },
  })
}
