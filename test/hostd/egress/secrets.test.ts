import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Sender } from 'ws'
import { inject } from '../../../hostd/egress/injection.ts'
import { Mask } from '../../../hostd/egress/mask.ts'
import { messageEnds } from '../../../hostd/egress/message-ends.ts'

const text = (constraints) => fc.string({ unit: fc.constantFrom('a', 'b'), ...constraints })
const secrets = fc.array(text({ minLength: 6, maxLength: 9 }), { minLength: 1, maxLength: 3 })
const pieces = fc.array(fc.tuple(text({ maxLength: 12 }), fc.boolean()), { maxLength: 20, size: 'max' })

test('however a reply is cut and whenever it pauses, no secret shows, and nothing else changes', async () => {
  await fc.assert(
    fc.property(secrets, pieces, (hidden, parts) => {
      const mask = new Mask(hidden)
      const passed = parts.flatMap(([part, pauses]) =>
        [mask.push(Buffer.from(part)), pauses && mask.holdMs !== null ? mask.release() : []].flat(),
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

test('what is held back says nothing of how good a guess is', async () => {
  const word = fc.stringMatching(/^[a-c0-9]{12}$/)
  await fc.assert(
    fc.property(word, word, fc.nat(11), (secret, other, length) => {
      const [right, wrong] = [secret, other].map((guess) => {
        const mask = new Mask([secret])
        return [mask.push(Buffer.from(`No page ${guess.slice(0, length)}`)).length, mask.holdMs]
      })
      expect(right).toEqual(wrong)
    }),
  )
})

test('only a last word is held back', () => {
  const mask = new Mask(['sk-12345'])
  expect(['data: 1\n\n', 'key sk-12', '345!'].map((part) => String(mask.push(Buffer.from(part))))).toEqual([
    'data: 1\n\n',
    'key ',
    '********!',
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

test("a WebSocket's messages are found to end where they do, however their frames are cut", async () => {
  const frame = fc.record({
    length: fc.constantFrom(0, 5, 125, 126, 70_000),
    fin: fc.boolean(),
    mask: fc.boolean(),
    cut: fc.nat(20),
  })
  await fc.assert(
    fc.property(fc.array(frame), (frames) => {
      const endsWith = messageEnds()
      for (const { length, cut, ...options } of frames) {
        const bytes = Buffer.concat(Sender.frame(Buffer.alloc(length, 0x81), { opcode: 2, ...options }))
        const at = 1 + (cut % (bytes.length - 1))
        expect([endsWith(bytes.subarray(0, at)), endsWith(bytes.subarray(at))]).toEqual([false, options.fin])
      }
    }),
  )
})
