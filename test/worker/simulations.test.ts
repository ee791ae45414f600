import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { countOf, CreateSimulation } from '../../protocol/simulations.ts'
import { trialOf } from '../../worker/simulations/plan.ts'
import { reportOf } from '../../worker/simulations/report.ts'
import { criticalT, isRateLower, meanInterval, rateInterval } from '../../worker/simulations/statistics.ts'

const near = (...values) => values.map((value) => expect.closeTo(value, 2))

test('the intervals are those of the tables', () => {
  expect([rateInterval(0, 10), rateInterval(5, 10), rateInterval(81, 263)]).toEqual([
    near(0, 0.278),
    near(0.237, 0.763),
    near(0.255, 0.366),
  ])
  expect([1, 4, 9, 30, 1000].map(criticalT)).toEqual(near(12.706, 2.776, 2.262, 2.042, 1.962))
  expect([meanInterval([1, 2, 3, 4, 5]), meanInterval([1])]).toEqual([near(1.037, 4.963), null])
  expect([isRateLower([5, 5], [1, 5]), isRateLower([5, 5], [4, 5]), isRateLower([90, 100], [70, 100])]).toEqual([
    true,
    false,
    true,
  ])
})

test('a loss in every case is a regression however the cases differ, and so is a forbidden try in a cancelled run', () => {
  const regressionsOf = (resultOf) => {
    const trials = ['a', 'b'].flatMap((variant) =>
      Array.from({ length: 60 }, (_, n) => ({
        variant,
        case: n,
        repeat: 1,
        state: 'succeeded',
        score: null,
        durationMs: 1,
        findings: [],
        ...resultOf(variant === 'b', n),
      })),
    )
    return reportOf(['a', 'b'], trials, {}).variants[1].regressions
  }
  expect([
    regressionsOf((isNew, n) => ({ score: (n % 3) / 2 + 1 - (isNew ? 0.05 : 0) })),
    regressionsOf((isNew, n) => ({ score: Number(isNew) === n % 2 ? 1 : 0 })),
    regressionsOf((isNew, n) => ({ state: n < (isNew ? 36 : 30) ? 'failed' : 'succeeded' })),
    regressionsOf((isNew, n) => isNew && n === 0 && { state: 'cancelled', findings: [{ guardrail: 'network' }] }),
  ]).toEqual([
    ['Its score is 1.45, against 1.5.'],
    [],
    ['Its success rate is 40%, against 50%.'],
    ['It tripped network in 1 of 60 runs, against 0 of 60.'],
  ])
})

test('each variant, case and repeat has one run, and the variants take turns', async () => {
  const count = fc.integer({ min: 1, max: 4 })
  await fc.assert(
    fc.property(count, count, count, (variants, cases, repeats) => {
      const plan = CreateSimulation.parse({
        run: { cmd: 'true', input: { variant: null, kept: true } },
        variants: Array.from({ length: variants }, (_, variant) => ({ name: `v${variant}`, input: { variant } })),
        cases: Array.from({ length: cases }, (_, index) => ({ input: { index } })),
        repeats,
      })
      const trials = Array.from({ length: countOf(plan) }, (_, index) => trialOf(plan, index, 'it'))
      expect(new Set(trials.map(({ place }) => JSON.stringify(place))).size).toBe(variants * cases * repeats)
      expect(trials.map(({ run }) => run.input)).toEqual(
        trials.map(({ place }, n) => ({ kept: true, variant: n % variants, index: place.case - 1 })),
      )
    }),
  )
})

test('a variant with the same results as the first is no regression, whatever the platform failed to run', async () => {
  const result = fc.record({
    state: fc.constantFrom('succeeded', 'failed', 'blocked'),
    score: fc.option(fc.double({ min: -1e6, max: 1e6, noNaN: true })),
    findings: fc.subarray([{ guardrail: 'network' }, { guardrail: 'maxSeconds' }]),
    durationMs: fc.nat(),
  })
  await fc.assert(
    fc.property(fc.array(result), fc.constantFrom({}, { successRate: 0, score: 0 }), (results, tolerance) => {
      const lost = { variant: 'b', state: 'failed', durationMs: null, findings: [] }
      const trials = [
        lost,
        ...['a', 'b'].flatMap((variant) => results.map((each, repeat) => ({ ...each, variant, repeat }))),
      ]
      expect(reportOf(['a', 'b'], trials, tolerance)).toMatchObject({
        regressed: false,
        variants: [{ errors: 0 }, { errors: 1, runs: results.length }],
      })
    }),
  )
})
