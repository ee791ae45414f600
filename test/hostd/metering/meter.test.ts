import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { advance, newMeter } from '../../../hostd/metering/meter.ts'
import { mergeCounters, NO_COUNTERS } from '../../../protocol/counters.ts'

const stretches = fc.array(
  fc.record({ awake: fc.boolean(), ms: fc.nat(10_000), cpuMs: fc.nat(10_000), newVmm: fc.boolean() }),
)

function readings(history) {
  let [meter, nowMs, vmmCpuMs] = [newMeter(0), 0, 0]
  return history.map(({ awake, ms, cpuMs, newVmm }) => {
    // A VMM is replaced only in standby, and the new one counts from zero.
    vmmCpuMs = (newVmm && !awake ? 0 : vmmCpuMs) + cpuMs
    return (meter = advance(meter, (nowMs += ms), { awake, memoryMiB: 256, vmmCpuMs })).usage
  })
}

test('invariant 8: each millisecond counts once, and standby adds no CPU or memory', async () => {
  await fc.assert(
    fc.property(stretches, (history) => {
      const sum = (awake, name) =>
        history.filter((each) => each.awake === awake).reduce((total, each) => total + each[name], 0)
      expect(readings(history).at(-1) ?? NO_COUNTERS).toEqual({
        runningMs: sum(true, 'ms'),
        standbyMs: sum(false, 'ms'),
        activeCpuMs: sum(true, 'cpuMs'),
        memoryMiBMs: 256 * sum(true, 'ms'),
        usedMemoryMiBMs: 256 * sum(true, 'ms'),
        minimumMs: expect.any(Number),
        storedBytes: 0,
      })
    }),
  )
})

test('invariant 8: reports that are repeated or out of order count once', async () => {
  await fc.assert(
    fc.property(stretches, fc.array(fc.nat()), (history, repeats) => {
      const reports = [NO_COUNTERS, ...readings(history)]
      const delivered = [...reports.toReversed(), ...repeats.map((index) => reports[index % reports.length])]
      expect(delivered.reduce(mergeCounters, NO_COUNTERS)).toEqual(reports.at(-1))
    }),
  )
})

test('a clock that is set back takes nothing away', () => {
  expect(advance(newMeter(5000), 1000, { awake: true, memoryMiB: 256, vmmCpuMs: 0 }).usage).toEqual(NO_COUNTERS)
})

test('a wake begins a minute unless one still lasts, so the minimum lies between the time awake and a minute past all time', async () => {
  const minimumOf = (...spans) =>
    readings(spans.map((ms, index) => ({ awake: index % 2 === 0, ms, cpuMs: 0 }))).at(-1).minimumMs
  expect([minimumOf(5), minimumOf(5, 1000, 5), minimumOf(5, 60_000, 5), minimumOf(90_000, 0, 5)]).toEqual([
    60_000, 60_000, 120_000, 90_005,
  ])
  await fc.assert(
    fc.property(stretches, (history) => {
      const { runningMs, standbyMs, minimumMs } = readings(history).at(-1) ?? NO_COUNTERS
      expect(minimumMs).toBeGreaterThanOrEqual(runningMs)
      expect(minimumMs).toBeLessThanOrEqual(runningMs + standbyMs + 60_000)
    }),
  )
})

test('a guest cannot be said to use more memory than it has', () => {
  const usedWith = (usedMiB) =>
    advance({ ...newMeter(0), usedMiB }, 10, { awake: true, memoryMiB: 256, vmmCpuMs: 0 }).usage.usedMemoryMiBMs
  expect([usedWith(40), usedWith(9000), usedWith(null)]).toEqual([400, 2560, 2560])
})
