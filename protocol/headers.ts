export type Header = [name: string, value: string]

/** They describe one hop of a connection, so a proxy passes none of them on. */
const HOP_BY_HOP = new Set([
  'connection',
  'keep-alive',
  'proxy-connection',
  'te',
  'trailer',
  'transfer-encoding',
  'upgrade',
  'expect',
  'http2-settings',
])

export function isHopByHop(name: string): boolean {
  return HOP_BY_HOP.has(name.toLowerCase())
}

export function endToEnd(headers: Header[]): Header[] {
  return headers.filter(([name]) => !isHopByHop(name))
}

/** `names` are in lower case. */
export function without(headers: Header[], ...names: string[]): Header[] {
  return headers.filter(([name]) => !names.includes(name.toLowerCase()))
}

export function withHeader(headers: Header[], name: string, value: string): Header[] {
  return [...without(headers, name.toLowerCase()), [name, value]]
}

/** `wanted` is in lower case. */
export function valuesOf(headers: Header[], wanted: string): string[] {
  return headers.filter(([name]) => name.toLowerCase() === wanted).map(([, value]) => value)
}

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]{1,128}$/
