import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { addEnvFile, parseEnv } from '../../cli/env-file.ts'

const name = fc.oneof(fc.stringMatching(/^[A-Za-z_]\w{0,8}$/), fc.constantFrom('export', '__proto__'))
const character = fc.oneof(
  fc.constantFrom(...'\n\r\t "\'\\$#=n'.split('')),
  fc.string({ unit: 'binary', minLength: 1, maxLength: 1 }).filter((each) => each !== '\0'),
)
const entry = fc.record({
  name,
  value: fc.string({ unit: character }),
  quote: fc.constantFrom('', "'", '"'),
  before: fc.constantFrom('', '  ', 'export ', '\n', "# it's a comment\n"),
  equals: fc.constantFrom('=', ' = '),
  after: fc.constantFrom('', ' \t', ' # a "note"'),
})

/** In the quotes asked for, if the value can stand in them. */
function spell({ value, quote }) {
  if (quote === '' && /^[^\s'"`#“”‘’„]+$/.test(value)) return value
  if (quote === "'" && !/['\r]/.test(value)) return `'${value}'`
  return `"${value.replaceAll(/["\\]/g, '\\$&').replaceAll('\r', '\\r')}"`
}

const textOf = (entries) => entries.map((it) => `${it.before}${it.name}${it.equals}${spell(it)}${it.after}\n`).join('')

function readSaved(bytes, earlier) {
  using folder = fs.mkdtempDisposableSync(path.join(os.tmpdir(), 'catnap-env-'))
  fs.writeFileSync(path.join(folder.path, '.env'), bytes)
  return addEnvFile(path.join(folder.path, '.env'), earlier)
}

test('any values are read back, in any style, encoding and line ending', async () => {
  const encoding = fc.constantFrom(
    (text) => text,
    (text) => text.slice(0, -1),
    (text) => `\ufeff${text}`,
    (text) => Buffer.from(`\ufeff${text}`, 'utf16le'),
    (text) => Buffer.from(`\ufeff${text}`, 'utf16le').swap16(),
  )
  await fc.assert(
    fc.property(fc.array(entry), fc.constantFrom('\n', '\r\n', '\r'), encoding, (entries, ending, encode) => {
      const read = readSaved(encode(textOf(entries).replaceAll('\n', ending)))
      expect(new Map(Object.entries(read))).toEqual(new Map(entries.map((it) => [it.name, it.value])))
    }),
    { numRuns: 200 },
  )
})

test('an error names its line, and never quotes it', async () => {
  const mistake = fc.constantFrom(
    'hunter2',
    '=hunter2',
    '1hunter2=a',
    'hunter2: a',
    'A="hunter2',
    "A='hunter2",
    'A="a"hunter2',
    'A=hunter2\0',
    'A=“hunter2”',
    'A = ‘hunter2’ # pasted',
    'A=`hunter2`',
  )
  await fc.assert(
    fc.property(fc.array(entry), mistake, (entries, line) => {
      const before = textOf(entries)
      const message = new RegExp(`^line ${before.split('\n').length} (?!.*hunter2)`)
      expect(() => parseEnv(`${before}${line}\nB=1\n`, {})).toThrow(message)
    }),
  )
})

test.each([
  ['A=#fff', '#fff'],
  ['A=a#b c # note', 'a#b c'],
  ['A= # note', ''],
  ['A=a=="b"', 'a=="b"'],
  ['A=${B}', '${B}'],
  ['A=“a” or “b', '“a” or “b'],
  ['A="“a”"', '“a”'],
  [String.raw`A=C:\new`, String.raw`C:\new`],
  [String.raw`A='a\n'`, String.raw`a\n`],
  [String.raw`A="a\n\$\d"`, 'a\n$\\d'],
  ['A', 'inherited'],
])('%s gives %j', (line, value) => {
  expect(parseEnv(line, { A: 'inherited', B: 'b' })).toEqual({ A: value })
})

test('a later file overrides an earlier one', () => {
  expect(readSaved('B=3', { A: '1', B: '2' })).toEqual({ A: '1', B: '3' })
})

test('a value may fill the file', () => {
  expect(readSaved(`A="${'a'.repeat(4_000_000)}"`).A.length).toBe(4_000_000)
})

test('what is not a text file of a sane size is refused with the reason', () => {
  expect(() => readSaved(Buffer.from('A=café', 'latin1'))).toThrow(/not UTF-8/)
  expect(() => readSaved(Buffer.from('A=1', 'utf16le'))).toThrow(/line 1 has a NUL/)
  expect(() => readSaved(Buffer.alloc(5 << 20, '#'))).toThrow(/at most/)
})
