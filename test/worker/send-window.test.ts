import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { SendWindow } from '../../worker/sessions/send-window.ts'

const MARK_BYTES = 64 << 10

test('the window is full from 1 MiB that the client has not read, and overrun from 8 MiB', async () => {
  const step = fc.record({ length: fc.oneof(fc.nat(100_000), fc.nat(3 << 20)), ack: fc.option(fc.nat(), { freq: 2 }) })
  await fc.assert(
    fc.property(fc.array(step, { size: 'medium' }), (steps) => {
      const marks = []
      let [state, sentBytes, readBytes] = [{ unmarkedLength: 0, marks: [] }, 0, 0]
      for (const { length, ack } of steps) {
        // The state alone outlasts hibernation.
        const window = new SendWindow((state = structuredClone(state)))
        marks.push(...window.count(length))
        sentBytes += length
        window.acknowledge('guessed')
        if (ack !== null && marks.length > 0) {
          window.acknowledge(marks[ack % marks.length])
          readBytes = Math.max(readBytes, ((ack % marks.length) + 1) * MARK_BYTES)
        }
        const unreadBytes = sentBytes - readBytes
        expect([window.isFull, window.isOverrun]).toEqual([unreadBytes >= 1 << 20, unreadBytes >= 8 << 20])
      }
      expect(new Set(marks).size).toBe(Math.floor(sentBytes / MARK_BYTES))
    }),
    { numRuns: 40 },
  )
})
