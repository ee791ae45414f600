// Servers differ in how they read a path, so a rule is held against each reading.

/** `*` stands for any characters, slashes too. */
export function matchesGlob(pattern: string, text: string): boolean {
  const [first = '', ...rest] = pattern.split('*')
  const last = rest.pop()
  if (last === undefined) return text === first
  let position = first.length
  for (const part of rest) {
    const found = text.indexOf(part, position)
    if (found < 0) return false
    position = found + part.length
  }
  return text.startsWith(first) && text.endsWith(last) && position <= text.length - last.length
}

function decode(path: string): string {
  return path.replaceAll(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)))
}

function resolveDots(segments: string[]): string {
  const kept: string[] = []
  for (const segment of segments) {
    if (segment === '..') kept.pop()
    else if (segment !== '.') kept.push(segment)
  }
  return `/${kept.join('/')}`
}

/** As the most forgiving servers have it: a backslash or two slashes are one slash, and `;` starts a parameter. */
function forgiving(path: string): string {
  const segments = path.split(/[/\\]/).map((segment) => segment.replace(/[;\0].*/s, ''))
  const resolved = resolveDots(segments.filter(Boolean))
  return path.endsWith('/') && resolved !== '/' ? `${resolved}/` : resolved
}

/** A request's path without its query, in each way that a server may take it. */
export function readingsOf(path: string): string[] {
  const decodings = new Set([path, decode(path), decode(decode(path))])
  const readings = decodings.values().flatMap((each) => [each, resolveDots(each.split('/').slice(1)), forgiving(each)])
  return [...new Set([...readings].map(decode))]
}

/** For a rule that lets a request out: every reading must fit. */
export function surelyMatches(pattern: string, readings: string[]): boolean {
  return readings.every((reading) => matchesGlob(toBytes(pattern), reading))
}

/** For a rule that keeps a request in: any reading will do, in any case, with or without a last slash. */
export function mayMatch(pattern: string, readings: string[], { orBelow }: { orBelow: boolean }): boolean {
  const bare = toBytes(pattern).toLowerCase().replace(/\/$/, '')
  const patterns = [bare, orBelow ? `${bare}/*` : `${bare}/`]
  const texts = readings.map((reading) => reading.toLowerCase())
  return patterns.some((each) => texts.some((text) => matchesGlob(each, text) || matchesGlob(each, `${text}/`)))
}

function toBytes(pattern: string): string {
  return decode(Buffer.from(pattern).toString('latin1'))
}
