import { toBase64, toHex } from '../../protocol/bytes.ts'
import { LIMITS } from '../../protocol/limits.ts'
import type { Content } from './tool.ts'

/** The kinds that models take, by their first bytes in hex. */
const KINDS: [RegExp, string][] = [
  [/^89504e470d0a1a0a/, 'image/png'],
  [/^ffd8ff/, 'image/jpeg'],
  [/^474946383[79]61/, 'image/gif'],
  [/^52494646.{8}57454250/, 'image/webp'],
]

export function imageTypeOf(bytes: Uint8Array): string | undefined {
  const start = toHex(bytes.subarray(0, 12))
  return KINDS.find(([pattern]) => pattern.test(start))?.[1]
}

/** Null if it is no such image, or too large. */
export function imageOf(bytes: Uint8Array): Content[number] | null {
  const mimeType = imageTypeOf(bytes)
  return mimeType && bytes.length <= LIMITS.mcpImageBytes ? { type: 'image', mimeType, data: toBase64(bytes) } : null
}
