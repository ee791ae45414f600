// What the pages work out from the API's replies.
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { readTail } from '../../dashboard/data/tail.ts'
import { matches, parseFilter } from '../../dashboard/fleet/filter.ts'
import { outcomeOf, stepsOf } from '../../dashboard/runs/steps.ts'
import { allowanceFor } from '../../dashboard/sandbox/allowance.ts'
import { spansOf, totalsOf } from '../../dashboard/sandbox/spans.ts'
import { Typeahead } from '../../dashboard/sandbox/typeahead.ts'
import { daysOf, scaleFor } from '../../dashboard/usage/periods.ts'

const at = (ms) => new Date(ms).toISOString()

test('a filter splits into labels and words', async () => {
  const filter = parseFilter('  Store url:https://a.test ')
  expect(filter).toEqual({ labels: { url: 'https://a.test' }, words: ['store'] })
  const sandbox = { id: 'sb1', template: 'base', labels: {} }
  expect(['storefront', 'other', null].map((name) => matches({ ...sandbox, name }, filter))).toEqual([
    true,
    false,
    false,
  ])
  const word = fc.stringMatching(/^[a-z<>]{1,8}$/)
  await fc.assert(
    fc.property(fc.dictionary(word, word, { noNullPrototype: true }), fc.array(word), (labels, words) => {
      const text = [...Object.entries(labels).map((pair) => pair.join(':')), ...words].join(' \t')
      expect(parseFilter(text)).toEqual({ labels, words })
    }),
  )
})

test("the timeline's spans cover the period once, in whatever order events came", async () => {
  const change = fc.record({
    ms: fc.nat(1000),
    state: fc.constantFrom('running', 'standby'),
    tier: fc.constantFrom('frozen', 'disk'),
  })
  await fc.assert(
    fc.property(fc.array(change, { minLength: 1 }), fc.nat(900), (changes, sinceMs) => {
      const spans = spansOf(
        changes.map(({ ms, ...rest }) => ({ type: 'state', at: at(ms), ...rest })),
        sinceMs,
        900,
      )
      const startMs = Math.max(sinceMs, Math.min(...changes.map(({ ms }) => ms)))
      expect([...totalsOf(spans).values()].reduce((sum, ms) => sum + ms, 0)).toBe(Math.max(0, 900 - startMs))
      for (const [index, span] of spans.slice(1).entries()) {
        expect(span.fromMs).toBe(spans[index].toMs)
        expect(span.phase).not.toBe(spans[index].phase)
      }
    }),
  )
  const events = [
    { type: 'state', at: at(10), state: 'running', tier: null },
    { type: 'exec', at: at(15) },
    { type: 'state', at: at(30), state: 'standby', tier: 'disk' },
  ]
  expect(Object.fromEntries(totalsOf(spansOf(events, -Infinity, 100)))).toEqual({ running: 20, disk: 70 })
})

test('the tail of a trace is its newest events, found without reading it all', async () => {
  await fc.assert(
    fc.asyncProperty(
      fc.nat(300),
      fc.oneof(fc.nat(300), fc.nat(10 ** 7)),
      fc.integer({ min: 1, max: 60 }),
      async (first, more, limit) => {
        let [length, read] = [first, 0]
        async function* after(seq) {
          while (seq < length) yield (read++, { seq: ++seq })
        }
        const known = await readTail(after, [], limit)
        ;[length, read] = [first + more, 0]
        const kept = Math.min(limit, length)
        expect(await readTail(after, known, limit)).toEqual(
          Array.from({ length: kept }, (_, index) => ({ seq: length - kept + index + 1 })),
        )
        expect(read).toBeLessThan(3 * limit + 60)
      },
    ),
  )
})

test("a run's step has its end and its findings", () => {
  const steps = stepsOf(
    [
      { type: 'sandbox' },
      { type: 'program.ended', step: 1, exitCode: 0 },
      { type: 'program', step: 2, argv: ['curl', '-s'] },
      { type: 'request', step: 3, method: 'GET', url: 'http://a.test/' },
      { type: 'request.ended', step: 3, outcome: 'denied', status: 403, durationMs: 5 },
      { type: 'finding', step: 3, guardrail: 'network', reason: 'no' },
      { type: 'program.ended', step: 2, exitCode: 22, durationMs: 9 },
    ].map((event, seq) => ({ seq, at: at(seq), ...event })),
  )
  expect(steps.map((step) => [step.title, step.durationMs, outcomeOf(step), step.findings])).toEqual([
    ['curl -s', 9, 'exit 22', []],
    ['GET http://a.test/', 5, 'denied', ['network: no']],
  ])
})

test('only the one host that the default refused can be allowed', () => {
  const refused = (host, rule = 'default') => allowanceFor({ host, port: 443, rule })
  expect(refused('a.test')).toEqual({ host: 'a.test', ports: [443], action: 'allow' })
  expect(['203.0.113.7', '2001:db8::7'].map((host) => refused(host).cidr)).toEqual([
    '203.0.113.7/32',
    '2001:db8::7/128',
  ])
  expect([refused('a.test', 'rules[0]'), refused('*'), refused('*.com'), refused('0.0.0.0/0')]).toEqual([
    null,
    null,
    null,
    null,
  ])
})

test('keys reach a shell once and in order, whenever it connects', async () => {
  await fc.assert(
    fc.property(fc.array(fc.oneof(fc.string(), fc.boolean(), fc.constant(null))), (moves) => {
      const [typeahead, got] = [new Typeahead(), []]
      const connect = () => typeahead.onData((data) => got.push(data))
      let shell = null
      for (const move of [...moves, false]) {
        if (typeof move === 'string') typeahead.type(move)
        else if (move !== null) typeahead.setHeld(move)
        else shell = shell ? shell.dispose() : connect()
      }
      if (!shell) connect()
      expect(got).toEqual(moves.filter((move) => typeof move === 'string'))
    }),
  )
})

test('a period is whole days in UTC, and a scale holds its largest amount', () => {
  const outline = (period) => {
    const days = daysOf(period, Date.UTC(2028, 2, 1, 23, 59))
    return [days[0], days.at(-1), days.length]
  }
  expect(['7 days', 'this month', 'last month'].map(outline)).toEqual([
    ['2028-02-24', '2028-03-01', 7],
    ['2028-03-01', '2028-03-01', 1],
    ['2028-02-01', '2028-02-29', 29],
  ])
  expect([0, 2, 3, 61, 100, 101].map(scaleFor)).toEqual([2, 2, 4, 100, 100, 200])
})
