import * as fc from 'fast-check'
import { afterEach, expect, test, vi } from 'vitest'
import { HEARTBEAT_MS, LineDecoder, readLines } from '../../protocol/lines.ts'
import { bodyOf, inPieces, pieceSizes, toNdjson } from './pieces.ts'

afterEach(() => vi.useRealTimers())

const text = fc.oneof(fc.string({ unit: 'binary' }), fc.constant('a\nb\r\u2028'))
const lines = fc.array(fc.record({ type: fc.constantFrom('item', 'heartbeat'), text }))

test('lines come out as they went in, however they are split', async () => {
  await fc.assert(
    fc.property(lines, pieceSizes, (sent, sizes) => {
      const decoder = new LineDecoder()
      const bytes = Buffer.concat(sent.flatMap((line) => [toNdjson([line]), Buffer.from('\r\n')]))
      expect(inPieces(bytes, sizes).flatMap((piece) => decoder.push(piece))).toEqual(sent)
    }),
  )
})

test('a body that is cut anywhere gives its whole lines, without heartbeats', async () => {
  await fc.assert(
    fc.asyncProperty(lines, pieceSizes, fc.nat(), fc.boolean(), async (sent, sizes, cut, breaks) => {
      const bytes = toNdjson(sent).subarray(0, cut % (toNdjson(sent).length + 1))
      const whole = sent.slice(0, bytes.filter((byte) => byte === 10).length)
      const read = await Array.fromAsync(readLines(bodyOf(inPieces(bytes, sizes), { breaks })))
      expect(read).toEqual(whole.filter(({ type }) => type === 'item'))
    }),
  )
})

test('heartbeats keep a body open, and silence ends it', async () => {
  vi.useFakeTimers()
  const { readable, writable } = new TransformStream()
  const writer = writable.getWriter()
  const reading = Array.fromAsync(readLines(readable))
  for (const type of [...Array(10).fill('heartbeat'), 'item']) {
    await vi.advanceTimersByTimeAsync(HEARTBEAT_MS)
    await writer.write(toNdjson([{ type }]))
  }
  await vi.runAllTimersAsync()
  expect(await reading).toEqual([{ type: 'item' }])
})

test.each(['abort', 'return'])('a reader that leaves by %s gets no more lines, and frees the body', async (way) => {
  const [abort, cancels] = [new AbortController(), []]
  const start = (controller) => controller.enqueue(toNdjson([{ type: 'first' }, { type: 'second' }]))
  const reader = readLines(new ReadableStream({ start, cancel: () => void cancels.push(way) }), abort.signal)
  expect((await reader.next()).value).toEqual({ type: 'first' })
  await (way === 'abort' ? abort.abort() : reader.return())
  expect((await reader.next()).done).toBe(true)
  expect(cancels).toHaveLength(1)
})
