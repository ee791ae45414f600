import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { bytes, duration, plainText, relativeTime } from '../../dashboard/format.ts'

test('amounts change their unit where rounding reaches it', () => {
  expect([2.44, 999.4, 999.6, 59_960, 61_000, 3_599_900, 90 * 3_600_000].map(duration)).toEqual([
    '2.4 ms',
    '999 ms',
    '1 s',
    '1 min',
    '1 min 1 s',
    '1 h',
    '3 d 18 h',
  ])
  expect([0, 1023, 1536, 2 ** 20 - 1, 2 ** 40].map(bytes)).toEqual(['0 B', '1,023 B', '1.5 KiB', '1 MiB', '1 TiB'])
  expect([-120_000, -2000, 2000, 30_000, 7_200_000].map((ms) => relativeTime(ms, 0))).toEqual([
    '2 min ago',
    'just now',
    'just now',
    'within a minute',
    'in 2 h',
  ])
})

test("a program's output keeps its text, and nothing that hides or reorders it", async () => {
  expect(plainText('\x1b[1;31mred\x1b[0m\r\n\t<b>é</b>\u202Etxt.exe\0')).toBe('red\n\t<b>é</b>\uFFFDtxt.exe\uFFFD')
  const piece = fc.oneof(fc.string({ unit: 'binary' }), fc.constantFrom('\x1b', '[', '0m', '\r', '\u2066'))
  await fc.assert(
    fc.property(fc.array(piece), (pieces) => {
      expect(plainText(pieces.join('')).replaceAll(/[\n\t]/g, '')).not.toMatch(/[\p{Cc}\p{Bidi_Control}]/u)
    }),
  )
})
