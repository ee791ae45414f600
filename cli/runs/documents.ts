// The YAML and JSON files in which people describe a run, a trigger or a simulation.
import path from 'node:path'
import { isPair, isScalar, parseDocument, visit } from 'yaml'
import type { z } from 'zod'
import { messageOf } from '../../protocol/errors.ts'
import { isObject } from '../../protocol/json.ts'
import { LIMITS } from '../../protocol/limits.ts'
import { parseInput } from '../../protocol/parse.ts'
import { readText } from '../text-files.ts'

/** Far above what a file that shares some settings needs, and far below what would fill the memory. */
const MAX_ALIASES = 10_000

/** Where a file holds texts, a number or a boolean is taken as it was written: `1.10` stays "1.10". */
const TEXT_MAPS = ['env', 'labels']
const TEXTS = ['name', 'cmd', 'ref', 'secret']
/** What is below these is the user's own. */
const DATA = ['input', 'expected', 'outputSchema', 'match']

const UNQUOTED = ['BAD_ALIAS', 'BAD_SCALAR_START', 'BLOCK_AS_IMPLICIT_KEY', 'MISSING_CHAR', 'UNEXPECTED_TOKEN']

export function parseYaml(text: string): unknown {
  const document = parseDocument(text, { merge: true, stringKeys: true, prettyErrors: true })
  const [problem] = [...document.errors, ...document.warnings]
  if (problem?.code === 'MULTIPLE_DOCS') throw new Error('it must have one document, and "---" begins a second')
  // The lines after the first quote the file, which may hold a secret.
  const hint = problem && UNQUOTED.includes(problem.code) ? '. A text with * @ { } or ": " may need quotes.' : ''
  if (problem) throw new Error(`${problem.message.split('\n')[0]?.replace(/:$/, '')}${hint}`)
  visit(document, {
    Scalar(key, node, ancestors) {
      const keys = ancestors.flatMap((each) => (isPair(each) && isScalar(each.key) ? String(each.key.value) : []))
      const isData = keys.some((name) => DATA.includes(name))
      const isText = TEXT_MAPS.includes(keys.at(-2) ?? '') || TEXTS.includes(keys.at(-1) ?? '')
      if (key === 'key' || typeof node.value === 'string' || node.value === null) return
      if (isText && !isData) node.value = node.source
      else if (
        typeof node.value === 'number' &&
        !(Math.abs(node.value) <= Number.MAX_SAFE_INTEGER || /^[\d.+-]+e/i.test(node.source ?? ''))
      )
        throw new Error(`${keys.join('.')}: JSON cannot hold this number exactly; put it in quotes`)
    },
  })
  const value: unknown = document.toJS({ maxAliasCount: MAX_ALIASES })
  if (!isObject(value)) throw new Error(value === null ? 'it is empty' : 'it must be a mapping of settings')
  // By way of JSON, which also finds an alias that holds itself.
  return JSON.parse(JSON.stringify(value))
}

/** `{$file: PATH}` stands for that file's text, and `{$env: NAME}` for that variable's value. */
function resolveReferences(value: unknown, folder: string): unknown {
  if (Array.isArray(value)) return value.map((each) => resolveReferences(each, folder))
  if (!isObject(value)) return value
  const { $file: file, $env: variable } = Object.keys(value).length === 1 ? value : {}
  if (typeof variable === 'string') {
    if (!process.env[variable]) throw new Error(`the variable ${variable} is not set here`)
    return process.env[variable]
  }
  if (typeof file !== 'string')
    return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, resolveReferences(each, folder)]))
  try {
    return readText(path.resolve(folder, file), LIMITS.runInputBytes)
  } catch (cause) {
    throw new Error(`${file}: ${messageOf(cause)}`, { cause })
  }
}

export function readDocument<Schema extends z.ZodType>(file: string, schema: Schema): z.infer<Schema> {
  try {
    return parseInput(schema, resolveReferences(parseYaml(readText(file, LIMITS.jsonBodyBytes)), path.dirname(file)))
  } catch (cause) {
    throw new Error(`${file} cannot be used: ${messageOf(cause)}`, { cause })
  }
}
