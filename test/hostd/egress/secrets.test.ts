import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { inject } from '../../../hostd/egress/injection.ts'
import { Mask } from '../../../hostd/egress/mask.ts'

const text = (constraints) => fc.string({ unit: fc.constantFrom('a', 'b'), ...constraints })
const secrets = fc.array(text({ minLength: 6, maxLength: 9 }), { minLength: 1, maxLength: 3 })
const pieces = fc.array(fc.tuple(text({ maxLength: 12 }), fc.boolean()), { maxLength: 20, size: 'max' })

test('however a reply is cut and whenever it pauses, no secret shows, and nothing else changes', async () => {
  await fc.assert(
    fc.property(secrets, pieces, (hidden, parts) => {
      const mask = new Mask(hidden)
      const passed = parts.flatMap(([part, pauses]) =>
        [mask.push(Buffer.from(part)), pauses && mask.canRelease ? mask.release() : []].flat(),
      )
      const shown = String(Buffer.concat([...passed, mask.release()]))
      const whole = parts.map(([part]) => part).join('')
      const isInSecret = (at) =>
        hidden.some((each) => whole.slice(Math.max(0, at - each.length + 1), at + each.length).includes(each))
      expect(shown).toHaveLength(whole.length)
      expect(hidden.filter((each) => shown.includes(each))).toEqual([])
      expect(Array.from(shown).every((each, at) => each === whole[at] || (each === '*' && isInSecret(at)))).toBe(true)
    }),
    { numRuns: 3000 },
  )
})

test('only what may begin a secret is held back', () => {
  const mask = new Mask(['sk-12345'])
  expect(['data: 1\n\n', 'key sk-12', '345.'].map((part) => String(mask.push(Buffer.from(part))))).toEqual([
    'data: 1\n\n',
    'key ',
    '********.',
  ])
})

test('a value arrives as it is, and only at its hosts', async () => {
  const value = fc.string({ unit: 'grapheme', minLength: 1 })
  await fc.assert(
    fc.property(
      fc.oneof(value, fc.constant("$&$'{{secret.key}}")),
      fc.constantFrom('a.test', 'b.test'),
      (secret, host) => {
        const lent = { name: 'key', value: secret, hosts: ['a.test'], headers: ['Authorization'], expiresAtMs: null }
        const given = [
          ['authorization', `basic ${btoa('me:catnap_secret_key_placeholder')}`],
          ['x-key', 'mine'],
          ['X-KEY', 'mine too'],
        ]
        const ruling = { rule: { headers: { 'X-Key': '<{{ secret.key }}>' } } }
        const swapped = [
          ['authorization', `basic ${Buffer.from(`me:${secret}`).toString('base64')}`],
          ['X-Key', Buffer.from(`<${secret}>`).toString('latin1')],
        ]
        expect(inject(given, { host, ruling, secrets: [lent], given: ['key'] }).headers).toEqual(
          host === 'a.test' ? swapped : given,
        )
      },
    ),
  )
})
