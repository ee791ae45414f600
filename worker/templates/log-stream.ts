import { type ErrorLine, HEARTBEAT_MS, NDJSON } from '../../protocol/lines.ts'
import type { LogLine } from '../../protocol/templates.ts'
import { toApiError, unwrap } from '../http/outcome.ts'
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
  const lines = linesOf(input, id, offset, follow)
  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const next = await lines.next().catch((error: unknown) => {
        const { code, message } = toApiError(error)
        return { done: false, value: { type: 'error', code, message } }
      })
      if (next.done) controller.close()
      else controller.enqueue(new TextEncoder().encode(`${JSON.stringify(next.value)}\n`))
    },
  })
  return new Response(body, { headers: { 'Content-Type': NDJSON, 'X-Content-Type-Options': 'nosniff' } })
}
