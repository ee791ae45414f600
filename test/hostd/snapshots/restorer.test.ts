import os from 'node:os'
import { pino } from 'pino'
import { expect, onTestFinished, test, vi } from 'vitest'
import { MAX_TURN_MS, Restorer } from '../../../hostd/snapshots/restorer.ts'

test('restores take turns, one for each core, and one that never ends loses its turn', async () => {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const restorer = new Restorer({ parkedLimit: 0, log: pino({ enabled: false }) })
  const cores = os.availableParallelism()
  let begun = 0
  const ends = Array.from({ length: cores + 2 }, (_, earlier) => {
    expect(restorer.isCrowded).toBe(earlier >= cores)
    const { promise, resolve } = Promise.withResolvers()
    void restorer.awaitTurn(promise).then(() => begun++)
    return resolve
  })
  await vi.advanceTimersByTimeAsync(1)
  expect(begun).toBe(cores)
  ends[0]()
  await vi.advanceTimersByTimeAsync(1)
  expect(begun).toBe(cores + 1)
  await vi.advanceTimersByTimeAsync(3 * MAX_TURN_MS)
  expect([begun, restorer.isCrowded]).toEqual([cores + 2, false])
})
