import { NDJSON } from '../../protocol/lines.ts'
import { toApiError } from './outcome.ts'

/** A body that is made at its reader's pace. `cancel` is called if the reader leaves first. */
export function streamOf(pieces: AsyncIterator<string | Uint8Array>, cancel?: () => void): ReadableStream<Uint8Array> {
  return new ReadableStream({
    cancel,
    async pull(controller) {
      const { done, value } = await pieces.next()
      if (done) controller.close()
      else controller.enqueue(typeof value === 'string' ? new TextEncoder().encode(value) : value)
    },
  })
}

/** A failure is the last line. Several lines can be given at once. */
export function linesResponse(lines: AsyncIterable<object | object[]>): Response {
  async function* texts(): AsyncGenerator<string> {
    try {
      for await (const some of lines)
        yield [some]
          .flat()
          .map((line) => `${JSON.stringify(line)}\n`)
          .join('')
    } catch (error) {
      const { code, message } = toApiError(error)
      yield `${JSON.stringify({ type: 'error', code, message })}\n`
    }
  }
  return new Response(streamOf(texts()), { headers: { 'Content-Type': NDJSON, 'X-Content-Type-Options': 'nosniff' } })
}
