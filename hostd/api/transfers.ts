// Calls with a body of any size. It is checked and passed on piece by piece, so it takes little memory.
import fs from 'node:fs'
import type { ServerResponse } from 'node:http'
import { pipeline } from 'node:stream/promises'
import type { z } from 'zod'
import { ApiError } from '../../protocol/errors.ts'
import { Omissions } from '../../protocol/files.ts'
import type { GuestDownload, GuestRequest, GuestTarget, GuestUpload } from '../../protocol/guest.ts'
import { Written } from '../../protocol/guest-results.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { encodeRequest, malformed, parseGuestJson, readResult } from '../channel/guest-call.ts'
import {
  GuestEntry,
  GuestExtent,
  GuestInspection,
  GuestMatch,
  GuestProgress,
  NoResult,
} from '../channel/guest-replies.ts'
import { readItems, readRecords } from '../channel/records.ts'
import type { Stream } from '../channel/stream.ts'
import type { Machine } from '../machines/machine.ts'

/** A transfer that moves no byte for this long is given up, so that it cannot keep a sandbox awake. */
const STALL_MS = 90_000
const LISTING_CHUNK_LENGTH = 32 << 10

interface Transfer extends Disposable {
  stream: Stream
  stalled: AbortSignal
  progressed(): void
}

async function begin(machine: Machine, request: GuestRequest, { last = true } = {}): Promise<Transfer> {
  const held = new DisposableStack()
  const stream = held.use(held.use(await machine.beginCall('file')).link.open())
  const stall = new AbortController()
  const giveUp = (): void => {
    stream.cancel(new ApiError('guest_error', `The transfer moved no byte for ${STALL_MS / 1000} seconds.`))
    stall.abort()
    // Here too, since a sender that has stopped sending never lets the transfer come to its end.
    held.dispose()
  }
  const timer = held.use(setTimeout(giveUp, STALL_MS))
  try {
    await stream.write(encodeRequest(request), { last })
  } catch (error) {
    held.dispose()
    throw error
  }
  return Object.assign(held, { stream, stalled: stall.signal, progressed: () => timer.refresh() })
}

async function* paced<Chunk>(transfer: Transfer, body: AsyncIterable<Chunk>): AsyncGenerator<Chunk> {
  for await (const chunk of body) {
    transfer.progressed()
    yield chunk
  }
}

/** A failure destroys the connection, so that half a body is never taken for the whole. */
async function send(transfer: Transfer, body: AsyncIterable<Buffer | string>, response: ServerResponse): Promise<void> {
  // With the headers sent, the broken connection is the only report that can still be made.
  await pipeline(paced(transfer, body), response, { signal: transfer.stalled }).catch(() => response.destroy())
}

async function* exactly(stream: Stream, length: number): AsyncGenerator<Buffer> {
  for (let missing = length; missing > 0;) {
    const chunk = await stream.read(missing)
    if (!chunk) throw malformed('less of a file than it announced')
    missing -= chunk.length
    yield chunk
  }
}

async function* listingJson(stream: Stream, item: z.ZodType, ending: z.ZodType<object>): AsyncGenerator<string> {
  const items = readItems(stream, item, Math.max(LIMITS.folderEntries, LIMITS.foundItems.max))
  for (let [json, comma] = ['{"items":[', '']; ; comma = ',') {
    const next = await items.next()
    if (next.done)
      return yield (
        json + JSON.stringify({ items: [], ...parseGuestJson(ending, next.value) }).slice('{"items":['.length)
      )
    json += comma + JSON.stringify(next.value)
    if (json.length < LISTING_CHUNK_LENGTH) continue
    yield json
    json = ''
  }
}

async function* archiveBytes(stream: Stream): AsyncGenerator<Buffer> {
  for await (const { kind, payload } of readRecords(stream)) if (kind === 'bytes') yield payload
}

function bodyOf({ op }: GuestDownload, stream: Stream): AsyncGenerator<Buffer | string> {
  if (op === 'pack') return archiveBytes(stream)
  if (op === 'inspect') return listingJson(stream, GuestInspection, NoResult)
  return listingJson(stream, op === 'search' ? GuestMatch : GuestEntry, op === 'list' ? NoResult : Omissions)
}

export async function download(machine: Machine, request: GuestDownload, response: ServerResponse): Promise<void> {
  using transfer = await begin(machine, request)
  // A search may say nothing for long, and must not go on for a caller who has left.
  response.once('close', () => transfer[Symbol.dispose]())
  if (request.op === 'read') {
    const { size, offset, length } = await readResult(transfer.stream, GuestExtent)
    const ofRange = request.range && { 'content-range': `bytes ${offset}-${offset + length - 1}/${size}` }
    response.writeHead(request.range ? 206 : 200, { 'content-length': length, ...ofRange })
    return await send(transfer, exactly(transfer.stream, length), response)
  }
  await readResult(transfer.stream, NoResult)
  const body = bodyOf(request, transfer.stream)
  // Until the first piece is here, an error can still have a status of its own.
  const first = await body.next()
  if (!first.done) response.write(first.value)
  await send(transfer, body, response)
}

/** Copies a guest's file to one of the host's. `admit` is given its size first, and may throw. */
export async function saveFile(
  machine: Machine,
  target: GuestTarget,
  file: string,
  admit: (bytes: number) => void,
): Promise<void> {
  using transfer = await begin(machine, { op: 'read', target, range: null })
  const { length } = await readResult(transfer.stream, GuestExtent)
  admit(length)
  await pipeline(
    paced(transfer, exactly(transfer.stream, length)),
    fs.createWriteStream(file, { highWaterMark: 1 << 20 }),
  )
}

/** If the body is cut, the stream is reset and the guest keeps the old file. */
export async function upload(machine: Machine, request: GuestUpload, body: AsyncIterable<Uint8Array>): Promise<object> {
  using transfer = await begin(machine, request, { last: false })
  // After an early refusal the rest is read and dropped, or the sender would see a broken pipe and no reason.
  for await (const chunk of body) {
    if (chunk.length > 0) await transfer.stream.write(chunk)
    transfer.progressed()
  }
  await transfer.stream.write(Buffer.of(), { last: true })
  return await readResult(transfer.stream, { putPart: GuestProgress, write: Written, unpack: NoResult }[request.op])
}
