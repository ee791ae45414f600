// Text that people wrote, in whatever editor.
import fs from 'node:fs'
import { decodeText } from '../protocol/bytes.ts'
import { messageOf } from '../protocol/errors.ts'
import { parseJson } from '../protocol/parse.ts'

export function readText(file: string, maxBytes: number): string {
  const status = fs.statSync(file)
  if (status.size > maxBytes || status.isCharacterDevice())
    throw new Error(`it must be a file of at most ${maxBytes} bytes`)
  return decodeText(fs.readFileSync(file))
}

/** `check` gives the value its type, or throws. */
export function readJsonFile<Value>(file: string, maxBytes: number, check: (json: unknown) => Value): Value {
  try {
    const text = readText(file, maxBytes)
    if (text.trim() === '') throw new Error('it is empty')
    return check(parseJson(Buffer.from(text)))
  } catch (cause) {
    throw new Error(`${file} cannot be used: ${messageOf(cause).replace(/^the body/i, 'it')}`, { cause })
  }
}
