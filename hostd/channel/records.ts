// A reply's body as a run of records, which docs/formats.md describes.
import type { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import { pacer } from '../pace.ts'
import { malformed, parseGuestJson, readUpTo } from './guest-call.ts'
import { GuestError } from './guest-replies.ts'
import type { Stream } from './stream.ts'

const KINDS = ['bytes', 'stdout', 'stderr', 'item', 'end', 'error'] as const
const HEADER_BYTES = 5
const MAX_PAYLOAD_BYTES = 128 << 10

export interface GuestRecord {
  kind: Exclude<(typeof KINDS)[number], 'error'>
  payload: Buffer
}

/** The last one is the `end` record. A body without that, or with an error in its place, throws. */
export async function* readRecords(stream: Stream): AsyncGenerator<GuestRecord> {
  const pace = pacer()
  for (; ; await pace()) {
    const header = await readUpTo(stream, HEADER_BYTES)
    if (header.length < HEADER_BYTES) throw malformed('a reply without an end')
    const [kind, length] = [KINDS[header.readUInt8(0) - 1], header.readUInt32LE(1)]
    if (!kind || length > MAX_PAYLOAD_BYTES) throw malformed('a malformed record')
    const payload = await readUpTo(stream, length)
    if (payload.length < length) throw malformed('half a record')
    if (kind === 'error') {
      const { code, message } = parseGuestJson(GuestError, payload)
      throw new ApiError(code, message)
    }
    yield { kind, payload }
    if (kind === 'end') return
  }
}

/** Yields each item, and returns the `end` record's payload. */
export async function* readItems<Schema extends z.ZodType>(
  stream: Stream,
  schema: Schema,
  maxItems: number,
): AsyncGenerator<z.infer<Schema>, Buffer> {
  let count = 0
  for await (const { kind, payload } of readRecords(stream)) {
    if (kind === 'end') return payload
    if (kind !== 'item' || ++count > maxItems) break
    yield parseGuestJson(schema, payload)
  }
  throw malformed('a malformed or endless list')
}
