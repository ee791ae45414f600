import { type ErrorLine, readLines } from '../protocol/lines.ts'
import { CatnapError } from './errors.ts'
import { backoffMs, pause, type Request, type Transport } from './transport.ts'

/** A stream that lasted this long was a good one, even if it was quiet. */
const STEADY_MS = 2000

export interface Feed<Line> {
  /** Asks for what comes after the last line that was taken. */
  request(): Omit<Request, 'method'>
  onOpen?(headers: Headers): void
  isLast(line: Line): boolean
}

function isError(line: { type: string }): line is ErrorLine {
  return line.type === 'error'
}

/** The lines of a stream up to its last, over as many connections as that takes. */
export async function* follow<Line extends { type: string }>(
  transport: Transport,
  feed: Feed<Line>,
): AsyncGenerator<Line> {
  for (let cuts = 0; ; cuts++) {
    const request = feed.request()
    const { headers, body } = await transport.call({ ...request, method: 'GET' }, async (response) => response)
    const openedMs = Date.now()
    feed.onOpen?.(headers)
    const start = JSON.stringify(feed.request().query)
    for await (const line of readLines<Line | ErrorLine>(body, request.signal)) {
      if (isError(line)) {
        if (line.code === 'unavailable') break
        throw new CatnapError(line.code, line.message)
      }
      yield line
      if (feed.isLast(line)) return
    }
    request.signal?.throwIfAborted()
    const { maxRetries, url } = transport.server
    if (JSON.stringify(feed.request().query) !== start || Date.now() - openedMs > STEADY_MS) cuts = 0
    if (cuts >= maxRetries)
      throw new CatnapError('connection_failed', `The stream from ${url} was cut off before its end.`)
    await pause(backoffMs(cuts), request.signal)
  }
}
