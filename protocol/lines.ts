/** A stream that has nothing to say sends this, so that a dead connection can be told from a quiet one. */
export const HEARTBEAT_MS = 10_000
export const NDJSON = 'application/x-ndjson'

/** Ends a stream that has failed after its headers were sent. */
export interface ErrorLine {
  type: 'error'
  code: string
  message: string
}

/** Splits NDJSON that arrives in any pieces. A last line that was cut off is never returned. */
export class LineDecoder<Line> {
  readonly #decoder = new TextDecoder()
  #pending = ''

  push(chunk: Uint8Array): Line[] {
    const lines = (this.#pending + this.#decoder.decode(chunk, { stream: true })).split('\n')
    this.#pending = lines.pop() ?? ''
    return lines.filter((line) => line.trim() !== '').map((line) => JSON.parse(line))
  }
}

/**
 * The lines of a body, without its heartbeats. It just ends if the body is cut or falls silent, or the signal
 * fires: each kind of stream has a last line, by which its reader tells that from the real end.
 */
export async function* readLines<Line extends { type: string }>(
  body: ReadableStream<Uint8Array> | null,
  signal?: AbortSignal,
  { withHeartbeats = false }: { withHeartbeats?: boolean } = {},
): AsyncGenerator<Line> {
  const reader = body?.getReader()
  if (!reader) return
  // Cancelling fails only for a body that has failed already.
  const cancel = (): void => void reader.cancel().catch(() => {})
  const decoder = new LineDecoder<Line>()
  // One timer for the whole stream, since one for each read costs workerd memory.
  let silentBeats: number | null = null
  const watchdog = setInterval(() => silentBeats !== null && ++silentBeats > 4 && cancel(), HEARTBEAT_MS)
  signal?.addEventListener('abort', cancel)
  try {
    for (;;) {
      if (signal?.aborted) return
      silentBeats = 0
      const { value } = await reader.read().catch(() => ({ value: undefined }))
      silentBeats = null
      if (!value) return
      for (const line of decoder.push(value))
        if ((withHeartbeats || line.type !== 'heartbeat') && !signal?.aborted) yield line
    }
  } finally {
    clearInterval(watchdog)
    signal?.removeEventListener('abort', cancel)
    cancel()
  }
}
