// Parsers for what people type as the values of flags.
import { InvalidArgumentError } from 'commander'
import { isHostName, parseAddress, parseRange } from '../protocol/host-names.ts'
import type { HostOptions } from '../protocol/host-options.ts'

const MIB_PER_UNIT: Record<string, number> = { '': 1, m: 1, g: 1024, t: 1024 ** 2 }

/** `512`, `512mb`, `2g`, `1.5 GiB`. A bare number is MiB, and GB means GiB, as it does for Docker. */
export function parseMiB(text: string): number {
  const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)\s*(?:([mgt])i?b?)?$/.exec(text.trim().toLowerCase()) ?? []
  const mib = Number(amount) * (MIB_PER_UNIT[unit] ?? Number.NaN)
  if (!Number.isSafeInteger(mib))
    throw new InvalidArgumentError('Give a whole number of MiB, such as 512, 512mb, 2g or 1.5GiB.')
  return mib
}

export function parseNumber(text: string): number {
  if (!/^\d+(\.\d+)?$/.test(text.trim())) throw new InvalidArgumentError('Give a number, such as 30 or 1.5.')
  return Number(text)
}

/** `5`, `0.25` or `$1.50`. */
export function parseDollars(text: string): number {
  const [, amount] = /^\$?(\d+(?:\.\d+)?|\.\d+)$/.exec(text.trim()) ?? []
  if (!amount) throw new InvalidArgumentError('Give US dollars, such as 5 or 0.25.')
  return Number(amount)
}

export function wholeNumber(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = /^\d+$/.test(text.trim()) ? Number(text) : Number.NaN
    if (!(value >= min && value <= max)) throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}.`)
    return value
  }
}

/** Commander would turn a null into an empty text, so the word is kept until `orNull`. */
export type OrNever<Value> = Value | 'never'

export function orNever<Value>(parse: (text: string) => Value): (text: string) => OrNever<Value> {
  return (text) => (text.trim().toLowerCase() === 'never' ? 'never' : parse(text))
}

export function orNull<Value>(value: OrNever<Value> | undefined): Value | null | undefined {
  return value === 'never' ? null : value
}

const SECONDS_PER_UNIT: Record<string, number> = { s: 1, m: 60, h: 3600, d: 86_400 }

/** A time, or a span from now such as `90m` or `7d`. The API checks a time. */
export function parseTime(text: string): string {
  const [, amount, unit = ''] = /^(\d{1,6})\s*([smhd])$/.exec(text.trim().toLowerCase()) ?? []
  return amount
    ? new Date(Date.now() + Number(amount) * (SECONDS_PER_UNIT[unit] ?? 0) * 1000).toISOString()
    : text.trim()
}

export interface MountFlag {
  source: string
  path: string
  readOnly: boolean
}

/** `NAME:/path`, with `:ro` or `:rw` after it if wanted. */
export function addMount(text: string, earlier: MountFlag[] = []): MountFlag[] {
  const [, source, path, access] = /^([^:]+):(\/.*?)(?::(ro|rw))?$/s.exec(text) ?? []
  if (!source || !path) throw new InvalidArgumentError('Give NAME:/path or NAME:/path:ro, such as data:/data.')
  return [...earlier, { source, path, readOnly: access === 'ro' }]
}

export function parseBoolean(text: string): boolean {
  if (!/^(true|false)$/i.test(text)) throw new InvalidArgumentError('Give true or false.')
  return text.toLowerCase() === 'true'
}

type Texts = Record<string, string>

/** `NAME=value`, or `NAME` alone to pass this shell's value without showing it in a process list. */
export function addVariable(text: string, earlier: Texts = {}): Texts {
  const split = text.indexOf('=')
  const value = split < 0 ? process.env[text] : text.slice(split + 1)
  if (typeof value !== 'string')
    throw new InvalidArgumentError('Give NAME=value, or the name of a variable that is set here.')
  return { ...earlier, [split < 0 ? text : text.slice(0, split)]: value }
}

/** `key=value`, or `key:value` as the API writes it. */
export function addLabel(text: string, earlier: Texts = {}): Texts {
  const split = text.search(/[=:]/)
  if (split < 1) throw new InvalidArgumentError('Give key=value.')
  const [key, value] = [text.slice(0, split), text.slice(split + 1)]
  if (Object.hasOwn(earlier, key) && earlier[key] !== value)
    throw new InvalidArgumentError(`The label "${key}" already has another value.`)
  return { ...earlier, [key]: value }
}

export function addText(text: string, earlier: string[] = []): string[] {
  return [...earlier, text]
}

export function addSecret(text: string, earlier: Texts = {}): Texts {
  const [, variable, name] = /^([^=]+)=(.+)$/.exec(text) ?? []
  if (!variable || !name) throw new InvalidArgumentError("Give a variable and a secret's name, such as API_KEY=my-key.")
  return { ...earlier, [variable]: name }
}

export function addCidr(text: string, earlier: string[] = []): string[] {
  if (!parseRange(text)) throw new InvalidArgumentError('Give a range, such as 10.0.0.0/8.')
  return [...earlier, text]
}

export function parseDomain(text: string): string {
  if (!isHostName(text.toLowerCase())) throw new InvalidArgumentError('Give a domain, such as previews.example.com.')
  return text.toLowerCase()
}

type FixedAnswers = HostOptions['resolve']

export function addFixedAnswer(text: string, earlier: FixedAnswers = []): FixedAnswers {
  const [, name = '', address = ''] = /^([^=]+)=(.+)$/.exec(text) ?? []
  if (!parseAddress(address)) throw new InvalidArgumentError('Give NAME=ADDRESS, such as db.test=10.0.0.5.')
  return [...earlier, { name, address }]
}
