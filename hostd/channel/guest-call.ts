import type { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import type { GuestRequest } from '../../protocol/guest.ts'
import { uint32 } from './frames.ts'
import { GuestReply } from './guest-replies.ts'
import type { Link } from './link.ts'
import type { Stream } from './stream.ts'

const MAX_HEAD_BYTES = 64 << 10

export function malformed(what: string, cause?: unknown): ApiError {
  return new ApiError('guest_error', `The sandbox's agent sent ${what}.`, { cause })
}

/** Each way, a stream carries a JSON head after its length, and then a body. */
export function encodeRequest(request: GuestRequest, body: Uint8Array = Buffer.of()): Buffer {
  const head = Buffer.from(JSON.stringify(request))
  return Buffer.concat([uint32(head.length), head, body])
}

export async function readUpTo(stream: Stream, count: number): Promise<Buffer> {
  const chunks: Buffer[] = []
  for (let missing = count; missing > 0;) {
    const chunk = await stream.read(missing)
    if (!chunk) break
    missing -= chunk.length
    // Merged now and then, so that bytes which come one by one do not cost an object each.
    if (chunks.push(chunk) % 1024 === 0) chunks.push(Buffer.concat(chunks.splice(-1024)))
  }
  return chunks.length === 1 && chunks[0] ? chunks[0] : Buffer.concat(chunks)
}

export async function readBody(stream: Stream, maxBytes: number): Promise<Buffer> {
  const body = await readUpTo(stream, maxBytes + 1)
  if (body.length > maxBytes) throw malformed('too long a reply')
  return body
}

export function parseGuestJson<Schema extends z.ZodType>(schema: Schema, bytes: Buffer): z.infer<Schema> {
  try {
    return schema.parse(JSON.parse(bytes.toString()))
  } catch (error) {
    throw malformed('a malformed reply', error)
  }
}

/** Returns the result in a reply's head, or throws the error in it. */
export async function readResult<Schema extends z.ZodType>(stream: Stream, schema: Schema): Promise<z.infer<Schema>> {
  const prefix = await readUpTo(stream, 4)
  if (prefix.length < 4 || prefix.readUInt32LE() > MAX_HEAD_BYTES) throw malformed('a reply of an impossible length')
  const { result, error } = parseGuestJson(GuestReply, await readUpTo(stream, prefix.readUInt32LE()))
  if (error) throw new ApiError(error.code, error.message)
  const parsed = schema.safeParse(result)
  if (!parsed.success) throw malformed('a malformed reply', parsed.error)
  return parsed.data
}

/** Cancels the stream after this long. `refresh` starts the time again. */
export function limitTime(stream: Stream, ms: number, reason: () => Error): NodeJS.Timeout {
  return setTimeout(() => stream.cancel(reason()), ms)
}

export function unanswered(ms: number): ApiError {
  return new ApiError('guest_error', `The sandbox did not answer within ${ms / 1000} seconds.`)
}

/** Makes a call whose reply is all in its head. */
export async function ask<Schema extends z.ZodType>(
  link: Link,
  request: GuestRequest,
  schema: Schema,
  timeoutMs: number,
): Promise<z.infer<Schema>> {
  using stream = link.open()
  using _timer = limitTime(stream, timeoutMs, () => unanswered(timeoutMs))
  await stream.write(encodeRequest(request), { last: true })
  return await readResult(stream, schema)
}
