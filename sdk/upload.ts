import { joinBytes, toBytes } from '../protocol/bytes.ts'
import type { Upload } from '../protocol/files.ts'
import { deferred } from './deferred.ts'
import type { Transport } from './transport.ts'

export type FileContent =
  string | Uint8Array | ArrayBuffer | Blob | ReadableStream<Uint8Array> | AsyncIterable<Uint8Array>

/** Parts grow while each takes under a second, and stay well under Cloudflare's 100 MB. */
const PART = { minBytes: 1 << 20, firstBytes: 4 << 20, maxBytes: 32 << 20, quickMs: 1000, slowMs: 4000 }
const ABORT_TIMEOUT_MS = 5000
const HEADERS = { 'Content-Type': 'application/octet-stream' }

export interface UploadOrder {
  path: string
  user?: string
  mode?: string
  tar?: boolean
  signal?: AbortSignal
  onProgress?: (sentBytes: number) => void
}

async function* chunksOf(content: FileContent, closed: Promise<void>): AsyncGenerator<Uint8Array> {
  if (typeof content === 'string' || content instanceof Uint8Array) return yield toBytes(content)
  if (content instanceof ArrayBuffer) return yield new Uint8Array(content)
  const source = content instanceof Blob ? content.stream() : content
  if (!(source instanceof ReadableStream)) return yield* source
  // Not every browser can iterate over a stream.
  const reader = source.getReader()
  // It fails only for a stream whose read has thrown the same error.
  closed.then(() => reader.cancel()).catch(() => {})
  for (let { value } = await reader.read(); value; { value } = await reader.read()) yield value
}

/** Cuts content into parts, each of which is held whole so that it can be sent again. */
export class Parts {
  readonly #chunks: AsyncGenerator<Uint8Array>
  readonly #closed = deferred<void>()
  readonly #signal: AbortSignal | undefined
  #rest: Uint8Array = new Uint8Array()

  constructor(content: FileContent, signal?: AbortSignal) {
    this.#chunks = chunksOf(content, this.#closed.promise)
    this.#signal = signal
  }

  /** A part that is shorter than asked for is the last. */
  async take(count: number): Promise<Uint8Array<ArrayBuffer>> {
    const signal = this.#signal
    signal?.throwIfAborted()
    const { promise: aborted, reject } = deferred<never>()
    const abort = (): void => reject(signal?.reason)
    signal?.addEventListener('abort', abort)
    return Promise.race([this.#gather(count), aborted]).finally(() => signal?.removeEventListener('abort', abort))
  }

  /** It is not waited for, since a source that has stalled would never answer. */
  close(): void {
    this.#closed.resolve()
    this.#chunks.return(undefined).catch(() => {})
  }

  async #gather(count: number): Promise<Uint8Array<ArrayBuffer>> {
    const pieces: Uint8Array[] = []
    for (let missing = count; ;) {
      const piece = this.#rest.subarray(0, missing)
      this.#rest = this.#rest.subarray(piece.length)
      // Copied, since a source may fill the same buffer again.
      pieces.push(new Uint8Array(piece))
      missing -= piece.length
      const next = missing > 0 ? await this.#chunks.next() : null
      if (!next || next.done) return joinBytes(pieces)
      this.#rest = toBytes(next.value)
    }
  }
}

function nextPartBytes(bytes: number, tookMs: number): number {
  const factor = tookMs < PART.quickMs ? 2 : tookMs > PART.slowMs ? 0.5 : 1
  return Math.min(PART.maxBytes, Math.max(PART.minBytes, bytes * factor))
}

async function sendParts(
  transport: Transport,
  path: string,
  first: Uint8Array<ArrayBuffer>,
  parts: Parts,
  { signal, onProgress }: UploadOrder,
): Promise<void> {
  let offset = 0
  for (let body = first; body.length > 0;) {
    const startedMs = Date.now()
    await transport.json({ method: 'PUT', path, query: { offset }, headers: HEADERS, body, signal })
    offset += body.length
    onProgress?.(offset)
    body = await parts.take(nextPartBytes(body.length, Date.now() - startedMs))
  }
  await transport.json({ method: 'POST', path: `${path}/complete`, json: { size: offset }, signal })
}

export async function upload(
  transport: Transport,
  sandboxPath: string,
  content: FileContent,
  order: UploadOrder,
): Promise<void> {
  const { path, user, mode, tar, signal } = order
  const parts = new Parts(content, signal)
  try {
    const body = await parts.take(PART.firstBytes)
    if (body.length < PART.firstBytes) {
      const request = {
        path: `${sandboxPath}/${tar ? 'tar' : 'files'}`,
        query: { path, user, mode },
        headers: HEADERS,
        body,
        signal,
      }
      await transport.call({ ...request, method: 'PUT' }, (response) => response.text())
      return order.onProgress?.(body.length)
    }
    const uploads = `${sandboxPath}/uploads`
    const { id } = await transport.json<Upload>({
      method: 'POST',
      path: uploads,
      json: { path, user, mode, tar },
      signal,
    })
    await sendParts(transport, `${uploads}/${id}`, body, parts, order).catch(async (error: unknown) => {
      // If this fails too, the guest gives the upload up by itself.
      await transport
        .delete({ path: `${uploads}/${id}`, signal: AbortSignal.timeout(ABORT_TIMEOUT_MS) })
        .catch(() => {})
      throw error
    })
  } finally {
    parts.close()
  }
}
