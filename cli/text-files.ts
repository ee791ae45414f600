// Text that people wrote, in whatever editor.
import fs from 'node:fs'
import { messageOf } from '../protocol/errors.ts'
import { parseJson } from '../protocol/parse.ts'

export function decodeText(bytes: Uint8Array): string {
  // PowerShell's redirection writes UTF-16.
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[Buffer.from(bytes.subarray(0, 2)).toString('hex')] ?? 'utf-8'
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes)
  } catch (cause) {
    throw new Error('it is not UTF-8 text; save it as that', { cause })
  }
}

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
