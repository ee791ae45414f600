// Numbers and text as people read them.
import { describeUsd } from '../sdk/index.ts'

export const NONE = '–'

function digits(value: number, most: number): string {
  return value.toLocaleString('en-US', { maximumFractionDigits: most })
}

export function count(value: number | null): string {
  return value === null ? NONE : digits(value, 1)
}

export function plural(amount: number, noun: string): string {
  return `${count(amount)} ${noun}${amount === 1 ? '' : 's'}`
}

export function duration(ms: number | null): string {
  if (ms === null) return NONE
  if (ms < 999.5) return `${digits(ms, ms < 10 ? 1 : 0)} ms`
  if (ms < 59_950) return `${digits(ms / 1000, 1)} s`
  const seconds = Math.round(ms / 1000)
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)]
  const both = (large: string, small: number, unit: string): string => (small ? `${large} ${small} ${unit}` : large)
  if (minutes < 60) return both(`${minutes} min`, seconds % 60, 's')
  return hours < 48
    ? both(`${hours} h`, minutes % 60, 'min')
    : both(`${count(Math.floor(hours / 24))} d`, hours % 24, 'h')
}

export function bytes(amount: number): string {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB']
  const power = Math.max(
    0,
    units.findLastIndex((_, index) => amount >= 1024 ** index * 0.99995),
  )
  return `${digits(amount / 1024 ** power, 1)} ${units[power]}`
}

export function mebibytes(amount: number): string {
  return bytes(amount * 2 ** 20)
}

export function size({ vcpus, memoryMiB }: { vcpus: number; memoryMiB: number }): string {
  return `${vcpus} vCPU · ${mebibytes(memoryMiB)}`
}

export function percent(share: number | null): string {
  return share === null ? NONE : `${digits(share * 100, 1)}%`
}

export function dollars(microUsd: number | null): string {
  return microUsd === null ? NONE : describeUsd(microUsd)
}

export function relativeTime(atMs: number, nowMs: number): string {
  const minutes = Math.floor(Math.abs(nowMs - atMs) / 60_000)
  if (minutes === 0) return atMs > nowMs + 5000 ? 'within a minute' : 'just now'
  const hours = Math.floor(minutes / 60)
  const span = hours === 0 ? `${minutes} min` : hours < 48 ? `${hours} h` : `${Math.floor(hours / 24)} days`
  return atMs > nowMs ? `in ${span}` : `${span} ago`
}

/** With its date, unless that is today. */
export function clockTime(at: string | number): string {
  const time = new Date(at)
  const isToday = time.toDateString() === new Date().toDateString()
  return time.toLocaleString(undefined, {
    ...(!isToday && { month: 'short', day: 'numeric' }),
    hour: '2-digit',
    minute: '2-digit',
    second: '2-digit',
    hourCycle: 'h23',
  })
}

/** A field of an event, whose type is not known. */
export function textOf(value: unknown): string {
  if (value === null || value === undefined) return ''
  if (typeof value === 'string') return value
  return Array.isArray(value) && value.every((word) => typeof word === 'string')
    ? value.join(' ')
    : JSON.stringify(value)
}

const ESCAPE_SEQUENCE = new RegExp(String.raw`${'\x1b'}\[[0-?]*[ -/]*[@-~]`, 'g')

/** A program's output without its colours, and with nothing that hides or reorders text. */
export function plainText(output: string): string {
  return output
    .replaceAll(ESCAPE_SEQUENCE, '')
    .replaceAll(/\r\n?/g, '\n')
    .replaceAll(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, '\uFFFD')
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error)
}

export function score(value: number | null): string {
  return value === null ? NONE : digits(value, 3)
}
