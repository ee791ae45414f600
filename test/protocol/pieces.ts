import * as fc from 'fast-check'

export const pieceSizes = fc.array(fc.oneof(fc.constant(1), fc.integer({ min: 1, max: 60 })), { minLength: 1 })

/** Cuts bytes into pieces of these sizes, over and over. */
export function inPieces(bytes, sizes) {
  const pieces = []
  for (let start = 0; start < bytes.length; start += pieces.at(-1).length)
    pieces.push(bytes.subarray(start, start + sizes[pieces.length % sizes.length]))
  return pieces
}

export const toNdjson = (lines) => Buffer.from(lines.map((line) => `${JSON.stringify(line)}\n`).join(''))

/** A body that gives the pieces, and then ends or breaks. */
export function bodyOf(pieces, { breaks = false } = {}) {
  const rest = [...pieces]
  return new ReadableStream(
    {
      pull(controller) {
        if (rest.length > 0) controller.enqueue(rest.shift())
        else if (breaks) controller.error(new TypeError('terminated'))
        else controller.close()
      },
    },
    { highWaterMark: 0 },
  )
}
