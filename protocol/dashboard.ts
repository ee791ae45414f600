// Signing in to the dashboard, which docs/dashboard.md describes.
import { z } from 'zod'
import type { Role } from './accounts.ts'
import { Time } from './fields.ts'

const KeyText = z.string().regex(/^[!-~]{1,500}$/, 'must be a key: up to 500 characters, with no spaces')

export const CreateDashboardLink = z
  .strictObject({ operatorKey: KeyText.optional().meta({ description: 'With it, the link also opens the hosts.' }) })
  .meta({ id: 'CreateDashboardLink' })
export type CreateDashboardLink = z.infer<typeof CreateDashboardLink>

export const DashboardLink = z.object({ url: z.string(), expiresAt: Time }).meta({ id: 'DashboardLink' })
export type DashboardLink = z.infer<typeof DashboardLink>

export const SignIn = z
  .strictObject({ key: KeyText.optional(), link: z.string().max(4096).optional() })
  .refine(({ key, link }) => (key === undefined) !== (link === undefined), 'needs one of key and link')

export interface DashboardIdentity {
  project: { id: string; name: string; keyId: string; keyName: string; role: Role } | null
  isOperator: boolean
}

export function isLoopback({ hostname }: URL): boolean {
  return /^((.+\.)?localhost|127(\.\d+){3}|\[::1\])$/.test(hostname)
}

/** Elsewhere a browser keeps no secure cookie, and the network could read and change the pages. */
export function allowsSignIn(url: URL): boolean {
  return url.protocol === 'https:' || isLoopback(url)
}

export const NEEDS_HTTPS =
  'The dashboard signs in only over HTTPS or on localhost, since anyone on the network could take over a plain HTTP ' +
  'session. Forward its port with `ssh -L`, or put a proxy with TLS in front of it.'
