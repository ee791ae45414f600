import { joinBytes, toBytes } from '../../protocol/bytes.ts'

const ESCAPE = '\x1b'
/** What a program sends to ask a terminal for its kind, its cursor, a mode, its size, a colour or a setting. */
const QUERY = new RegExp(
  [
    String.raw`${ESCAPE}\[(?:[>=]?0?c|\??\d+n|\??\d+\$p|>0?q|\?u|\?\d+m|(?:1[13-9]|2[01])t)`,
    String.raw`${ESCAPE}\][\w;]*;\?[\w;?]*(?:\x07|${ESCAPE}\\)`,
    String.raw`${ESCAPE}P[+$]q[ -~]*${ESCAPE}\\`,
    `${ESCAPE}Z`,
  ].join('|'),
  'g',
)
/** Does nothing but break off an unfinished sequence, as the question in whose place it stands did. */
const TERMINATOR = toBytes(`${ESCAPE}\\`)

/** A terminal that is shown old questions answers them, and the answers would be typed into today's shell. */
export function withoutQueries(bytes: Uint8Array): Uint8Array {
  // One character for each byte, so that a match's index is an offset.
  const text = Array.from(bytes, (byte) => String.fromCharCode(byte)).join('')
  const kept: Uint8Array[] = []
  let start = 0
  for (const { index, 0: query } of text.matchAll(QUERY)) {
    kept.push(bytes.subarray(start, index), TERMINATOR)
    start = index + query.length
  }
  return joinBytes([...kept, bytes.subarray(start)])
}
