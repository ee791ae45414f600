import { type ErrorLine, HEARTBEAT_MS } from '../../protocol/lines.ts'
import type { LogLine } from '../../protocol/templates.ts'
import { linesResponse } from '../http/lines.ts'
import { unwrap } from '../http/outcome.ts'
import type { Input } from '../http/route.ts'
import { projectOf } from '../projects/operations.ts'

/** A request may make only so many calls. Its reader goes on with another, from the offset that it has reached. */
const MAX_READS = 400

type Line = LogLine | ErrorLine | { type: 'heartbeat' }

async function* linesOf(input: Input, id: string, first: number, follow: boolean): AsyncGenerator<Line> {
  let [offset, isOver] = [first, !follow]
  for (let reads = 0; reads < MAX_READS; reads++) {
    const piece = await input.env.BUILDS.getByName(id).readLog(offset, isOver ? 0 : HEARTBEAT_MS)
    if (piece.text !== '') {
      yield { type: 'log', ...piece }
      offset = piece.offset + piece.text.length
      continue
    }
    const { state } = unwrap(await projectOf(input).template(id))
    if (isOver) return yield { type: 'end', state }
    // Read once more, for what was written just before the end.
    isOver = state !== 'building'
    if (!isOver) yield { type: 'heartbeat' }
  }
  yield { type: 'error', code: 'unavailable', message: 'The stream has run for long. Go on from its last offset.' }
}

export function streamLog(input: Input, id: string, { offset, follow }: { offset: number; follow: boolean }): Response {
  return linesResponse(linesOf(input, id, offset, follow))
}
