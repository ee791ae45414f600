// JSON that users bring, of any shape.
import { z } from 'zod'
import { byteLength } from './fields.ts'
import { LIMITS } from './limits.ts'

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

export function isTooDeep(value: unknown, levels: number = LIMITS.jsonDepth): boolean {
  if (typeof value !== 'object' || value === null) return false
  return levels === 0 || Object.values(value).some((each) => isTooDeep(each, levels - 1))
}

export function jsonOf(maxBytes: number): z.ZodUnknown {
  return z
    .unknown()
    .refine((value) => !isTooDeep(value), { error: `may be nested ${LIMITS.jsonDepth} deep`, abort: true })
    .refine((value) => byteLength(JSON.stringify(value) ?? '') <= maxBytes, `must be at most ${maxBytes} bytes as JSON`)
}

export const POINTER = /^(\/([^~]|~[01])*)$/
export const Pointer = z.string().max(LIMITS.patternBytes).regex(POINTER, 'must be a JSON pointer, such as /number')

/** By RFC 6901. Undefined if there is nothing there. */
export function valueAt(document: unknown, pointer: string): unknown {
  const step = (value: unknown, token: string): unknown => {
    const key = token.replaceAll('~1', '/').replaceAll('~0', '~')
    if (Array.isArray(value)) return /^(0|[1-9]\d*)$/.test(key) ? value[Number(key)] : undefined
    return isObject(value) && Object.hasOwn(value, key) ? value[key] : undefined
  }
  return pointer.split('/').slice(1).reduce(step, document)
}

/** By RFC 7386. */
export function mergePatch(target: unknown, patch: unknown): unknown {
  if (!isObject(patch)) return patch
  const merged = new Map(isObject(target) ? Object.entries(target) : [])
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) merged.delete(key)
    else merged.set(key, mergePatch(merged.get(key), value))
  }
  return Object.fromEntries(merged)
}
