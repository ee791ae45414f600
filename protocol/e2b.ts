// E2B's clients refuse a key that is not `e2b_` and hex, so theirs is one of ours in that spelling.
import { toBytes, toHex } from './bytes.ts'

export function toE2bKey(apiKey: string): string {
  return `e2b_${toHex(toBytes(apiKey))}`
}

/** Any other text is left as it is. */
export function fromE2bKey(key: string): string {
  const pairs = /^e2b_((?:[2-7][0-9a-f]){1,500})$/.exec(key)?.[1]?.match(/../g)
  return pairs ? String.fromCharCode(...pairs.map((pair) => Number.parseInt(pair, 16))) : key
}
