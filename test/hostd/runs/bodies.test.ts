import { createHash } from 'node:crypto'
import { Readable } from 'node:stream'
import { buffer } from 'node:stream/consumers'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Excerpt, ReadAhead } from '../../../hostd/runs/bodies.ts'
import { sortLines } from '../../../hostd/runs/replies.ts'
import { LIMITS } from '../../../protocol/limits.ts'

test('a body that was read ahead is still whole, and has a hash unless it is too large for its limit or the room', async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.array(fc.constantFrom(300, 70_000, 3 << 20), { maxLength: 4 }),
      fc.constantFrom(1000, 9 << 20),
      async (sizes, bytes) => {
        const chunks = sizes.map((size, index) => Buffer.alloc(size, index))
        const whole = Buffer.concat(chunks)
        const room = { bytes }
        const ahead = new ReadAhead(room)
        const { body, sha256 } = await ahead.read(Readable.from(chunks))
        ahead[Symbol.dispose]()
        const wanted =
          whole.length > Math.min(bytes, LIMITS.comparedBodyBytes)
            ? null
            : createHash('sha256').update(whole).digest('hex')
        expect([sha256, whole.equals(await buffer(body)), room]).toEqual([wanted, true, { bytes }])
      },
    ),
    { numRuns: 20 },
  )
})

test('an excerpt is the start of a text in whole characters, and nothing of other bytes', () => {
  const textOf = (...chunks) =>
    chunks.reduce((excerpt, chunk) => (excerpt.add(Buffer.from(chunk)), excerpt), new Excerpt()).text
  expect(textOf('a', '語'.repeat(30_000), 'more')).toBe(`a${'語'.repeat(21_845)}`)
  expect([textOf('ab', '語'.repeat(30_000)).length, textOf([0xff]), textOf('a\0'), textOf()]).toEqual([
    21_846,
    undefined,
    undefined,
    undefined,
  ])
})

test("whatever a guest sends for a run's events, each line is an event without a seq, or is counted in a gap", async () => {
  const line = fc.oneof(
    fc.json(),
    fc.constant('{"type":"program","at":"2030-01-01T00:00:00.000Z","seq":9}'),
    fc.string({ minLength: 1 }),
  )
  await fc.assert(
    fc.property(fc.array(line), (lines) => {
      const events = sortLines(lines.join('\n')).events.map((text) => JSON.parse(text))
      expect(events.filter((event) => 'seq' in event || !event.at)).toEqual([])
      expect(events.reduce((count, { dropped = 1 }) => count + dropped, 0)).toBe(lines.length)
    }),
  )
})
