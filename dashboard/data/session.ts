// Signing in and out. The keys stay in a cookie that no script can read; worker/dashboard/cookie.ts says what the proof is for.
import { Catnap, CatnapError, type DashboardIdentity, hasCode } from '../../sdk/index.ts'

export const PROOF_ITEM = 'catnap.proof.v1'

export interface SignedIn extends DashboardIdentity {
  proof: string
}

async function call(method: string, proof: string | null, body?: object): Promise<Response> {
  const response = await fetch('/dashboard-session', {
    method,
    headers: proof === null ? {} : { Authorization: `Bearer ${proof}` },
    body: body ? JSON.stringify(body) : null,
  }).catch((cause: unknown) => {
    throw new CatnapError('connection_failed', `${location.host} cannot be reached.`, { cause })
  })
  if (response.ok) return response
  // A proxy's refusal is not JSON.
  const { error } = await response.json().catch(() => ({}))
  throw new CatnapError(error?.code ?? 'unexpected_reply', error?.message ?? `The server answered ${response.status}.`)
}

/** Null if nobody has signed in. Throws once if the session has ended. */
export async function resume(): Promise<SignedIn | null> {
  const proof = localStorage.getItem(PROOF_ITEM)
  if (proof === null) return null
  try {
    return { ...(await (await call('GET', proof)).json()), proof }
  } catch (error) {
    // Another tab may have signed in meanwhile.
    if (localStorage.getItem(PROOF_ITEM) !== proof) return resume()
    if (hasCode(error, 'unauthenticated')) localStorage.removeItem(PROOF_ITEM)
    throw error
  }
}

/** A key is added to the session that there is. A link replaces it. */
export async function signIn(credential: { key: string } | { link: string }): Promise<void> {
  const { proof } = await (await call('POST', localStorage.getItem(PROOF_ITEM), credential)).json()
  localStorage.setItem(PROOF_ITEM, proof)
}

export async function signOut(): Promise<void> {
  localStorage.removeItem(PROOF_ITEM)
  // Without its proof, a cookie that could not be removed is of no use.
  await call('DELETE', null).catch(() => null)
}

/** Takes a sign-in link out of the address, and so out of the tab's history. */
export function takeLink(): string | null {
  const link = location.hash.slice(1)
  if (!link.startsWith('catnap-link-')) return null
  history.replaceState(null, '', location.pathname + location.search)
  return link
}

export function clientFor({ proof }: SignedIn, onRefused: () => void): Catnap {
  return new Catnap({
    url: location.origin,
    apiKey: proof,
    operatorKey: `${proof}.operator`,
    maxRetries: 1,
    fetch: async (input, init) => {
      const response = await fetch(input, init)
      if (response.status === 401) onRefused()
      return response
    },
  })
}
