import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { z } from 'zod'
import { uint32 } from '../../../hostd/channel/frames.ts'
import { readItems, readRecords } from '../../../hostd/channel/records.ts'
import { Stream } from '../../../hostd/channel/stream.ts'
import { inPieces, pieceSizes } from '../../protocol/pieces.ts'

const KINDS = { bytes: 1, stdout: 2, stderr: 3, item: 4, end: 5, error: 6 }
const END = { kind: 'end', payload: Buffer.from('{}') }
const records = fc.array(
  fc.record({
    kind: fc.constantFrom('bytes', 'stdout', 'stderr', 'item'),
    payload: fc.uint8Array().map((bytes) => Buffer.from(bytes)),
  }),
)

const withJson = (kind, value) => ({ kind, payload: Buffer.from(JSON.stringify(value)) })
const encode = (list) =>
  Buffer.concat(list.flatMap(({ kind, payload }) => [Buffer.of(KINDS[kind]), uint32(payload.length), payload]))

function streamOf(bytes, sizes = [Infinity]) {
  const pieces = inPieces(bytes, sizes)
  const read = async (maxBytes) => {
    const piece = pieces.shift()
    if (piece?.length > maxBytes) pieces.unshift(piece.subarray(maxBytes))
    return piece?.subarray(0, maxBytes) ?? null
  }
  return Object.assign(new Stream({}), { read })
}

const readAll = (bytes, sizes) => Array.fromAsync(readRecords(streamOf(bytes, sizes)))

test('records come out as they went in, however they are split, and none after the end', async () => {
  await fc.assert(
    fc.asyncProperty(records, pieceSizes, async (sent, sizes) => {
      expect(await readAll(encode([...sent, END, ...sent]), sizes)).toEqual([...sent, END])
    }),
  )
})

test('a body that is cut anywhere is never taken for a whole one', async () => {
  await fc.assert(
    fc.asyncProperty(records, fc.nat(), async (sent, cut) => {
      const bytes = encode([...sent, END])
      await expect(readAll(bytes.subarray(0, cut % bytes.length))).rejects.toMatchObject({ code: 'guest_error' })
    }),
  )
})

test('a damaged body gives records up to an end, or guest_error', async () => {
  await fc.assert(
    fc.asyncProperty(records, fc.nat(), fc.oneof(fc.nat(7), fc.nat(255)), async (sent, position, byte) => {
      const bytes = encode([...sent, END])
      bytes[position % bytes.length] = byte
      const outcome = await readAll(bytes).then(
        (read) => read.at(-1).kind,
        (error) => error.code,
      )
      expect(['end', 'guest_error']).toContain(outcome)
    }),
    { numRuns: 300 },
  )
})

test('a record may have 128 KiB and no more', async () => {
  const ofLength = (length) => encode([{ kind: 'bytes', payload: Buffer.alloc(length) }, END])
  expect((await readAll(ofLength(128 << 10))).length).toBe(2)
  await expect(readAll(ofLength((128 << 10) + 1))).rejects.toMatchObject({ code: 'guest_error' })
})

test.each([
  ['file_not_found', 'file_not_found'],
  ['disk_full', 'disk_full'],
  ...['unauthenticated', 'not_found', 'old_generation', 'unavailable', 7].map((code) => [code, 'guest_error']),
])("a guest's error %s reaches the caller as %s", async (sent, code) => {
  await expect(readAll(encode([withJson('error', { code: sent, message: 'no' })]))).rejects.toMatchObject({ code })
})

test('a list is refused if it is too long, or has anything but its items', async () => {
  const stray = fc.constantFrom(withJson('item', 'text'), withJson('stdout', 1))
  await fc.assert(
    fc.asyncProperty(fc.array(fc.nat()), stray, async (numbers, other) => {
      const items = numbers.map((number) => withJson('item', number))
      const read = (list, maxItems) => Array.fromAsync(readItems(streamOf(encode([...list, END])), z.int(), maxItems))
      expect(await read(items, items.length)).toEqual(numbers)
      await expect(read([...items, withJson('item', 1)], items.length)).rejects.toMatchObject({ code: 'guest_error' })
      await expect(read([...items, other], 1000)).rejects.toMatchObject({ code: 'guest_error' })
    }),
  )
})
