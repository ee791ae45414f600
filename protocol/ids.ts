const ALPHABET = 'abcdefghijklmnopqrstuvwxyz234567'

function toText(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => ALPHABET[byte % 32]).join('')
}

/** Five random bits per character. */
export function randomText(length: number): string {
  return toText(crypto.getRandomValues(new Uint8Array(length)))
}

const PREFIXES = {
  sandbox: 'sb',
  project: 'pj',
  key: 'ky',
  host: 'hs',
  process: 'pr',
  upload: 'up',
  lease: 'ls',
  preview: 'pv',
  approval: 'ap',
  checkpoint: 'cp',
  volume: 'vl',
  drive: 'dr',
  template: 'tp',
  context: 'bc',
  execution: 'ex',
  run: 'rn',
  trigger: 'tg',
  delivery: 'dl',
  simulation: 'sm',
  webhook: 'wh',
  event: 'ev',
  client: 'cn',
  call: 'cl',
  request: 'rq',
} as const

export type IdKind = keyof typeof PREFIXES

export function newId(kind: IdKind): string {
  return PREFIXES[kind] + randomText(20)
}

/** An id that can be shown to others without giving its secret away. */
export async function idFrom(kind: IdKind, secret: string): Promise<string> {
  const digest = await crypto.subtle.digest('SHA-256', new TextEncoder().encode(secret))
  return PREFIXES[kind] + toText(new Uint8Array(digest, 0, 20))
}

export function idPattern(kind: IdKind): RegExp {
  return new RegExp(`^${PREFIXES[kind]}[a-z0-9]{20}$`)
}

/** The form of any id, whatever its prefix, so that no name can clash with a later kind. */
export const ID_FORM = /^[a-z]{2}[a-z0-9]{20}$/
export const NAME_FORM = /^[a-z0-9][a-z0-9-]{0,62}$/
