import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { NO_COUNTERS } from '../../protocol/counters.ts'
import { afterLoss } from '../../worker/sandboxes/parting.ts'
import { timeoutAtMsOf } from '../../worker/sandboxes/record.ts'

const facts = fc.record({
  state: fc.constantFrom('running', 'standby', 'paused', 'stopped'),
  durableRun: fc.constantFrom(null, 1, 2),
  ephemeral: fc.boolean(),
  onHostLoss: fc.constantFrom('rollback', 'fail'),
})

function recordOf({ state, durableRun, ...settings }) {
  const durable = durableRun && { run: durableRun, capturedAt: 'then', disk: [], volumes: [], memory: { layers: [] } }
  const status = {
    run: 2,
    atMs: 0,
    sinceMs: 0,
    usage: NO_COUNTERS,
    condition: { state, generation: 3, recovery: null },
  }
  return {
    stage: 'live',
    epoch: 5,
    host: { id: 'host', hasArrived: true },
    hook: null,
    timeoutAtMs: 500,
    pastStays: [],
    settings,
    status,
    durable,
  }
}

test('invariant 3: the loss of a host is always reported, and what was durable is never lost to it', async () => {
  await fc.assert(
    fc.property(facts, (given) => {
      const { state, durableRun, ephemeral, onHostLoss } = given
      const { epoch, host, status, durable, isWakeDue } = afterLoss(recordOf(given), 1000, 'hostLost', 'a cause')
      const isWhole = state !== 'running' && durableRun === 2
      const goesOn = !ephemeral && durableRun !== null && (isWhole || onHostLoss === 'rollback')
      expect([epoch, status.epoch, host, isWakeDue]).toEqual([6, 6, null, goesOn && state === 'running'])
      expect(status.condition).toMatchObject({
        state: goesOn ? state.replace('running', 'standby') : 'lost',
        generation: goesOn ? 4 : 3,
        recovery: { rolledBackTo: goesOn ? 'then' : null, reason: expect.stringContaining('a cause') },
      })
      expect(durable?.killsExecs ?? false).toBe(goesOn)
      expect(status.usage.standbyMs).toBe(state === 'running' ? 0 : 1000)
    }),
  )
})

test('a loss does not start a timeout that stood still', async () => {
  await fc.assert(
    fc.property(facts, (given) => {
      const lost = afterLoss(recordOf({ ...given, timeout: { action: 'delete' } }), 1000, 'hostLost', 'a cause')
      expect(timeoutAtMsOf(lost)).toBe(given.state === 'paused' || given.state === 'stopped' ? null : 500)
    }),
  )
})
