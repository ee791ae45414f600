import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Activity } from '../../../hostd/machines/activity.ts'

const TICK_MS = 250

test('a sandbox is idle only after idleSeconds without a call or a busy CPU, and soon after that', async () => {
  const stretch = fc.record({
    kind: fc.constantFrom('exec', 'file', 'busy', 'quiet'),
    ticks: fc.integer({ min: 8, max: 40 }),
  })
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 5 }), fc.array(stretch), (idleSeconds, stretches) => {
      const activity = new Activity()
      let [nowMs, demandMs, activeUntilMs] = [0, 0, 0]
      for (const { kind, ticks } of stretches) {
        const isCall = kind === 'exec' || kind === 'file'
        if (isCall) activity.begin(kind)
        for (let tick = 0; tick < ticks; tick++) {
          nowMs += TICK_MS
          demandMs += TICK_MS * (kind === 'busy' ? 1 : 0.05)
          activity.observe(nowMs, () => demandMs)
          // CPU is judged over windows of a second, so its start is noticed that much late.
          if (kind === 'busy' && tick < 5) continue
          if (kind !== 'quiet') activeUntilMs = nowMs
          const [quietMs, isIdle] = [nowMs - activeUntilMs, activity.isIdle(nowMs, idleSeconds)]
          expect(isIdle && quietMs < idleSeconds * 1000 - 1000).toBe(false)
          expect(!isIdle && quietMs > idleSeconds * 1000 + 1500).toBe(false)
          expect(kind === 'quiet' || activity.awakeBecause(nowMs).includes(isCall ? kind : 'cpu')).toBe(true)
          expect(isIdle && kind !== 'quiet').toBe(false)
        }
        if (isCall) activity.end(kind, nowMs)
      }
    }),
  )
})

test('a caller who was told to ask again keeps it awake for a while, and not for ever', () => {
  const activity = new Activity()
  activity.expectCaller('call', 'exec', 5000)
  const idleAt = []
  for (let nowMs = 0; nowMs <= 8000; nowMs += 1000) {
    activity.observe(nowMs, () => 0)
    if (activity.isIdle(nowMs, 2)) idleAt.push(nowMs)
  }
  expect(idleAt).toEqual([7000, 8000])
})
