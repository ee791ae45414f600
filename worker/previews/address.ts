import { LIMITS } from '../../protocol/limits.ts'
import type { Env } from '../env.ts'

export interface PreviewAddress {
  sandboxId: string
  port: number
}

/** Null if the URL is not on a preview's origin. */
export function previewAddressOf(env: Env, url: string): PreviewAddress | null {
  const [, port, sandboxId, domain] = /^([1-9]\d{0,4})-(sb[a-z0-9]{20})\.(.+?)\.?$/.exec(new URL(url).hostname) ?? []
  const isOurs = sandboxId !== undefined && domain === env.PREVIEW_DOMAIN && Number(port) <= LIMITS.port.max
  return isOurs ? { sandboxId, port: Number(port) } : null
}

/** With the scheme and the port by which the API was reached. */
export function previewUrl(env: Env, apiOrigin: string, { sandboxId, port }: PreviewAddress): string {
  const url = new URL(apiOrigin)
  url.hostname = `${port}-${sandboxId}.${env.PREVIEW_DOMAIN}`
  return url.href
}
