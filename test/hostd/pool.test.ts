import * as fc from 'fast-check'
import { pino } from 'pino'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Pool } from '../../hostd/pool.ts'

function poolOf({ limit = 3, fails = () => false } = {}) {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const items = []
  const make = async (spec) => {
    if (fails()) throw new Error('it did not start')
    return items[items.push({ spec, fates: [] }) - 1]
  }
  const discard = async (item) => void item.fates.push('discarded')
  return { items, pool: new Pool({ name: 'thing', limit, perSpec: 2, make, discard, log: pino({ enabled: false }) }) }
}

test('the first caller gets nothing, and the next one what was made meanwhile', async () => {
  const { pool } = poolOf()
  expect(await pool.take('a')).toBeNull()
  await vi.runAllTimersAsync()
  expect([await pool.take('b'), await pool.take('a')]).toEqual([null, { spec: 'a', fates: [] }])
})

test('whatever is made is taken or discarded exactly once, and the limit holds throughout', async () => {
  const step = fc.tuple(fc.constantFrom('take', 'expect', 'forget', 'wait', 'fail'), fc.constantFrom('a', 'b', 'c'))
  await fc.assert(
    fc.asyncProperty(fc.nat(4), fc.array(step, { maxLength: 60, size: 'max' }), async (limit, steps) => {
      let failures = 0
      const { pool, items } = poolOf({ limit, fails: () => failures > 0 && failures-- > 0 })
      for (const [action, spec] of steps) {
        const taken = action === 'take' ? await pool.take(spec) : null
        taken?.fates.push('taken')
        if (action === 'expect') pool.expect(spec)
        if (action === 'forget') await pool.forget((each) => each === spec)
        if (action === 'wait') await vi.advanceTimersByTimeAsync(250)
        if (action === 'fail') failures++
        expect(taken?.spec ?? spec).toBe(spec)
        expect(pool.size).toBeLessThanOrEqual(limit)
      }
      await pool.close()
      await pool.take('a')
      await vi.runAllTimersAsync()
      expect(items.filter(({ fates }) => fates.length !== 1)).toEqual([])
    }),
  )
})
