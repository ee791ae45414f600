import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Records } from '../../../hostd/machines/records.ts'
import { MAX_QUEUED, Trace } from '../../../hostd/trace/trace.ts'

function drain(trace, from = 0) {
  const events = []
  for (let batch = { lastId: from, hasMore: true }; batch.hasMore;) {
    batch = trace.take(batch.lastId)
    events.push(...batch.events.map((json) => JSON.parse(json)))
  }
  return events
}

test('through lost replies and restarts, the reader gets each event once and in order', async () => {
  await fc.assert(
    fc.property(fc.array(fc.constantFrom('add', 'add', 'take', 'lose', 'restart'), { size: 'medium' }), (steps) => {
      const { traces } = new Records(':memory:')
      let [trace, added, cursor] = [new Trace(traces, 'sb', () => {}), 0, 0]
      const read = []
      for (const step of steps) {
        if (step === 'add') trace.add({ type: 'exec', number: added++ })
        if (step === 'lose') trace.take(cursor)
        // A real restart takes longer than the millisecond within which the clock could give an id again.
        if (step === 'restart') while (Date.now() * 1000 <= trace.lastId);
        if (step === 'restart') trace = new Trace(traces, 'sb', () => {})
        if (step !== 'take') continue
        const { events, lastId } = trace.take(cursor)
        read.push(...events.map((json) => JSON.parse(json)))
        cursor = lastId
      }
      expect([...read, ...drain(trace, cursor)].map(({ number }) => number)).toEqual(
        Array.from({ length: added }, (_, index) => index),
      )
    }),
  )
})

test('a noisy guest overflows into a counted gap, and costs no change of state', () => {
  const trace = new Trace(new Records(':memory:').traces, 'sb', () => {})
  for (let count = 0; count < MAX_QUEUED.egress + 50; count++) trace.add({ type: 'egress.denied' })
  trace.add({ type: 'state' })
  trace.add({ type: 'egress.denied' })
  expect(drain(trace).slice(MAX_QUEUED.egress)).toMatchObject([
    { type: 'trace.gap', dropped: 50 },
    { type: 'state' },
    { type: 'trace.gap', dropped: 1 },
  ])
})
