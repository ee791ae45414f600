import { expect, test } from 'vitest'
import { blocksOf, blockWith, PAGES } from './blocks.ts'
import { RECIPES } from './pages.ts'

test.for([...new Set([...PAGES, ...Object.keys(RECIPES)])])('each block of %s is run, or has its reason', (page) => {
  const known = Object.keys(RECIPES[page] ?? {}).map((mark) => blockWith(page, mark))
  expect(known, 'give each block an entry in test/manual/, in the order of the page').toEqual(blocksOf(page))
})
