// An execution's reply: records of bytes that together are lines of JSON, and then its ending.
import type { z } from 'zod'
import { type CodeLine, CodeOutput, type CodeResult } from '../../protocol/code.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { malformed, parseGuestJson, readResult } from './guest-call.ts'
import { GuestCodeEnding, GuestExecution } from './guest-replies.ts'
import { type GuestRecord, readRecords } from './records.ts'
import type { Stream } from './stream.ts'

const NEWLINE = 10

export async function* codeLinesOf(
  records: AsyncIterable<GuestRecord>,
): AsyncGenerator<Exclude<CodeLine, { type: 'started' }>> {
  let pieces: Buffer[] = []
  let [lineBytes, totalBytes] = [0, 0]
  for await (const { kind, payload } of records) {
    if (kind === 'end') return yield { type: 'end', ...parseGuestJson(GuestCodeEnding, payload) }
    if (kind !== 'bytes' || payload.length === 0) throw malformed('a malformed record')
    if ((totalBytes += payload.length) > LIMITS.codeOutputBytes) throw malformed('too much output')
    for (let start = 0; start < payload.length;) {
      const end = payload.indexOf(NEWLINE, start) + 1
      const piece = payload.subarray(start, end || payload.length)
      start += piece.length
      if ((lineBytes += piece.length) > LIMITS.codeResultBytes) throw malformed('too long a result')
      // Joined now and then, so that bytes which come one by one do not cost an object each.
      if (pieces.push(piece) % 1024 === 0) pieces.push(Buffer.concat(pieces.splice(-1024)))
      if (end === 0) break
      yield parseGuestJson(CodeOutput, Buffer.concat(pieces))
      ;[pieces, lineBytes] = [[], 0]
    }
  }
}

function firstBytes(text: string, count: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(count)).read)
}

export async function gatherCode(
  execution: z.infer<typeof GuestExecution>,
  lines: ReturnType<typeof codeLinesOf>,
): Promise<CodeResult> {
  const gathered: Pick<CodeResult, 'results' | 'stdout' | 'stderr'> = { results: [], stdout: '', stderr: '' }
  const room = { stdout: LIMITS.outputBytes, stderr: LIMITS.outputBytes, result: LIMITS.codeResultBytes }
  for await (const line of lines) {
    if (line.type === 'end') {
      const { type: _, truncated, ...ending } = line
      return {
        ...execution,
        ...gathered,
        ...ending,
        truncated: truncated || Object.values(room).some((left) => left < 0),
      }
    }
    const left = room[line.type]
    room[line.type] -= Buffer.byteLength(line.type === 'result' ? JSON.stringify(line.data) : line.text)
    const fits = room[line.type] >= 0
    if (line.type !== 'result') gathered[line.type] += fits ? line.text : firstBytes(line.text, Math.max(0, left))
    else if (fits) gathered.results.push(line.data)
  }
  throw malformed('a reply without an end')
}

export async function readCode(stream: Stream): Promise<CodeResult> {
  return gatherCode(await readResult(stream, GuestExecution), codeLinesOf(readRecords(stream)))
}
