// Runs the manual's code blocks as they are written. For one page: npm run test:long -- manual -t docs/files.md
import { expect, onTestFinished, test } from 'vitest'
import { useConnectedPlatform } from '../e2e/internet.ts'
import { useRegistry } from '../e2e/registry.ts'
import { blocksOf, blockWith, PAGES } from '../manual/blocks.ts'
import { RECIPES } from '../manual/pages.ts'
import { Reader } from '../manual/reader.ts'
import { useChromium } from './chromium.ts'

const platform = useConnectedPlatform(() => ['--memory-overcommit', '16'])
// The default port, which the manual names.
platform.url = 'http://127.0.0.1:8787'
useRegistry(platform)
const browser = useChromium()

test.for(PAGES.filter((page) => blocksOf(page).length > 0))('%s', async (page) => {
  const recipes = Object.entries(RECIPES[page] ?? {})
  expect(recipes.map(([mark]) => blockWith(page, mark))).toEqual(blocksOf(page))
  const reader = new Reader(platform, browser)
  onTestFinished(() => reader.leave())
  for (const [mark, recipe] of recipes) if (typeof recipe === 'function') await recipe(reader, blockWith(page, mark))
})
