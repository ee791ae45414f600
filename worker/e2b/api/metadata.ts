// E2B's metadata are our labels. A key that no label can have is spelt in base64 after a prefix.
import { base64url } from 'jose'
import { ApiError } from '../../../protocol/errors.ts'
import { LabelKey } from '../../../protocol/fields.ts'

const PREFIX = 'e2b/'

function toLabelKey(key: string): string {
  return LabelKey.safeParse(key).success && !key.startsWith(PREFIX) ? key : PREFIX + base64url.encode(key)
}

function fromLabelKey(key: string): string {
  const spelt = key.slice(PREFIX.length)
  if (!key.startsWith(PREFIX) || !/^[\w-]*$/.test(spelt) || spelt.length % 4 === 1) return key
  const decoded = new TextDecoder('utf-8', { fatal: false, ignoreBOM: true }).decode(base64url.decode(spelt))
  return toLabelKey(decoded) === key ? decoded : key
}

export function toLabels(metadata: Record<string, string>): Record<string, string> {
  const entries = Object.entries(metadata).map(([key, value]): [string, string] => [toLabelKey(key), value])
  if (entries.every(([key]) => LabelKey.safeParse(key).success)) return Object.fromEntries(entries)
  throw new ApiError('invalid_request', 'metadata: a key has at most 128 letters, digits and "_./-", or else 93 bytes.')
}

export function toMetadata(labels: Record<string, string>): Record<string, string> {
  return Object.fromEntries(Object.entries(labels).map(([key, value]) => [fromLabelKey(key), value]))
}

/** The clients escape each key and value, and then the whole as a query. */
export function parseMetadataFilter(text: string): Record<string, string> {
  const unescaped = (part: string): string =>
    new URLSearchParams(`=${part.replaceAll(/[+&]/g, encodeURIComponent)}`).get('') ?? ''
  return Object.fromEntries(Array.from(new URLSearchParams(text), ([key, value]) => [unescaped(key), unescaped(value)]))
}
