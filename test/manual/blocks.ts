// The code blocks of the manual.
import fs from 'node:fs'
import path from 'node:path'
import { ROOT } from '../folders.ts'

export const PAGES = fs.globSync(['*.md', 'docs/*.md', 'examples/**/*.md'], { cwd: ROOT }).toSorted()

export function blocksOf(page) {
  const markdown = fs.readFileSync(path.join(ROOT, page), 'utf8')
  return Array.from(markdown.matchAll(/^( *)(```+|~~~+)(.*)\n([^]*?)^\1\2$/gm), ([, indent, , , text]) =>
    text.replaceAll(new RegExp(`^${indent}`, 'gm'), ''),
  )
}

/** A block is named by a piece of its text that no other on its page has. */
export function blockWith(page, mark) {
  const found = blocksOf(page).filter((text) => text.includes(mark))
  if (found.length !== 1) throw new Error(`${found.length} blocks of ${page} have "${mark}"`)
  return found[0]
}

/** Fills in placeholders such as SANDBOX, each of which must be there. */
export function fill(text, placeholders = {}) {
  return Object.entries(placeholders).reduce((filled, [name, value]) => {
    const pattern = new RegExp(`(?<!\\w)${RegExp.escape(name)}(?!\\w)`, 'g')
    if (!pattern.test(filled)) throw new Error(`there is no ${name} in: ${text}`)
    return filled.replaceAll(pattern, () => value)
  }, text)
}
