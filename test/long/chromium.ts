import fs from 'node:fs'
import path from 'node:path'
import { chromium } from 'playwright-core'
import { afterAll, beforeAll, onTestFinished } from 'vitest'

const QUIET = ['--disable-gpu', '--disable-quic', '--disable-background-networking', '--disable-component-update']

/** One browser for all the tests of a file. Each new page has cookies of its own, and is closed when its test ends. */
export function useChromium(flags = []) {
  let browser
  beforeAll(async () => {
    const onPath = process.env.PATH.split(':').map((folder) => path.join(folder, 'chromium'))
    const executablePath = process.env.CATNAP_CHROMIUM ?? onPath.find(fs.existsSync)
    browser = await chromium.launch({ executablePath, args: [...QUIET, ...flags] })
  })
  afterAll(() => browser?.close())
  return {
    async newPage(options) {
      const context = await browser.newContext(options)
      onTestFinished(() => context.close())
      context.setDefaultTimeout(120_000)
      return context.newPage()
    },
  }
}
