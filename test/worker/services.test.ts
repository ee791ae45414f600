import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { withService } from '../../worker/services/plan.ts'

test('a service is added last, replaced whole in its place, and removed alone', async () => {
  const settings = fc.record({ cmd: fc.string(), port: fc.nat(9) }, { requiredKeys: ['cmd'] })
  await fc.assert(
    fc.property(fc.array(fc.tuple(fc.constantFrom('a', 'b', 'c'), fc.option(settings, { freq: 3 }))), (changes) => {
      const model = new Map()
      let services = []
      for (const [name, wanted] of changes) {
        if (wanted) model.set(name, { name, ...wanted })
        else if (!model.delete(name)) continue
        services = withService(Object.freeze(services), name, wanted)
        expect(services).toEqual([...model.values()])
      }
      expect(() => withService(services, 'd', null)).toThrow(expect.objectContaining({ code: 'service_not_found' }))
    }),
  )
})
