import { expect, test } from 'vitest'
import { Catnap, describeUsd } from '../../../sdk/index.ts'
import { webServer } from '../../e2e/internet.ts'
import { sh } from '../../e2e/platform.ts'
import { MARKUP } from './visitor.ts'

export function testProject(platform, visitors) {
  test('keys and secrets are made and removed, and a value is shown once or never', async () => {
    const { page, catnap, shows, follow, button, row, submit, dialog, expectSound } = await visitors.inNewProject()
    await follow('Keys')
    await submit('New key', { name: MARKUP, role: 'viewer' })
    const apiKey = await dialog.locator('code').innerText()
    const useKey = () => new Catnap({ url: platform.url, apiKey }).secrets.list()
    expect(await useKey()).toEqual([])
    await button('Done').click()
    await shows(/viewer[^]*active/, row(MARKUP))
    await expect.poll(() => page.content()).not.toContain(apiKey)
    await expectSound('keys')
    await submit(`Revoke ${MARKUP}`)
    await shows('revoked', row(MARKUP))
    await expect(useKey()).rejects.toMatchObject({ status: 401 })

    await follow('Secrets')
    await shows('No secrets yet')
    await submit('Set a secret', { name: 'github', value: 'never-shown', hosts: 'github.com, api.github.com' })
    await shows('api.github.com', row('Authorization'))
    expect(await catnap.secrets.list()).toMatchObject([{ name: 'github', hosts: ['github.com', 'api.github.com'] }])
    expect(await page.content()).not.toContain('never-shown')
    await expectSound('secrets')
    await submit('Delete github')
    await shows('No secrets yet')
  })

  test("a template's page has its versions, and why its build failed", async () => {
    const { page, catnap, shows, follow, row, card, submit, expectSound } = await visitors.inNewProject()
    await follow('Templates')
    await shows('No templates of your own yet')
    const dockerfile = `FROM catnap/base\nRUN echo '${MARKUP}' && exit 7`
    await catnap.templates.begin({
      name: 'storefront',
      dockerfile,
      memoryMiB: 256,
      diskMiB: 1024,
      builder: { vcpus: 1, memoryMiB: 512 },
    })
    await shows('building', row('storefront'))
    await expectSound('templates')
    await follow('storefront')
    await page.getByRole('alert').waitFor({ timeout: 600_000 })
    await shows('failed', row('Version 1'))
    await shows(`\n${MARKUP}`, card('Build log of version 1'))
    await expectSound('template')
    await submit('Delete')
    await shows('No templates of your own yet')
  })

  test('usage is charted and downloaded, and a cap shows in the events and the audit log', async () => {
    const { page, catnap, sandbox, shows, follow, button, row, card, submit, dialog, downloads, expectSound } =
      await visitors.inNewProject()
    const receiver = await webServer(undefined, { secure: false })
    await follow('Usage')
    await shows('No cost in this period')
    await follow('Events')
    await shows('No events')
    await submit('Add a webhook', { url: receiver.url('127.0.0.1') })
    await shows('whsec_', dialog)
    await button('Done').click()

    const [idle, busy] = [
      await sandbox({ name: 'notebook', labels: { team: MARKUP } }),
      await sandbox({ name: 'build' }),
    ]
    await idle.standby()
    await sh(busy, 'head -c 20M /dev/zero | md5sum')
    await busy.standby()
    const { costMicroUsd } = await busy.usage()
    const billed = async () => (await catnap.usage()).items.find(({ key }) => key === busy.id).costMicroUsd.cpu
    await expect.poll(billed).toBe(costMicroUsd.cpu)
    await follow('Usage')
    const { total } = await catnap.usage()
    await shows(`CPU\n${describeUsd(total.costMicroUsd.cpu)}`, card('Cost by day'))
    expect(await card('Cost by day').getByRole('img').count()).toBeGreaterThan(0)
    await shows(/\$0\.0*[1-9]/, row('build'))
    await submit('Set a cap', { cap: '25' })
    await shows('of a cap of $25.00')
    await expectSound('usage', { inDark: true })
    await button('label').click()
    await page.getByRole('textbox', { name: 'Label' }).fill('team')
    await shows(MARKUP, card('Breakdown'))
    expect((await downloads(button('Download CSV'))).text).toContain(MARKUP)

    await busy.wake()
    await submit('Set a cap', { cap: '0.000001' })
    await shows('The project is at its cap')
    await follow('Events')
    await shows(/sandbox.paused[^]*project.capped/)
    await shows('just now', card('Webhooks'))
    await expectSound('events')
    await follow('Audit log')
    await shows(/cap.changed\s+first key[^]*webhook.created/)
    await expectSound('audit')
  })

  test('hosts are added, drained and removed', async () => {
    const { shows, follow, button, row, submit, dialog, expectSound } = await visitors.inNewProject(platform)
    await follow('Hosts')
    await submit('Add a host', { name: 'rack-2', region: 'eu' })
    await shows('catnap_join_', dialog)
    await button('Done').click()
    await shows('joining', row('rack-2'))
    await shows(/ready[^]*emulated/, row('local-1'))
    await expectSound('hosts')
    await submit('Drain local-1')
    await shows('draining', row('local-1'))
    await button('Undrain local-1').click()
    await shows('ready', row('local-1'))
    await submit('Remove rack-2')
    await row('rack-2').waitFor({ state: 'detached' })
    expect(await Array.fromAsync(platform.catnap.hosts.list())).toMatchObject([{ name: 'local-1', state: 'ready' }])
  })

  test('a page says when it cannot reach the platform, recovers by itself, and keeps its theme', async () => {
    const { page, open, shows, follow, button, expectSound, tolerates } = await visitors.inNewProject()
    tolerates(/ERR_INTERNET_DISCONNECTED/)
    await page.context().setOffline(true)
    await shows('This may be out of date')
    await follow('Runs')
    await shows('This could not be loaded')
    await expectSound('error')
    await page.context().setOffline(false)
    await shows('No runs yet')

    const background = () => page.evaluate('getComputedStyle(document.body).backgroundColor')
    const light = await background()
    await button('dark').click()
    await expect.poll(background).not.toBe(light)
    await open('nowhere')
    await shows('There is no such page')
    expect(await background()).not.toBe(light)
    await page.setViewportSize({ width: 375, height: 740 })
    await button('Menu').click()
    await expectSound('menu')
  })
}
