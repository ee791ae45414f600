export const CSV_HEADERS = { 'Content-Type': 'text/csv; charset=utf-8', 'X-Content-Type-Options': 'nosniff' }

type Cell = string | number | null | undefined

/** A spreadsheet takes a text that begins like a formula for one, so such a text gets an apostrophe. */
function toCell(value: Cell): string {
  if (typeof value !== 'string') return String(value ?? '')
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`
}

export function toCsvLines(rows: Cell[][]): string {
  return rows.map((row) => `${row.map(toCell).join(',')}\r\n`).join('')
}
