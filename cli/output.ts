import { once } from 'node:events'
import type { Command } from 'commander'
import type { TraceEvent } from '../sdk/index.ts'

export interface JsonOption {
  json?: boolean
}

export function command(parent: Command, usage: string, description: string): Command {
  return parent.command(usage).description(description).option('--json', 'print JSON')
}

/** Names, labels and errors come from users and guests, and must not be able to drive the terminal. */
export function printable(text: string): string {
  return text.replaceAll(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, '0')}`)
}

type Cell = string | number | boolean | null | undefined

export function table(rows: Cell[][]): string {
  const texts = rows.map((row) => row.map((cell) => printable(String(cell ?? '-'))))
  const widths = texts.reduce<number[]>(
    (most, row) => row.map((text, column) => Math.max(text.length, most[column] ?? 0)),
    [],
  )
  return texts
    .map((row) =>
      row
        .map((text, column) => text.padEnd(widths[column] ?? 0))
        .join('  ')
        .trimEnd(),
    )
    .join('\n')
}

export function fields(record: object): string {
  return table(
    Object.entries(record).map(([name, value]) => [
      name,
      typeof value === 'object' && value ? JSON.stringify(value) : value,
    ]),
  )
}

export function print({ json }: JsonOption, value: object, text: string = fields(value)): void {
  console.log(json ? JSON.stringify(value, null, 2) : text)
}

/** For a command that has nothing to tell a person once it has worked. */
export function printIfJson(options: JsonOption, value: object): void {
  if (options.json) print(options, value)
}

export function printList<Item>(
  options: JsonOption,
  items: Item[],
  headings: string[],
  toRow: (item: Item) => Cell[],
): void {
  print(options, { items }, table([headings, ...items.map(toRow)]))
}

export function describeEvent({ seq, at, type, ...rest }: TraceEvent): string {
  const details = Object.entries(rest).flatMap(([name, value]) =>
    value === null
      ? []
      : `${name}=${typeof value === 'string' && /^[^\s"]+$/.test(value) ? value : JSON.stringify(value)}`,
  )
  return printable([seq, at, type, ...details].join(' '))
}

/** At its reader's pace. */
export async function write(output: NodeJS.WriteStream, data: string | Uint8Array): Promise<void> {
  if (!output.write(data)) await once(output, 'drain')
}
