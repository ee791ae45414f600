import os from 'node:os'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { LAST_SIGNAL, signalName, signalNumber } from '../../protocol/signals.ts'

test("signals have Linux's names", () => {
  for (let number = 1; number < 32; number++) expect(os.constants.signals[signalName(number)]).toBe(number)
})

test('a signal is read by number or by name, in any case, with or without SIG', async () => {
  const spelt = fc.integer({ min: 1, max: LAST_SIGNAL }).chain((number) => {
    const name = fc.mixedCase(fc.constantFrom(signalName(number), signalName(number).slice(3)))
    return fc.tuple(fc.constant(number), name)
  })
  await fc.assert(
    fc.property(spelt, ([number, name]) => {
      expect([name, number, String(number)].map(signalNumber)).toEqual([number, number, number])
    }),
  )
})

test.each([0, -9, 65, 1.5, NaN, '', 'SIG', 'SIGSIGINT', '0x9', '9 ', 'KILLED', 'length'])(
  '"%s" is no signal',
  (text) => {
    expect(signalNumber(text)).toBeNull()
  },
)
