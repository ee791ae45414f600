import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { mergePatch, valueAt } from '../../protocol/json.ts'
import { scoreIn } from '../../worker/runs/checks.ts'
import { BEGIN, Queue } from '../../worker/runs/queue.ts'
import { mismatchOf, requireSchema } from '../../worker/runs/schema.ts'
import { departureOf, firstDifference, structureOf } from '../../worker/runs/structure.ts'
import { newSql } from './sql.ts'

function newQueue() {
  const kept = new Map()
  return new Queue({ sql: newSql(), kv: { get: (key) => kept.get(key), put: (key, value) => kept.set(key, value) } })
}

const queued = (id, sandboxName) => ({
  id,
  state: 'queued',
  createdAt: '2030-01-01',
  sandboxName,
  triggerId: null,
  simulationId: null,
})

test("a payload's name cancels no run that its caller named, and a turn is found behind a long wait", () => {
  const queue = newQueue()
  for (let n = 0; n < 120; n++) queue.add(queued(`own${n}`, 'a'), { run: {} })
  queue.add(queued('bound', 'a'), { run: {}, isBound: true })
  queue.addClosing('closing', 'a', 'closed')
  queue.add(queued('other', 'b'), { run: {} })
  expect(queue.errands().map(({ id, due }) => `${id} ${due}`)).toEqual(['own0 begin', 'bound closed', 'other begin'])
})

test('temporary files and caches are no part of a structure', async () => {
  const events = [
    'written sedAb3xQz',
    'written .npm/_logs/T12.log',
    'removed sedAb3xQz',
    'written tmp.Xk3jd9Qa1z/a',
    'removed b',
  ]
    .map((each) => each.split(' '))
    .map(([what, name], index) => ({ type: `file.${what}`, path: `/w/${name}`, step: index + 1 }))
  expect((await structureOf(events)).map(({ shape }) => shape)).toEqual(['write /w/*/a', 'remove /w/b'])
})

test('whatever comes and ends, the queue keeps its limits and the order of each sandbox, and starts each run once', async () => {
  const submit = fc.record({ lane: fc.constantFrom(null, 'a', 'b'), isLimited: fc.boolean(), isClosing: fc.boolean() })
  await fc.assert(
    fc.property(
      fc.integer({ min: 1, max: 4 }),
      fc.array(fc.oneof(submit, fc.nat()), { size: 'medium' }),
      (limit, events) => {
        const queue = newQueue()
        queue.setConcurrency(limit)
        const [waiting, running] = [[], []]
        const proceed = () => {
          for (const errand of queue.errands()) {
            const [entry] = waiting.splice(waiting.findIndex(({ id }) => id === errand.id) >>> 0, 1)
            const before = [...waiting, ...running].filter(({ lane, n }) => lane && lane === entry.lane && n < entry.n)
            expect([errand.due, before]).toEqual([BEGIN, []])
            running.push(entry)
            queue.noteDone(errand)
          }
          const runs = running.filter(({ isClosing }) => !isClosing)
          expect([runs.length <= limit, runs.filter(({ isLimited }) => isLimited).length <= 2]).toEqual([true, true])
        }
        const end = (index) => running.splice(index % running.length, 1).forEach(({ id }) => queue.leave(id))
        for (const [n, event] of events.entries()) {
          if (typeof event === 'number') end(event)
          else {
            const { lane, isLimited, isClosing } = event
            const id = `id${n}`
            for (const _ of [1, 2]) {
              if (isClosing) queue.addClosing(id, lane)
              else queue.add(queued(id, lane), { run: isLimited ? { queue: { name: 'two', concurrency: 2 } } : {} })
            }
            waiting.push({ ...event, id, n })
          }
          proceed()
        }
        for (; running.length > 0; proceed()) end(0)
        expect(waiting).toEqual([])
      },
    ),
  )
})

test('a pointer finds what is at any path, whatever its keys hold, and nothing that is inherited', async () => {
  await fc.assert(
    fc.property(
      fc.array(fc.oneof(fc.string({ unit: fc.constantFrom('/', '~', '0', '1', 'é') }), fc.nat(2))),
      (keys) => {
        const wrap = (inner, key) => (typeof key === 'number' ? [0, 0, 0].with(key, inner) : { [key]: inner })
        const pointer = keys.map((key) => `/${String(key).replaceAll('~', '~0').replaceAll('/', '~1')}`).join('')
        const document = keys.reduceRight(wrap, { here: [] })
        expect(['/here', '/constructor', '/here/length'].map((rest) => valueAt(document, pointer + rest))).toEqual([
          [],
          undefined,
          undefined,
        ])
      },
    ),
  )
})

test('a merge patch changes nothing the second time', async () => {
  await fc.assert(
    fc.property(fc.jsonValue(), fc.jsonValue(), (target, patch) => {
      expect(mergePatch(mergePatch(target, patch), patch)).toEqual(mergePatch(target, patch))
    }),
  )
  expect(mergePatch({ a: { b: 1, c: 2 }, d: [1] }, { a: { b: null }, d: [2] })).toEqual({ a: { c: 2 }, d: [2] })
})

test("a validator's score is its last line, as a number or in JSON", async () => {
  await fc.assert(
    fc.property(
      fc.string(),
      fc.double({ noNaN: true, noDefaultInfinity: true }),
      fc.boolean(),
      (before, score, isJson) => {
        expect(scoreIn(`${before}\n${isJson ? JSON.stringify({ score }) : score}\r\n`)).toBe(score + 0)
      },
    ),
  )
  expect(['', '3 passed', '0x10', '1e999', '{"score": "1"}'].map(scoreIn)).toEqual([null, null, null, null, null])
})

test('a trace departs from a baseline only when it has more changes than are allowed, and at its first new step', async () => {
  const shapesOf = (names) => structureOf(names.map((name, index) => ({ type: 'agent.tool', name, step: index + 1 })))
  await fc.assert(
    fc.asyncProperty(
      fc.uniqueArray(fc.nat()),
      fc.uniqueArray(fc.nat(20), { maxLength: 5 }),
      fc.nat(5),
      async (names, places, maxChanges) => {
        const changed = places.reduce((all, place) => all.toSpliced(place, 0, `new ${place}`), names)
        const [good, given] = [await shapesOf(names), await shapesOf(changed)]
        const first = changed.findIndex((name) => typeof name === 'string')
        expect(firstDifference(given, good)?.commonSteps ?? -1).toBe(first)
        expect(departureOf(good, given, { run: 'it', maxChanges })?.step).toBe(
          places.length > maxChanges ? first + 1 : undefined,
        )
      },
    ),
  )
})

test('a schema is applied by its draft, and one that is wrong is refused with the place', () => {
  const schema = {
    $defs: { n: { type: 'integer' } },
    properties: { type: { items: { $ref: '#/$defs/n' } } },
    'x-own': { type: 1 },
  }
  requireSchema('it', schema)
  expect([mismatchOf({ type: [1] }, schema), mismatchOf({ type: [1, 'a'] }, schema)]).toEqual([
    null,
    expect.stringMatching(/^#\/type\/1: /),
  ])
  expect(
    mismatchOf(1, { $schema: 'http://json-schema.org/draft-04/schema#', minimum: 1, exclusiveMinimum: true }),
  ).not.toBeNull()
  expect(() => requireSchema('it', { items: { required: true } })).toThrow(/it: \/items\/required/)
  expect(() => requireSchema('it', { pattern: '(' })).toThrow(/regular expression/)
})
