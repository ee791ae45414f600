// Node's own parser is not used, since it drops a line that it cannot read without a word.
import { InvalidArgumentError } from 'commander'
import { messageOf } from '../protocol/errors.ts'
import { readText } from './text-files.ts'

const MAX_FILE_BYTES = 4 << 20
const NAME = /[^\S\n]*(?:export[^\S\n]+)?([A-Za-z_][\w.-]*)[^\S\n]*/y
const BLANK = /[^\S\n]*(?:#[^\n]*)?(?:\n|$)/y
const QUOTED = /=[^\S\n]*(?:'([^']*)'|"((?:[^"\\]|\\[^])*)")/y
const OPEN_QUOTE = /=[^\S\n]*['"]/y
const PLAIN = /=([^\n]*)/y
/** A word processor's quotes, and backticks, which some read as quotes and a shell as a command. */
const DOUBTFUL_QUOTES = /^(?:[“”„].*[“”]|[‘’].*’|`.*`)$/
const ESCAPES: Record<string, string> = { n: '\n', r: '\r', t: '\t', '"': '"', '\\': '\\', $: '$' }

type Variables = Record<string, string>

/** An error names the line and never its text, which may be a secret. `outer` has the values of bare names. */
export function parseEnv(source: string, outer: Partial<Variables>): Variables {
  const text = source.replaceAll(/\r\n?/g, '\n')
  const problemAt = (index: number, what: string): Error =>
    new Error(`line ${text.slice(0, index).split('\n').length} ${what}`)
  if (text.includes('\0')) throw problemAt(text.indexOf('\0'), 'has a NUL character; save the file as UTF-8 text')
  const variables = new Map<string, string>()
  let position = 0
  const take = (pattern: RegExp): RegExpExecArray | null => {
    pattern.lastIndex = position
    const match = pattern.exec(text)
    if (match) position = pattern.lastIndex
    return match
  }
  while (position < text.length) {
    if (take(BLANK)) continue
    const start = position
    const problem = (what: string): Error => problemAt(start, what)
    const readValue = (name: string): string => {
      const quoted = take(QUOTED)
      if (quoted && !take(BLANK)) throw problem('goes on after its closing quote, or lacks that quote')
      if (quoted)
        return (
          quoted[1] ?? (quoted[2] ?? '').replaceAll(/\\([^])/g, (escape, letter: string) => ESCAPES[letter] ?? escape)
        )
      if (take(OPEN_QUOTE)) throw problem('opens a quote that is never closed')
      const plain = take(PLAIN)?.[1]
        ?.replace(/\s#[^]*/, '')
        .trim()
      if (plain && DOUBTFUL_QUOTES.test(plain))
        throw problem(
          'has its value in curly quotes or backticks; use straight quotes, around them if they belong to it',
        )
      if (plain !== undefined) return plain
      const inherited = take(BLANK) && outer[name]
      if (typeof inherited !== 'string') throw problem('is not NAME=value, nor the name of a variable that is set here')
      return inherited
    }
    const name = take(NAME)?.[1]
    if (!name) throw problem('does not start with a name; write NAME=value')
    variables.set(name, readValue(name))
  }
  return Object.fromEntries(variables)
}

export function addEnvFile(file: string, earlier: Variables = {}): Variables {
  try {
    return { ...earlier, ...parseEnv(readText(file, MAX_FILE_BYTES), process.env) }
  } catch (error) {
    throw new InvalidArgumentError(`It cannot be read: ${messageOf(error)}.`)
  }
}
