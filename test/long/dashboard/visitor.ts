// A person at the dashboard, and the checks that hold on every page.
import fs from 'node:fs'
import path from 'node:path'
import { text } from 'node:stream/consumers'
import { expect, onTestFinished } from 'vitest'
import { SMALL } from '../../e2e/platform.ts'

export const MARKUP = '<img src=x onerror=alert(1)><b>bold</b>'
const WIDE = { width: 1280, height: 800 }
const NARROW = { width: 375, height: 740 }
const SHOTS = process.env.CATNAP_SCREENSHOTS

async function newVisitor(chromium) {
  const page = await chromium.newPage({ viewport: WIDE, reducedMotion: 'reduce' })
  const problems = []
  // Chromium logs each refused request, and each violation of the policy, as an error.
  page.on('console', (message) => message.type() === 'error' && problems.push(message.text()))
  page.on('pageerror', (error) => problems.push(error.stack))
  page.on('dialog', (dialog) => (problems.push(`a script ran: ${dialog.message()}`), dialog.dismiss()))
  let expected = /^$/
  const unexpected = () => problems.filter((problem) => !expected.test(problem))
  onTestFinished(() => expect(unexpected()).toEqual([]))

  const shoot = async (name) => SHOTS && page.screenshot({ path: path.join(SHOTS, `${name}.png`), fullPage: true })
  const button = (name, within = page) => within.getByRole('button', { name, exact: true })
  const dialog = page.getByRole('dialog')
  const shows = (wanted, within = page.locator('body')) => expect.poll(() => within.innerText()).toMatch(wanted)

  return {
    page,
    button,
    dialog,
    shows,
    row: (hasText) => page.getByRole('row').filter({ hasText }),
    card: (name) => page.getByRole('region', { name, exact: true }).first(),
    follow: (name) => page.getByRole('link', { name, exact: true }).first().click(),
    /** Errors in the console that are a part of the test. */
    tolerates: (pattern) => (expected = pattern),

    /** Opens a dialog, fills in its fields by name, and submits it. */
    async submit(opener, fields = {}) {
      await (typeof opener === 'string' ? button(opener) : opener).click()
      for (const [name, value] of Object.entries(fields)) {
        const field = dialog.locator(`[name=${name}]`)
        await ((await field.evaluate(({ tagName }) => tagName === 'SELECT'))
          ? field.selectOption(value)
          : field.fill(value))
      }
      await dialog.locator('.primary').click()
    },

    async downloads(opener) {
      const [download] = await Promise.all([page.waitForEvent('download'), opener.click()])
      return { name: download.suggestedFilename(), text: await text(await download.createReadStream()) }
    },

    /** Looks at the page as it is, narrow and wide. */
    async expectSound(name, { inDark = false } = {}) {
      await expect.poll(() => page.locator('.loading').count()).toBe(0)
      if (SHOTS) fs.mkdirSync(SHOTS, { recursive: true })
      for (const [size, viewport] of Object.entries({ narrow: NARROW, wide: WIDE })) {
        await page.setViewportSize(viewport)
        const sideways = await page.evaluate(async () => {
          await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))
          const boxes = [...document.querySelectorAll('html, .card, .table, dialog')]
          return boxes.filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.className || box.tagName)
        })
        await shoot(`${name}-${size}`)
        expect.soft(sideways, `${name}, ${size}`).toEqual([])
      }
      if (inDark) {
        await page.emulateMedia({ colorScheme: 'dark' })
        await shoot(`${name}-dark`)
        await page.emulateMedia({ colorScheme: 'light' })
      }
      expect(await page.locator('img[src=x]').count(), name).toBe(0)
      expect(unexpected(), name).toEqual([])
    },
  }
}

export function visitorsOf(platform, chromium) {
  return {
    anonymous: () => newVisitor(chromium),

    /** Signed in by a link, as the admin of a new project. */
    async inNewProject({ name = 'Acme agents', operatorKey } = {}) {
      const { catnap, id: projectId, apiKey } = await platform.project({ name })
      const visitor = await newVisitor(chromium)
      await visitor.page.goto((await catnap.dashboardLink({ operatorKey })).url)
      await visitor.shows('No sandboxes yet')
      const made = []
      onTestFinished(async () => {
        await visitor.page.close()
        for (const each of [...made, ...(await Array.fromAsync(catnap.sandboxes.list()))])
          await each[Symbol.asyncDispose]()
      })
      const sandbox = async (settings) => {
        made.push(await catnap.sandboxes.create({ ...SMALL, idleSeconds: 600, ...settings }))
        return made.at(-1)
      }
      const open = (route) => visitor.page.goto(`${platform.url}/dashboard/${route}`)
      return { ...visitor, catnap, projectId, apiKey, sandbox, open }
    },
  }
}
