import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { toLines } from '../../../hostd/api/output.ts'
import { offsetAfter } from '../../../protocol/output.ts'

const KILLED = { exitCode: null, signal: 9, reason: 'oom', durationMs: 1 }
const PROCESS = { id: 'p', pid: 2, cmd: 'c', user: 'u', service: '', pty: null, keepAwake: false, startedAtMs: 0 }

const withJson = (kind, value) => ({ kind, payload: Buffer.from(JSON.stringify(value)) })
const endAt = (outputBytes, exit) => withJson('end', { ...PROCESS, outputBytes, exit })

function outputAt(start, data, kind = 'stdout') {
  const payload = Buffer.concat([Buffer.alloc(8), data])
  payload.writeBigUInt64LE(BigInt(start))
  return { kind, payload }
}

test('every byte up to the end is covered once, by data or by a gap', async () => {
  const lost = fc.oneof(fc.constant(0), fc.nat())
  const chunk = fc.tuple(lost, fc.uint8Array({ minLength: 1 }), fc.constantFrom('stdout', 'stderr'))
  await fc.assert(
    fc.property(fc.nat(), fc.array(chunk), lost, (first, chunks, lostAtEnd) => {
      let [offset, written] = [first, first]
      const [lines, sent] = [[], []]
      const take = (record) => {
        const result = toLines(record, offset)
        lines.push(...result.lines)
        offset = result.next
      }
      for (const [lostBytes, data, type] of chunks) {
        sent.push({ type, offset: written + lostBytes, data: Buffer.from(data).toString('base64') })
        take(outputAt(written + lostBytes, data, type))
        take(withJson('item', { rows: 2, cols: 3 }))
        written += lostBytes + data.length
      }
      take(endAt(written + lostAtEnd, KILLED))
      const covering = lines.filter((line) => 'offset' in line)
      expect([...covering.map((line) => line.offset), written + lostAtEnd]).toEqual([
        first,
        ...covering.map(offsetAfter),
      ])
      expect(lines.filter((line) => line.data)).toEqual(sent)
      expect(lines.filter((line) => line.bytes === 0)).toEqual([])
      expect(lines.filter((line) => line.rows === 2)).toHaveLength(chunks.length)
      expect(lines.at(-1)).toEqual({ type: 'exit', exitCode: null, signal: 'SIGKILL', reason: 'oom' })
    }),
  )
})

test('a count that lags behind the bytes sent does not move the reader back', () => {
  expect(toLines(endAt(5, null), 9)).toEqual({ lines: [{ type: 'running', offset: 9 }], next: 9 })
})

test.each([
  ['output that goes back', outputAt(9, Buffer.of(1))],
  ['an offset too large to count', outputAt(2n ** 63n, Buffer.of(1))],
  ['output without bytes', outputAt(10, Buffer.of())],
  ['half an offset', { kind: 'stderr', payload: Buffer.alloc(4) }],
  ["a file's bytes", outputAt(10, Buffer.of(1), 'bytes')],
  ['a size that poses as an exit', withJson('item', { rows: 2, cols: 3, type: 'exit' })],
  ['an exit without a status', endAt(10, { ...KILLED, reason: 'exited' })],
])('%s is a guest_error', (_, record) => {
  expect(() => toLines(record, 10)).toThrow(expect.objectContaining({ code: 'guest_error' }))
})
