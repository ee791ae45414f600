// Pieces of a long text that fit a model's context, and never split a character.
import { LIMITS } from '../../protocol/limits.ts'

/** Of a text that is too long, its end is shown above all, since that is where a failure is told. */
export const HEAD_BYTES = LIMITS.mcpTextBytes / 5
export const TAIL_BYTES = LIMITS.mcpTextBytes - HEAD_BYTES

const MAX_CONTINUATION_BYTES = 3

function isContinuation(byte: number | undefined): boolean {
  return byte !== undefined && byte >> 6 === 0b10
}

export function textOf(bytes: Uint8Array): string {
  return new TextDecoder('utf-8', { fatal: false, ignoreBOM: true }).decode(bytes)
}

/** The first bytes, up to the limit. To end well, it must be given a byte more than that. */
export function headOf(bytes: Uint8Array, limit: number): Uint8Array {
  let end = limit
  while (end > limit - MAX_CONTINUATION_BYTES && isContinuation(bytes[end])) end--
  return bytes.subarray(0, end)
}

export function tailOf(bytes: Uint8Array, limit: number): Uint8Array {
  const first = Math.max(0, bytes.length - limit)
  let start = first
  while (start < first + MAX_CONTINUATION_BYTES && isContinuation(bytes[start])) start++
  return bytes.subarray(start)
}

/** `howToRead` is given the offset of the first byte that is left out. */
export function withoutMiddle(
  { start, end, totalBytes }: { start: Uint8Array; end: Uint8Array; totalBytes: number },
  howToRead: (offset: number) => string,
): string {
  const [head, tail] = [headOf(start, HEAD_BYTES), tailOf(end, TAIL_BYTES)]
  const missing = totalBytes - head.length - tail.length
  return `${textOf(head)}\n[${missing} bytes are left out here. ${howToRead(head.length)}]\n${textOf(tail)}`
}
