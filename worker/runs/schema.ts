// JSON Schema, by an interpreter, since a Worker may not compile code.
import { dereference, type Schema, type SchemaDraft, Validator } from '@cfworker/json-schema'
import { z } from 'zod'
import { ApiError, messageOf } from '../../protocol/errors.ts'
import { isObject } from '../../protocol/json.ts'

const MAX_SHOWN = 3

const Type = z.enum(['null', 'boolean', 'object', 'array', 'number', 'integer', 'string'])
const Pattern = z.string().refine((text) => {
  try {
    return Boolean(new RegExp(text, 'u'))
  } catch {
    return false
  }
}, 'must be a regular expression')
const Schemas = z.record(z.string(), z.unknown())
const BOUNDS = ['minimum', 'maximum', 'multipleOf', 'minLength', 'maxLength', 'minItems', 'maxItems']

/** The keywords whose wrong use would fail every run, or pass every run. */
const Keywords = z.looseObject({
  type: z.union([Type, z.array(Type)], { error: `must be one or more of ${Type.options.join(', ')}` }).optional(),
  required: z.array(z.string()).optional(),
  enum: z.array(z.unknown()).optional(),
  pattern: Pattern.optional(),
  properties: Schemas.optional(),
  patternProperties: z.record(Pattern, z.unknown()).optional(),
  ...Object.fromEntries(BOUNDS.map((name) => [name, z.number().optional()])),
  ...Object.fromEntries(['allOf', 'anyOf', 'oneOf'].map((name) => [name, z.array(z.unknown()).optional()])),
})

function asSchema(given: unknown): Schema | boolean {
  return isObject(given) ? structuredClone(given) : given === true
}

function draftOf(schema: Schema | boolean): SchemaDraft {
  const named = typeof schema === 'boolean' ? '' : String(schema.$schema)
  return /draft-04/.test(named) ? '4' : /draft-0[67]/.test(named) ? '7' : /2019-09/.test(named) ? '2019-09' : '2020-12'
}

function problemIn(given: unknown): string | null {
  const known = dereference(asSchema(given))
  for (const [address, schema] of Object.entries(known)) {
    const place = address.split('#')[1] ?? ''
    // What a keyword of an application's own holds is no schema.
    if (typeof schema === 'boolean' || /\/(x-[^/]*|examples?)(\/|$)/.test(place)) continue
    const [issue] = Keywords.safeParse(schema).error?.issues ?? []
    if (issue) return `${[place, ...issue.path].join('/')}: ${issue.message}`
    if (schema.$ref && known[schema.__absolute_ref__ ?? ''] === undefined)
      return `${place}/$ref: names nothing in this schema, and no other is fetched`
  }
  return null
}

export function requireSchema(field: string, given: unknown): void {
  let problem: string | null
  try {
    problem = problemIn(given)
  } catch (error) {
    problem = messageOf(error)
  }
  if (problem) throw new ApiError('invalid_request', `${field}: ${problem.slice(0, 500)}`)
}

/** Null if the value fits. */
export function mismatchOf(value: unknown, given: unknown): string | null {
  const schema = asSchema(given)
  try {
    const { valid, errors } = new Validator(schema, draftOf(schema)).validate(value)
    // Each failure is also reported for all that contains it.
    const inmost = errors.filter(({ keyword }) => !/^(properties|items|prefixItems|allOf|\$ref)$/.test(keyword))
    const shown = (inmost.length > 0 ? inmost : errors).slice(0, MAX_SHOWN)
    return valid
      ? null
      : shown.map(({ instanceLocation, error }) => `${instanceLocation}: ${error}`.slice(0, 400)).join(' ')
  } catch (error) {
    return `the schema cannot be applied (${messageOf(error).slice(0, 300)}).`
  }
}
