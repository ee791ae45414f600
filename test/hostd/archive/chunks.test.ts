import { randomBytes } from 'node:crypto'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { openChunk, sealChunk } from '../../../hostd/archive/chunks.ts'

const [key, otherKey] = [randomBytes(32).toString('base64url'), randomBytes(32).toString('base64url')]

test('a chunk opens to its bytes, and not with a flipped bit, a cut, another key or in another place', async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.uint8Array({ minLength: 1, maxLength: 5000 }),
      fc.nat(),
      fc.nat(),
      async (bytes, index, spot) => {
        const sealed = await sealChunk(Buffer.from(bytes), key, index)
        expect(await openChunk(sealed, key, index)).toEqual(Buffer.from(bytes))
        const flipped = Buffer.from(sealed)
        flipped[spot % sealed.length] ^= 1 << (spot % 8)
        const wrong = [
          openChunk(flipped, key, index),
          openChunk(sealed.subarray(0, spot % sealed.length), key, index),
          openChunk(sealed, otherKey, index),
          openChunk(sealed, key, index + 1),
        ]
        expect(await Promise.all(wrong)).toEqual([null, null, null, null])
      },
    ),
  )
})
