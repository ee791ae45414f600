// A form's parts as streams, since one file may be larger than a Worker's memory allows it to hold.
import { getMultipartBoundary, MultipartParseError, parseMultipartStream } from '@remix-run/multipart-parser/future'
import { ApiError } from '../../../protocol/errors.ts'

const UNLIMITED = { maxFileSize: Infinity, maxTotalSize: Infinity, maxParts: Infinity }

export interface Part {
  name: string | undefined
  filename: string | undefined
  /** Fails unless the part is whole. What is left of it is passed over when the next part is asked for. */
  content: AsyncIterable<Uint8Array>
}

function malformed(cause: string): ApiError {
  return new ApiError('invalid_request', `The body is not a whole multipart form: ${cause}`)
}

async function* explained<Item>(items: AsyncIterable<Item>): AsyncGenerator<Item> {
  try {
    yield* items
  } catch (error) {
    throw error instanceof MultipartParseError ? malformed(error.message) : error
  }
}

/** A client escapes these three in a file's name, as browsers do. */
function unescaped(filename: string): string {
  return filename.replaceAll(/%(22|0D|0A)/g, decodeURIComponent)
}

export async function* partsOf(contentType: string, body: ReadableStream<Uint8Array>): AsyncGenerator<Part> {
  const boundary = getMultipartBoundary(contentType)
  if (!boundary) throw malformed('its Content-Type names no boundary')
  for await (const part of explained(parseMultipartStream(body, { ...UNLIMITED, boundary })))
    yield { name: part.name, filename: part.filename && unescaped(part.filename), content: explained(part) }
}
