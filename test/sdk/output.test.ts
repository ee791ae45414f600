import * as fc from 'fast-check'
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { INTERRUPTED, OUTPUT_HEADERS } from '../../protocol/output.ts'
import { Process } from '../../sdk/processes.ts'
import { bodyOf, inPieces, pieceSizes, toNdjson } from '../protocol/pieces.ts'
import { refusal, transportTo, withoutPauses } from './fake-server.ts'

beforeEach(() => vi.useFakeTimers())
afterEach(() => vi.useRealTimers())

const EXIT = { type: 'exit', exitCode: 3, signal: null, reason: 'exited' }
const cuts = fc.array(fc.record({ at: fc.nat(300), how: fc.constantFrom('ends', 'breaks', 'unavailable') }))
const chunks = fc.array(
  fc.record({ type: fc.constantFrom('stdout', 'stderr', 'gap'), data: fc.uint8Array({ minLength: 1 }) }),
)

const processOn = (answer, maxRetries) =>
  new Process(transportTo(answer, maxRetries), '/p', { id: 'p1', generation: 1 })
const readAll = (events) => withoutPauses(Array.fromAsync(events))
const toLine = ({ data, ...event }) => (data ? { ...event, data: Buffer.from(data).toString('base64') } : event)

function eventsOf(written) {
  let end = 0
  return written.map(({ type, data }) => {
    const offset = (end += data.length) - data.length
    return type === 'gap' ? { type, offset, bytes: data.length } : { type, offset, data: new Uint8Array(data) }
  })
}

/** Serves the events from the offset asked for, and cuts each connection as the script says. */
function serving(events, script, last = [EXIT]) {
  const rest = [...script]
  return ({ searchParams }) => {
    const offset = Number(searchParams.get('offset'))
    const { at, how } = rest.shift() ?? {}
    let bytes = toNdjson([...events.filter((event) => event.offset >= offset).map(toLine), ...last]).subarray(0, at)
    if (how === 'unavailable')
      bytes = Buffer.concat([bytes.subarray(0, bytes.lastIndexOf(10) + 1), toNdjson([{ type: 'error', code: how }])])
    const headers = { [OUTPUT_HEADERS.offset]: offset }
    return new Response(bodyOf(inPieces(bytes, [37]), { breaks: how === 'breaks' }), { headers })
  }
}

test('each byte, each gap and the exit arrive once, wherever the stream is cut', async () => {
  await fc.assert(
    fc.asyncProperty(chunks, cuts, async (written, script) => {
      const events = eventsOf(written)
      expect(await readAll(processOn(serving(events, script)).output())).toEqual([...events, EXIT])
    }),
  )
})

test('a stream that never gets to its exit fails, and no exit is made up', async () => {
  await fc.assert(
    fc.asyncProperty(chunks, cuts, async (written, script) => {
      const [events, seen] = [eventsOf(written), []]
      const output = processOn(serving(events, script, []), 11).output()
      const reading = Array.fromAsync(output, (event) => seen.push(event))
      await expect(withoutPauses(reading)).rejects.toMatchObject({ code: 'connection_failed' })
      expect(seen).toEqual(events)
    }),
    { numRuns: 15 },
  )
})

test('cuts do not use up the retries while each connection brings something', async () => {
  const events = eventsOf(Array.from({ length: 9 }, () => ({ type: 'stdout', data: [1] })))
  const script = events.map(() => ({ at: 60 }))
  expect(await readAll(processOn(serving(events, script), 1).output())).toEqual([...events, EXIT])
})

test('text is whole though its characters are split across chunks, streams and connections', async () => {
  const text = fc.tuple(fc.constantFrom('', '\ufeff'), fc.string({ unit: 'binary' })).map((parts) => parts.join(''))
  await fc.assert(
    fc.asyncProperty(fc.record({ stdout: text, stderr: text }), pieceSizes, cuts, async (texts, sizes, script) => {
      const interleaved = Object.entries(texts)
        .flatMap(([type, whole]) => inPieces(Buffer.from(whole), sizes).map((data, turn) => ({ type, data, turn })))
        .toSorted((a, b) => a.turn - b.turn)
      const events = await readAll(processOn(serving(eventsOf(interleaved), script)).text())
      expect(events.pop()).toEqual(EXIT)
      const read = { stdout: '', stderr: '' }
      for (const event of events) read[event.type] += event.text
      expect(read).toEqual(texts)
    }),
    { numRuns: 50 },
  )
})

test('the halves of characters on either side of a gap are not joined', async () => {
  const written = ['stdout', 'gap', 'stdout'].map((type, index) => ({ type, data: [index ? 0xa9 : 0xc3] }))
  const events = await readAll(processOn(serving(eventsOf(written), [])).text())
  expect(events.map(({ type, text }) => text ?? type)).toEqual(['\ufffd', 'gap', '\ufffd', 'exit'])
})

test('a tail goes on from where it began, and a lost generation ends it as interrupted', async () => {
  const replies = [new Response('', { headers: { [OUTPUT_HEADERS.offset]: 70 } }), refusal(409, 'old_generation')]
  const queries = []
  const process = processOn(({ search }) => queries.push(search) && replies.shift())
  expect(await readAll(process.output({ tailBytes: 30 }))).toEqual([{ type: 'exit', ...INTERRUPTED }])
  expect(queries).toEqual(['?tailBytes=30&follow=true&generation=1', '?offset=70&follow=true&generation=1'])
})

test('an error in the stream is thrown with its code', async () => {
  const process = processOn(serving([], [], [{ type: 'error', code: 'guest_error', message: 'no' }]))
  await expect(readAll(process.output())).rejects.toMatchObject({ name: 'CatnapError', code: 'guest_error' })
})
