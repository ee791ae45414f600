// What a page does when an answer is late, refused, or about something that is gone.
import { expect, test } from 'vitest'
import { curl, webServer } from '../../e2e/internet.ts'

export function testSetbacks(platform, visitors) {
  test('a token that arrives after its dialog was closed is still shown', async () => {
    const { page, follow, button, dialog } = await visitors.inNewProject(platform)
    const closed = Promise.withResolvers()
    await follow('Hosts')
    await button('Add a host').click()
    await dialog.locator('[name=name]').fill('late')
    await page.route('**/v1/hosts', (route) => closed.promise.then(() => route.continue()))
    await page.keyboard.press('Enter')
    await page.keyboard.press('Escape')
    await dialog.waitFor({ state: 'detached' })
    closed.resolve()
    expect(await dialog.innerText()).toContain('catnap_join_')
    await platform.catnap.hosts.remove('late')
  })

  test('a cap cannot be saved before it is known, and saving it untouched keeps it', async () => {
    const { page, catnap, shows, follow, button, card, submit, dialog } = await visitors.inNewProject()
    await catnap.spend.update({ monthlySpendCapUsd: 25 })
    const answered = Promise.withResolvers()
    await page.route('**/v1/spend', (route) => answered.promise.then(() => route.continue()))
    await follow('Usage')
    await card("This month's spend").waitFor()
    expect(await button('Set a cap').count()).toBe(0)
    answered.resolve()
    await shows('of a cap of $25.00')
    await submit('Set a cap')
    await dialog.waitFor({ state: 'detached' })
    expect((await catnap.spend.get()).monthlySpendCapUsd).toBe(25)
  })

  test("a terminal starts a new shell once its tab's last one has been removed", async () => {
    const { page, sandbox, open, shows, tolerates } = await visitors.inNewProject()
    tolerates(/status of 410/)
    const own = await sandbox()
    const opensAndAdds = async (number) => {
      await open(`sandboxes/${own.id}/terminal`)
      await expect.poll(() => page.evaluate('document.activeElement.tagName')).toBe('TEXTAREA')
      await page.keyboard.type(`echo sum-$((${number} + 1))\n`)
      await shows(`sum-${number + 1}`, page.locator('.xterm-rows'))
      return page.evaluate(`sessionStorage['catnap.shell.v1.${own.id}']`)
    }
    const first = await opensAndAdds(1)
    await (await own.processes.get(first)).remove()
    expect(await opensAndAdds(2)).not.toBe(first)
  })

  test("a sandbox's page shows held connections although its session failed at first", async () => {
    const { page, sandbox, open, shows, button, card, tolerates } = await visitors.inNewProject()
    tolerates(/status of 500/)
    const server = await webServer(undefined, { secure: false })
    const own = await sandbox({ network: { default: 'deny', rules: [{ host: 'db.test', action: 'ask' }] } })
    const refusal = { status: 500, json: { error: { code: 'internal', message: 'Refused by the test.' } } }
    await page.route('**/tokens', (route) => route.fulfill(refusal), { times: 1 })
    await Promise.all([page.waitForResponse((response) => response.status() === 500), open(`sandboxes/${own.id}`)])
    const held = curl(own, server.url('db.test'))
    await shows('db.test', card('Held connections'))
    await button('Approve').click()
    expect(await held).toMatchObject([{ status: 200 }])
  })
}
