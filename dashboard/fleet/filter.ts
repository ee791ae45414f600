import type { SandboxInfo } from '../../sdk/index.ts'

export interface Filter {
  /** For the API. */
  labels: Record<string, string>
  /** For the sandboxes that have been loaded. */
  words: string[]
}

/** A word with a colon after its first character is a label. */
export function parseFilter(text: string): Filter {
  const all = text.split(/\s+/).filter(Boolean)
  const isLabel = (word: string): boolean => word.indexOf(':') > 0
  const labels = all
    .filter(isLabel)
    .map((word) => [word.slice(0, word.indexOf(':')), word.slice(word.indexOf(':') + 1)])
  return {
    labels: Object.fromEntries(labels),
    words: all.filter((word) => !isLabel(word)).map((word) => word.toLowerCase()),
  }
}

export function matches({ id, name, template, labels }: SandboxInfo, { words }: Filter): boolean {
  const text = [id, name, template, ...Object.entries(labels).flat()].join(' ').toLowerCase()
  return words.every((word) => text.includes(word))
}
