import xterm from '@xterm/headless'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { withoutQueries } from '../../sdk/session/scrollback.ts'

const escaped = (sequences) => sequences.map((sequence) => `\x1b${sequence}`)
const QUERIES = escaped([
  ...'[c [0c [>c [=c [5n [6n [?6n [4$p [?2026$p [>q [?u [?4m [14t [18t Z'.split(' '),
  ...[']10;?', ']10;?;?', ']4;1;?', ']4;1;?;2;?', ']52;c;?'].flatMap((body) => [`${body}\x07`, `${body}\x1b\\`]),
  'P$qm\x1b\\',
  'P+q544e\x1b\\',
])
const DRAWING = [
  ...escaped(['[31m', '[0m', '[2;3H', '[K', '[?25l', '[>4;2m', '[2 q', '[22;0t', ']0;why?\x07', ']4;1;#ff0000\x07']),
  'c',
  '6n',
  '猫',
  '?',
  '\r\n',
]
/** What a program that was killed while it wrote leaves behind. */
const UNFINISHED = escaped(['[', '[6', '[3'])

const filtered = (text) => Buffer.from(withoutQueries(Buffer.from(text))).toString()

async function shown(text) {
  const terminal = new xterm.Terminal({ rows: 4, cols: 20, allowProposedApi: true, logLevel: 'off' })
  const answers = []
  terminal.onData((answer) => answers.push(answer))
  await new Promise((resolve) => terminal.write(text, resolve))
  const rows = [0, 1, 2, 3].map((row) => terminal.buffer.active.getLine(row).translateToString())
  terminal.dispose()
  return { rows, answers }
}

test('scrollback looks the same on a real terminal, which finds nothing in it to answer', async () => {
  const part = fc.oneof(...[QUERIES, DRAWING, UNFINISHED].map((parts) => fc.constantFrom(...parts)))
  await fc.assert(
    fc.asyncProperty(fc.array(part, { minLength: 1 }), async (parts) => {
      // An unfinished sequence is always broken off by the next, so no question comes about by chance.
      const text = parts.map((each) => (UNFINISHED.includes(each) ? `${each}\x1b[6n` : each)).join('')
      expect(await shown(filtered(text))).toEqual({ rows: (await shown(text)).rows, answers: [] })
    }),
    { examples: [[['\x1b[', 'c']]] },
  )
})

test.each(QUERIES)('the question %j is taken out', (query) => {
  expect(filtered(`猫${query}b`).replace('\x1b\\', '')).toBe('猫b')
})

test('all other bytes are kept, even those that are not text', async () => {
  const noise = fc.uint8Array().map((bytes) => bytes.filter((byte) => byte !== 0x1b))
  const drawing = fc.constantFrom(...DRAWING).map((text) => Buffer.from(text))
  await fc.assert(
    fc.property(fc.array(fc.oneof(noise, drawing)), (parts) => {
      expect(Buffer.from(withoutQueries(Buffer.concat(parts)))).toEqual(Buffer.concat(parts))
    }),
  )
})
