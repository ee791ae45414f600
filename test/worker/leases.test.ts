import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { LIMITS } from '../../protocol/limits.ts'
import { changeLeases, inForce } from '../../worker/leases/leases.ts'

test('a lease holds until its last renewal runs out or it is released, and cannot be revived', async () => {
  const step = fc.record({
    action: fc.constantFrom('take', 'renew', 'release'),
    id: fc.constantFrom('a', 'b', 'c'),
    seconds: fc.integer({ min: 1, max: 9 }),
    reason: fc.option(fc.string()),
    afterSeconds: fc.nat(2),
  })
  await fc.assert(
    fc.property(fc.array(step, { size: 'medium' }), (steps) => {
      const model = new Map()
      let [leases, nowMs] = [[], 0]
      for (const { afterSeconds, ...change } of steps) {
        const { action, id, seconds } = change
        nowMs += afterSeconds * 1000
        for (const lease of model.values()) if (lease.expiresAtMs <= nowMs) model.delete(lease.id)
        const known = action === 'take' ? change : model.get(id)
        model.delete(id)
        if (known && action !== 'release')
          model.set(id, { id, reason: known.reason, expiresAtMs: nowMs + seconds * 1000 })
        let refusal = null
        try {
          leases = changeLeases(leases, change, nowMs)
        } catch (error) {
          refusal = error.code
        }
        expect(refusal).toBe(known ? null : 'lease_not_found')
        expect(inForce(leases, nowMs)).toEqual([...model.values()])
      }
    }),
  )
})

test('at the limit a lease can be renewed, and a new one taken only once another has run out', () => {
  const full = Array.from({ length: LIMITS.leases }, (_, index) => ({ id: `${index}`, expiresAtMs: 1000 + index }))
  const take = { action: 'take', id: 'new', seconds: 1, reason: null }
  expect(() => changeLeases(full, take, 999)).toThrow(expect.objectContaining({ code: 'quota_exceeded' }))
  expect(changeLeases(full, { action: 'renew', id: '0', seconds: 1 }, 999)).toHaveLength(LIMITS.leases)
  expect(changeLeases(full, take, 1000)).toHaveLength(LIMITS.leases)
})
