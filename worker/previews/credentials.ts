// Where a visitor's token may be, and how it is kept from the guest.
export const TOKEN_PARAMETER = 'catnap_token'
export const TOKEN_HEADER = 'x-catnap-token'
/** The prefix keeps a neighbouring preview's page from setting it for this host. */
const COOKIE = '__Host-catnap_token'

export function cookieFor(token: string): string {
  return `${COOKIE}=${token}; Path=/; Secure; HttpOnly; SameSite=None; Partitioned`
}

export function isOurCookie(pair: string): boolean {
  return pair.trimStart().startsWith(`${COOKIE}=`)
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
  const isVisit = method === 'GET' && headers.get('Sec-Fetch-Dest') === 'document' && headers.has('Sec-Fetch-User')
  return site === 'same-origin' || site === 'none' || isVisit
}

export function tokenOf(request: Request): { token: string; isInQuery: boolean } | null {
  const inQuery = new URL(request.url).searchParams.get(TOKEN_PARAMETER)
  const cookie = mayUseCookie(request) ? request.headers.get('Cookie')?.split(';').find(isOurCookie) : undefined
  const token = request.headers.get(TOKEN_HEADER) ?? inQuery ?? cookie?.trim().slice(COOKIE.length + 1)
  return token ? { token, isInQuery: token === inQuery } : null
}
