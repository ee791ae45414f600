import type { z } from 'zod'
import { joinBytes } from './bytes.ts'
import { ApiError, messageOf } from './errors.ts'

const MAX_ISSUES = 5
const MAX_QUOTED_LENGTH = 80

function quote(key: PropertyKey): string {
  const text = String(key)
  return text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}…` : text
}

function describe(issue: z.core.$ZodIssue, noun: string): string {
  const path = issue.path.map(quote)
  if (issue.code === 'unrecognized_keys') {
    const names = issue.keys.slice(0, MAX_ISSUES).map((key) => `"${[...path, quote(key)].join('.')}"`)
    return `unknown ${noun} ${names.join(', ')}`
  }
  const message = issue.code === 'invalid_key' ? `the name ${issue.issues[0]?.message}` : issue.message
  return `${path.join('.') || 'the body'}: ${message}`
}

/** Parses a caller's input, or throws a 400 that names what is wrong. It quotes names, never values. */
export function parseInput<Schema extends z.ZodType>(schema: Schema, input: unknown, noun = 'field'): z.infer<Schema> {
  const parsed = schema.safeParse(input)
  if (parsed.success) return parsed.data
  const problems = parsed.error.issues.slice(0, MAX_ISSUES).map((issue) => describe(issue, noun))
  throw new ApiError('invalid_request', problems.join('; '))
}

/** Reads a whole body, and stops as soon as it passes the limit. */
export async function readLimited(
  body: AsyncIterable<Uint8Array> | null,
  maxBytes: number,
): Promise<Uint8Array<ArrayBuffer>> {
  const chunks: Uint8Array[] = []
  let total = 0
  for await (const chunk of body ?? []) {
    total += chunk.length
    if (total > maxBytes) throw new ApiError('too_large', `The body is larger than the limit of ${maxBytes} bytes.`)
    chunks.push(chunk)
  }
  return joinBytes(chunks)
}

// zod drops this key without a word, so it is refused here.
function refusePrototypeKey(key: string, value: unknown): unknown {
  if (key === '__proto__') throw new Error('"__proto__" cannot be used as a name')
  return value
}

/** An empty body counts as `{}`, unless one is needed. A byte order mark is allowed. */
export function parseJson(bytes: Uint8Array, { needsBody = false }: { needsBody?: boolean } = {}): unknown {
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: false }).decode(bytes)
    if (text.trim() !== '') return JSON.parse(text, refusePrototypeKey)
    if (needsBody) throw new Error('it is empty')
    return {}
  } catch (error) {
    // V8 quotes the text around the mistake, which may be a secret.
    const reason = messageOf(error).replace(/, (\.\.\.)?".*$/s, '')
    throw new ApiError('invalid_request', `The body is not valid UTF-8 JSON: ${reason}`, { cause: error })
  }
}

/** Reads, parses and checks a JSON body. */
export async function readInput<Schema extends z.ZodType>(
  schema: Schema,
  body: AsyncIterable<Uint8Array> | null,
  maxBytes: number,
): Promise<z.infer<Schema>> {
  return parseInput(schema, parseJson(await readLimited(body, maxBytes)))
}
