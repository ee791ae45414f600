import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { NEXT_STEP, Phase, PHASE_AFTER, phaseAfterEnd, shownAs } from '../../../hostd/machines/lifecycle.ts'

const goal = fc.constantFrom('running', 'frozen', 'disk')
const hasVm = (phase) => phase === 'running' || phase === 'frozen'

test('every goal is reached in two steps, each of which finds a VM just when it needs one', async () => {
  const end = fc.record({ saved: fc.boolean(), hostRestarted: fc.boolean(), onHostLoss: fc.constant('rollback') })
  await fc.assert(
    fc.property(fc.array(fc.oneof(goal, end)), (events) => {
      let phase = 'disk'
      for (const event of events) {
        if (typeof event !== 'string') {
          if (hasVm(phase)) phase = phaseAfterEnd(event)
          continue
        }
        for (let steps = 0; NEXT_STEP[phase][event] !== 'arrived'; steps++) {
          const step = NEXT_STEP[phase][event]
          expect(steps).toBeLessThan(2)
          expect(hasVm(phase)).toBe(step !== 'load' && step !== 'boot')
          phase = PHASE_AFTER[step]
        }
        expect(shownAs(phase, null).tier ?? shownAs(phase, null).state).toBe(event)
      }
    }),
  )
})

test('invariant 4: no step leaves a deleted or lost sandbox, and none leads to one', () => {
  const refusing = Phase.options.filter((phase) => Object.values(NEXT_STEP[phase]).every((step) => step === 'refused'))
  expect(refusing).toEqual(['lost', 'deleted'])
  expect(Object.values(PHASE_AFTER).filter((phase) => refusing.includes(phase))).toEqual([])
})
