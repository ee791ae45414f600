// A drive's files for callers of the API, streamed a chunk at a time.
import { z } from 'zod'
import { DRIVE_CHUNK_BYTES, EntryName } from '../../protocol/drives.ts'
import { ApiError } from '../../protocol/errors.ts'
import type { ByteRange } from '../../protocol/files.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput } from '../../protocol/parse.ts'
import type { Env } from '../env.ts'
import { getChunk, putChunk } from './chunks.ts'
import { explained } from './errno.ts'

const Names = z.object({ path: z.array(EntryName) })

/** Paths start at the drive's root, with or without a slash. */
export function namesOf(path: string): string[] {
  return parseInput(Names, { path: path.split('/').filter((name) => name !== '' && name !== '.') }).path
}

export function extentOf(range: ByteRange | null, size: number): { offset: number; length: number } {
  if (!range) return { offset: 0, length: size }
  const offset = range.first ?? Math.max(0, size - (range.last ?? 0))
  const last = Math.min(size - 1, range.first === null ? Infinity : (range.last ?? Infinity))
  if (offset > last)
    throw new ApiError('range_not_satisfiable', `The range is outside the file, which has ${size} bytes.`)
  return { offset, length: last - offset + 1 }
}

export async function readFile(env: Env, driveId: string, path: string, range: ByteRange | null): Promise<Response> {
  const { node, chunks } = explained(await env.DRIVES.getByName(driveId).openPath(namesOf(path)), path)
  const { offset, length } = extentOf(range, node.size)
  let position = offset
  const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
    if (position === offset + length) return controller.close()
    const [id, start] = [chunks[Math.floor(position / DRIVE_CHUNK_BYTES)], position % DRIVE_CHUNK_BYTES]
    const stored = id ? await getChunk(env, driveId, id) : new Uint8Array()
    if (!stored) throw new Error('the file was replaced long before it was read to its end')
    const piece = new Uint8Array(Math.min(DRIVE_CHUNK_BYTES - start, offset + length - position))
    piece.set(stored.subarray(start, start + piece.length))
    position += piece.length
    controller.enqueue(piece)
  }
  // With a length, a body that breaks off cannot be taken for the whole.
  const body = new ReadableStream({ pull }).pipeThrough(new FixedLengthStream(length))
  const headers = new Headers({ 'Content-Length': String(length) })
  if (range) headers.set('Content-Range', `bytes ${offset}-${offset + length - 1}/${node.size}`)
  return new Response(body, { status: range ? 206 : 200, headers })
}

export async function* inChunks(body: AsyncIterable<Uint8Array> | null): AsyncGenerator<Uint8Array> {
  const chunk = new Uint8Array(DRIVE_CHUNK_BYTES)
  let filled = 0
  for await (const piece of body ?? []) {
    for (let rest = piece; rest.length > 0;) {
      const taken = rest.subarray(0, chunk.length - filled)
      chunk.set(taken, filled)
      ;[filled, rest] = [(filled + taken.length) % chunk.length, rest.subarray(taken.length)]
      if (filled === 0) yield chunk
    }
  }
  if (filled > 0) yield chunk.subarray(0, filled)
}

/** The file changes only once all of the body is there. */
export async function writeFile(
  env: Env,
  driveId: string,
  path: string,
  mode: number | undefined,
  body: ReadableStream | null,
): Promise<void> {
  const names = namesOf(path)
  const chunks: string[] = []
  let size = 0
  for await (const chunk of inChunks(body)) {
    if ((size += chunk.length) > LIMITS.driveFileBytes)
      throw new ApiError('too_large', `A file in a drive may have ${LIMITS.driveFileBytes} bytes.`)
    chunks.push(...explained(await putChunk(env, driveId, chunk), path).chunks)
  }
  explained(await env.DRIVES.getByName(driveId).writePath(names, { size, chunks, mode }), path)
}
