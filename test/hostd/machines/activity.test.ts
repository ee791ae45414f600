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

const NO_WORK = { keepAwake: false, foregroundJob: false }

/** What the machine does a few times a second, with a guest that answers at once. */
function tickAt(activity, nowMs, work) {
  activity.observe(nowMs, () => 0)
  if (activity.shouldAskGuest(nowMs)) activity.guestAnswered(nowMs, work)
}

test('a lease, a terminal or work in the guest is named, and keeps it awake until soon after its end', async () => {
  const stretch = fc.record({
    reason: fc.constantFrom('lease', 'terminal', 'keepAwake', 'foregroundJob', null),
    ticks: fc.integer({ min: 1, max: 40 }),
  })
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 5 }), fc.array(stretch), (idleSeconds, stretches) => {
      const activity = new Activity()
      using _terminal = activity.attachTerminal()
      let [nowMs, activeUntilMs] = [0, 0]
      for (const { reason, ticks } of [...stretches, { reason: null, ticks: 40 }]) {
        const work = { keepAwake: reason === 'keepAwake', foregroundJob: reason === 'foregroundJob' }
        if (reason === 'lease') activity.leasedUntilMs = nowMs + ticks * TICK_MS + 1
        if (reason === 'keepAwake') activity.doubtWork(nowMs, { keepAwake: true })
        if (reason === 'foregroundJob') activity.moved('terminal', nowMs)
        for (let tick = 0; tick < ticks; tick++) {
          nowMs += TICK_MS
          if (reason === 'terminal') activity.moved('terminal', nowMs)
          tickAt(activity, nowMs, work)
          if (reason) activeUntilMs = nowMs
          const [quietMs, isIdle] = [nowMs - activeUntilMs, activity.isIdle(nowMs, idleSeconds)]
          // A job is known from the next question, which comes within a second.
          const isKnown = reason !== null && (reason !== 'foregroundJob' || tick >= 3)
          expect(isKnown && !activity.awakeBecause(nowMs).includes(reason)).toBe(false)
          expect(isIdle && (reason !== null || quietMs < idleSeconds * 1000 - 1000)).toBe(false)
          expect(!isIdle && quietMs > idleSeconds * 1000 + 1500).toBe(false)
        }
      }
      expect(activity.awakeBecause(nowMs)).toEqual([])
    }),
  )
})

test('it does not sleep on an answer from before the last keystroke', () => {
  const activity = new Activity()
  using _terminal = activity.attachTerminal()
  tickAt(activity, 0, NO_WORK)
  activity.moved('terminal', 1)
  activity.observe(9000, () => 0)
  expect(activity.isIdle(9000, 1)).toBe(false)
  activity.guestAnswered(9000, NO_WORK)
  expect(activity.isIdle(9000, 1)).toBe(true)
})

test('work is kept in mind through a late answer or none, and a guest without any is left in peace', () => {
  const activity = new Activity()
  activity.attachTerminal()[Symbol.dispose]()
  expect(activity.shouldAskGuest(0)).toBe(false)
  activity.doubtWork(100, { keepAwake: true })
  activity.guestAnswered(50, NO_WORK)
  activity.guestAnswered(1000, null)
  expect(activity.awakeBecause(1000)).toEqual(['keepAwake'])
  tickAt(activity, 2000, NO_WORK)
  expect(activity.awakeBecause(2000)).toEqual([])
  expect(activity.shouldAskGuest(9000)).toBe(false)
})
