import * as fc from 'fast-check'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { Parts, upload } from '../../sdk/upload.ts'
import { bodyOf, inPieces, pieceSizes } from '../protocol/pieces.ts'
import { refusal, transportTo, withoutPauses } from './fake-server.ts'

beforeEach(() => vi.useFakeTimers())
afterEach(() => vi.useRealTimers())

const MIB = 1 << 20
// Its period is a prime, so a part in the wrong place shows.
const CONTENT = Buffer.alloc(13 * MIB, Uint8Array.from(Array(251).keys()))

/** Each fault loses one request, or the reply to it. */
function fileServer(faults) {
  const server = { requests: [], file: null }
  const draft = Buffer.alloc(CONTENT.length)
  server.transport = transportTo(({ pathname, searchParams }, { method, body }) => {
    server.requests.push(`${method} ${pathname}`)
    const fault = faults.shift()
    if (fault === 'busy') return refusal(503, 'unavailable')
    if (fault === 'full') return refusal(507, 'disk_full')
    if (fault === 'request') throw new TypeError('fetch failed')
    if (pathname === '/sb/files') server.file = body
    else if (method === 'PUT') draft.set(body, Number(searchParams.get('offset')))
    else if (pathname.endsWith('/complete')) server.file = draft.subarray(0, JSON.parse(body).size)
    if (fault === 'reply') throw new TypeError('fetch failed')
    return Response.json({ id: 'up1' })
  })
  return server
}

test('parts have the sizes asked for, whatever form and pieces the content comes in', async () => {
  const form = fc.constantFrom(
    (pieces) => Buffer.concat(pieces),
    (pieces) => Buffer.concat(pieces).toString(),
    (pieces) => new Uint8Array(Buffer.concat(pieces)).buffer,
    (pieces) => new Blob(pieces),
    (pieces) => bodyOf(pieces.flatMap((piece) => [piece, Buffer.of()])),
    (pieces) => bodyOf(pieces).values(),
  )
  const text = fc.string({ unit: 'binary', size: 'medium' })
  await fc.assert(
    fc.asyncProperty(text, form, pieceSizes, pieceSizes, async (content, toContent, sizes, counts) => {
      const bytes = Buffer.from(content)
      const parts = new Parts(toContent(inPieces(bytes, sizes)))
      for (const [index, part] of inPieces(bytes, counts).entries())
        expect(part.equals(await parts.take(counts[index % counts.length]))).toBe(true)
      expect(await parts.take(1)).toHaveLength(0)
    }),
  )
})

test('a stream arrives whole, whichever requests and replies are lost', async () => {
  const size = fc.constantFrom(0, 4 * MIB - 1, 4 * MIB, 4 * MIB + 1, 12 * MIB, 13 * MIB)
  const faults = fc.array(fc.constantFrom(null, 'busy', 'request', 'reply'))
  await fc.assert(
    fc.asyncProperty(size, faults, async (length, script) => {
      const [server, content, progress] = [fileServer([...script]), CONTENT.subarray(0, length), []]
      const order = { path: 'a', onProgress: (bytes) => progress.push(bytes) }
      await withoutPauses(upload(server.transport, '/sb', bodyOf(inPieces(content, [700_001])), order))
      expect(content.equals(server.file)).toBe(true)
      expect(progress).toEqual([...new Set(progress)].toSorted((a, b) => a - b))
      expect(progress.at(-1)).toBe(length)
    }),
    { numRuns: 20 },
  )
})

test.each([
  ['a refusal', [null, 'full'], { code: 'disk_full' }, false],
  ['a source that breaks', [], { message: 'terminated' }, true],
])('after %s the upload is deleted, and never completed', async (_, faults, error, breaks) => {
  const server = fileServer(faults)
  const source = bodyOf([CONTENT.subarray(0, 5 * MIB)], { breaks })
  await expect(upload(server.transport, '/sb', source, { path: 'a' })).rejects.toMatchObject(error)
  expect(server.requests).toEqual(['POST /sb/uploads', 'PUT /sb/uploads/up1', 'DELETE /sb/uploads/up1'])
})

test('an abort ends an upload whose source has stalled, and deletes it', async () => {
  const [server, abort] = [fileServer([]), new AbortController()]
  const source = new ReadableStream({ start: (controller) => controller.enqueue(CONTENT.subarray(0, 5 * MIB)) })
  setTimeout(() => abort.abort(new Error('enough')), 1000)
  const uploading = upload(server.transport, '/sb', source, { path: 'a', signal: abort.signal })
  await expect(withoutPauses(uploading)).rejects.toThrow('enough')
  expect(server.requests).toEqual(['POST /sb/uploads', 'PUT /sb/uploads/up1', 'DELETE /sb/uploads/up1'])
})
