import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { headOf, tailOf, textOf } from '../../worker/mcp/excerpts.ts'

const limit = fc.integer({ min: 4, max: 12 })

test('pages of a text fit their limit, and join to the text', async () => {
  await fc.assert(
    fc.property(fc.string({ unit: 'binary', maxLength: 40 }), limit, (text, bytes) => {
      const pages = []
      for (let rest = Buffer.from(text); rest.length > 0; rest = rest.subarray(pages.at(-1).length))
        pages.push(headOf(rest, bytes))
      expect(pages.filter(({ length }) => length > bytes)).toEqual([])
      expect(pages.map(textOf).join('')).toBe(text)
      expect(text.endsWith(textOf(tailOf(Buffer.from(text), bytes)))).toBe(true)
    }),
  )
})

test('a page of bytes that are no text is not empty either', async () => {
  await fc.assert(
    fc.property(fc.uint8Array({ minLength: 1, min: 0x80 }), limit, (bytes, count) => {
      expect(headOf(bytes, count).length).toBeGreaterThan(0)
    }),
  )
})
