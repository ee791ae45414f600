import { CatnapError, findCredentials } from '../sdk/index.ts'

/** For commands that hand the key to another client. */
export function requireCredentials(): { url: string; apiKey: string } {
  const { url, apiKey } = findCredentials()
  if (!apiKey) throw new CatnapError('not_configured', `There is no key for ${url}. Set CATNAP_API_KEY.`)
  return { url, apiKey }
}
