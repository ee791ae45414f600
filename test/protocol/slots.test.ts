import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Slots } from '../../protocol/slots.ts'

test('tasks start in order, never too many at once, and a failure frees its slot', async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.scheduler(),
      fc.integer({ min: 1, max: 3 }),
      fc.array(fc.boolean()),
      async (scheduler, count, fails) => {
        const slots = new Slots(count)
        const started = []
        let [running, most] = [0, 0]
        const task = async (index) => {
          started.push(index)
          most = Math.max(most, ++running)
          await scheduler.schedule(Promise.resolve())
          running--
          if (fails[index]) throw new Error('failed')
        }
        await scheduler.waitFor(Promise.allSettled(fails.map((_, index) => slots.use(() => task(index)))))
        expect([started, most]).toEqual([fails.map((_, index) => index), Math.min(count, fails.length)])
      },
    ),
  )
})
