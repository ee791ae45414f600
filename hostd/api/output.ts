import type { ServerResponse } from 'node:http'
import { oldGeneration } from '../../protocol/errors.ts'
import type { MachineOutput } from '../../protocol/host-api.ts'
import { INTERRUPTED, OUTPUT_HEADERS } from '../../protocol/output.ts'
import { type OutputLine, Window } from '../../protocol/processes.ts'
import { malformed, parseGuestJson } from '../channel/guest-call.ts'
import { GuestOutputHead, GuestProcess } from '../channel/guest-replies.ts'
import { type GuestRecord, readRecords } from '../channel/records.ts'
import type { Log } from '../log.ts'
import type { Machine } from '../machines/machine.ts'
import { traceEnd } from '../trace/call-events.ts'
import { Feed } from './feed.ts'

const OFFSET_BYTES = 8

/** The lines for one record, which start with a gap if the guest no longer has the bytes from `offset` on. */
export function toLines({ kind, payload }: GuestRecord, offset: number): { lines: OutputLine[]; next: number } {
  const gapUpTo = (next: number): OutputLine[] => {
    if (next < offset || !Number.isSafeInteger(next)) throw malformed('output out of order')
    return next > offset ? [{ type: 'gap', offset, bytes: next - offset }] : []
  }
  if (kind === 'item') return { lines: [{ type: 'resized', ...parseGuestJson(Window, payload) }], next: offset }
  if (kind === 'end') {
    const { outputBytes: next, exitCode, signal, reason } = parseGuestJson(GuestProcess, payload)
    // The agent may have sent bytes that came after it last counted them.
    const end = Math.max(next, offset)
    const last: OutputLine = reason ? { type: 'exit', exitCode, signal, reason } : { type: 'running', offset: end }
    return { lines: [...gapUpTo(end), last], next: end }
  }
  if (kind === 'bytes' || payload.length <= OFFSET_BYTES) throw malformed('a malformed record')
  const start = Number(payload.readBigUInt64LE())
  const line = { type: kind, offset: start, data: payload.toString('base64', OFFSET_BYTES) }
  return { lines: [...gapUpTo(start), line], next: start + payload.length - OFFSET_BYTES }
}

export function sendOutput(machine: Machine, query: MachineOutput, response: ServerResponse, log: Log): Promise<void> {
  const feed = new Feed<OutputLine>(machine, 'output', query, response)
  const { processId: id, follow } = query
  let { offset = 0, tailBytes, generation } = query
  const requireGeneration = (): void => {
    generation ??= machine.record.generation
    if (generation !== machine.record.generation) throw oldGeneration(generation, machine.record.generation)
  }

  return feed.run(async () => {
    if (feed.hasBegun && generation !== machine.record.generation) return feed.send({ type: 'exit', ...INTERRUPTED })
    if (generation !== undefined) requireGeneration()
    const request = { op: 'output', id, offset, tailBytes, follow } as const
    const [{ process, offset: start }, stream] = await feed.open(request, GuestOutputHead, requireGeneration)
    if (tailBytes !== undefined) [offset, tailBytes] = [start, undefined]
    feed.begin({
      [OUTPUT_HEADERS.offset]: offset,
      [OUTPUT_HEADERS.generation]: machine.record.generation,
      [OUTPUT_HEADERS.outputBytes]: process.outputBytes,
    })
    using _attached = process.pty && follow ? machine.activity.attachTerminal() : null
    // Nobody waits for a terminal to end: its bytes and its foreground job keep the sandbox awake instead.
    const letSleepIfCaughtUp = (): void => {
      if (follow && (query.passive || process.pty) && offset >= process.outputBytes) feed.letSleep()
    }
    letSleepIfCaughtUp()
    if (process.pty) await feed.send({ type: 'resized', ...process.pty })
    for await (const record of readRecords(stream)) {
      const { lines, next } = toLines(record, offset)
      if (record.kind === 'end') traceEnd(machine.trace, id, parseGuestJson(GuestProcess, record.payload))
      if (process.pty && next > offset) machine.activity.moved('terminal', performance.now())
      offset = next
      letSleepIfCaughtUp()
      for (const line of lines) await feed.send(line)
    }
  }, log)
}
