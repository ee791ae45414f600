import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { TokenBucket } from '../../protocol/token-bucket.ts'

test('a sender who waits as told never gets ahead of the rate by more than the burst', async () => {
  const amounts = fc.array(fc.record({ count: fc.nat(5000), pauseMs: fc.nat(2000) }))
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 10_000 }), amounts, (perSecond, sends) => {
      const bucket = new TokenBucket(perSecond, 100)
      let [nowMs, total] = [0, 0]
      for (const { count, pauseMs } of sends) {
        nowMs += pauseMs
        nowMs += bucket.borrow(count, nowMs)
        total += count
        expect(total).toBeLessThanOrEqual(100.001 + (perSecond * nowMs) / 1000)
      }
    }),
  )
})
