// What every reader of a process's output needs. It loads no schema, so it costs a browser little.
import { base64Length } from './bytes.ts'
import type { Exit } from './exec.ts'
import type { OutputLine } from './processes.ts'

/** Say where a stream of output begins, so that it can be resumed even before its first line. */
export const OUTPUT_HEADERS = {
  offset: 'Catnap-Offset',
  generation: 'Catnap-Generation',
  outputBytes: 'Catnap-Output-Bytes',
}

export const INTERRUPTED = { exitCode: null, signal: null, reason: 'interrupted' } as const satisfies Exit

export interface OutputStart {
  offset: number
  generation: number
  /** How much the process had written by then. */
  outputBytes: number
}

export function startOf(headers: Headers): OutputStart {
  const read = (name: keyof OutputStart): number => Number(headers.get(OUTPUT_HEADERS[name]))
  return { offset: read('offset'), generation: read('generation'), outputBytes: read('outputBytes') }
}

/** Where a reader goes on after this line, if the line moves it. */
export function offsetAfter(line: OutputLine): number | null {
  if (line.type === 'gap') return line.offset + line.bytes
  return 'data' in line ? line.offset + base64Length(line.data) : null
}
