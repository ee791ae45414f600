import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { codeLinesOf, gatherCode } from '../../../hostd/channel/code-output.ts'
import { LIMITS } from '../../../protocol/limits.ts'
import { inPieces, pieceSizes, toNdjson } from '../../protocol/pieces.ts'

const ENDING = { error: null, truncated: false, durationMs: 1 }
const EXECUTION = { id: 'ex', context: 'python' }

async function* recordsOf(pieces) {
  for (const payload of pieces) yield { kind: 'bytes', payload }
  yield { kind: 'end', payload: Buffer.from(JSON.stringify(ENDING)) }
}

test("a cell's lines come whole wherever their records are cut", async () => {
  const text = fc.string({ unit: 'grapheme' })
  const line = fc.oneof(
    fc.record({ type: fc.constantFrom('stdout', 'stderr'), text }),
    fc.record({ type: fc.constant('result'), data: fc.record({ 'text/plain': text }), isLastValue: fc.boolean() }),
  )
  await fc.assert(
    fc.asyncProperty(fc.array(line), pieceSizes, async (lines, sizes) => {
      const read = await Array.fromAsync(codeLinesOf(recordsOf(inPieces(toNdjson(lines), sizes))))
      expect(read).toEqual([...lines, { type: 'end', ...ENDING }])
    }),
  )
})

test('invariant 9: output is cut at a whole character, and a guest that sends nonsense or too much is refused', async () => {
  const gather = (bytes) => gatherCode(EXECUTION, codeLinesOf(recordsOf(inPieces(bytes, [100_000]))))
  const long = toNdjson(['a', '🐈'.repeat(LIMITS.outputBytes / 4), 'b'].map((text) => ({ type: 'stdout', text })))
  expect(await gather(long)).toMatchObject({ stdout: `a${'🐈'.repeat(LIMITS.outputBytes / 4 - 1)}`, truncated: true })
  for (const bytes of [toNdjson([{ type: 'end' }]), Buffer.from('{\n'), Buffer.alloc(LIMITS.codeResultBytes + 1, 'x')])
    await expect(gather(bytes)).rejects.toMatchObject({ code: 'guest_error' })
})
