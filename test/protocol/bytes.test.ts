import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { base64Length, fromBase64, joinBytes, toBase64, toBytes } from '../../protocol/bytes.ts'
import { inPieces, pieceSizes } from './pieces.ts'

function asInBrowser(run) {
  const descriptor = Object.getOwnPropertyDescriptor(globalThis, 'Buffer')
  Object.defineProperty(globalThis, 'Buffer', { value: undefined, configurable: true })
  try {
    return run()
  } finally {
    Object.defineProperty(globalThis, 'Buffer', descriptor)
  }
}

test('base64 of any length is the standard one and reads back, with or without Buffer', async () => {
  const length = fc.oneof(fc.nat(10), fc.nat(20_000))
  await fc.assert(
    fc.property(fc.uint8Array({ minLength: 1 }), length, (pattern, count) => {
      const bytes = Buffer.alloc(count, pattern)
      const text = toBase64(bytes)
      expect(text).toBe(bytes.toString('base64'))
      expect(base64Length(text)).toBe(count)
      expect(bytes.equals(fromBase64(text))).toBe(true)
      expect(bytes.equals(asInBrowser(() => fromBase64(text)))).toBe(true)
    }),
    { examples: [[Uint8Array.of(255, 0), 1 << 20]] },
  )
})

test("a text's bytes join up again from any pieces", async () => {
  await fc.assert(
    fc.property(fc.string({ unit: 'binary' }), pieceSizes, (text, sizes) => {
      expect(Buffer.from(joinBytes(inPieces(toBytes(text), sizes).map(toBytes))).toString()).toBe(text)
    }),
  )
})
