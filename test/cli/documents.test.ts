import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { stringify } from 'yaml'
import { parseYaml } from '../../cli/runs/documents.ts'

test('any input is the same from YAML and from JSON', async () => {
  const leaf = fc.oneof(fc.string(), fc.integer(), fc.boolean(), fc.constant(null))
  await fc.assert(
    fc.property(
      fc.dictionary(fc.constantFrom('env', 'name', 'a b', '1'), fc.oneof(leaf, fc.array(leaf)), {
        noNullPrototype: true,
      }),
      (input) => {
        expect([stringify({ input }), JSON.stringify({ input }, null, '\t')].map(parseYaml)).toEqual([
          { input },
          { input },
        ])
      },
    ),
  )
})

test('what stands where a text belongs is taken as it was written', () => {
  expect(
    parseYaml('shared: &it {name: 1.10}\nenv: {A: 007, B: true}\ncmd: [sleep, 5]\nv: {<<: *it}\nrepeats: 5'),
  ).toMatchObject({
    env: { A: '007', B: 'true' },
    cmd: ['sleep', '5'],
    v: { name: '1.10' },
    repeats: 5,
  })
})

test('a file that cannot be read as it was meant is refused, without being quoted', () => {
  for (const [text, problem] of [
    ['a: 1\na: hunter2', /unique at line 2, column 1$/],
    ['cron: */5 * * * *', /need quotes/],
    ['bind: {name: pr-{/number}}', /need quotes/],
    ['a: !custom 1', /tag/],
    ['a: 1\n---\nb: 2', /one document/],
    ['input: {id: 12345678901234567890}', /input.id: JSON cannot hold/],
    ['input: .nan', /JSON cannot hold/],
    ['# nothing', /empty/],
  ])
    expect(() => parseYaml(text)).toThrow(problem)
})
