import http from 'node:http'
import { expect, test } from 'vitest'
import { cliEnvironment, runProgram } from '../../e2e/clients.ts'
import { listen } from '../../e2e/internet.ts'
import { CATNAP } from '../../e2e/platform.ts'
import { MARKUP } from './visitor.ts'

export function testSignIn(platform, visitors) {
  test('the links of `catnap up` and `catnap dashboard` sign in, and no key reaches a script or the address', async () => {
    const { page, shows, follow, button, tolerates } = await visitors.anonymous()
    // A page may ask with its old proof just as a link replaces the cookie, or signing out removes it.
    tolerates(/status of 401/)
    const printed = await runProgram(CATNAP, ['dashboard', '--no-operator'], { env: cliEnvironment(platform) })
    await page.goto(printed.stdout.trim())
    await shows(/default\s+admin\n/)
    await page.goto(platform.summary.dashboardUrl)
    await shows('admin · operator')
    expect(page.url()).toBe(`${platform.url}/dashboard`)
    await follow('Hosts')
    await page.reload()
    await shows('local-1')

    const [cookie, ...others] = await page.context().cookies()
    expect([cookie, others]).toMatchObject([
      { name: expect.stringMatching(/^__Host-/), httpOnly: true, secure: true, sameSite: 'Strict' },
      [],
    ])
    const visible = await page.evaluate('JSON.stringify([document.cookie, localStorage, sessionStorage])')
    for (const key of [platform.apiKey, platform.operatorKey])
      expect(visible + cookie.value + platform.summary.dashboardUrl).not.toContain(key)

    await button('Sign out').click()
    await shows('Sign in to catnap')
    await expect.poll(() => page.context().cookies()).toEqual([])
  })

  test('a key signs in from the keyboard, sees what its role allows, and is signed out by its revocation', async () => {
    const { catnap } = await platform.project({ name: MARKUP })
    const { id, apiKey } = await catnap.keys.create({ role: 'viewer' })
    const { page, shows, follow, button, expectSound, tolerates } = await visitors.anonymous()
    tolerates(/status of 401/)
    await page.goto(`${platform.url}/#catnap-link-1.cut`)
    await shows('The link has expired, or is not whole')
    await page.reload()
    const field = page.getByLabel('key')
    await field.waitFor()
    await expectSound('sign-in', { inDark: true })
    await page.keyboard.type('catnap_wrong\n')
    await shows('The key is unknown')
    await field.fill(` ${apiKey} `)
    await page.keyboard.press('Enter')
    await shows('No sandboxes yet')
    await shows(MARKUP)
    expect(await button('New sandbox').count()).toBe(0)

    await page.reload()
    await shows('No sandboxes yet')
    for (const key of ['Tab', 'Tab', 'Tab', 'Tab', 'Enter']) await page.keyboard.press(key)
    await shows('No runs yet')
    expect(await page.evaluate('[document.activeElement.tagName, document.title]')).toEqual(['MAIN', 'Runs · catnap'])
    await follow('Keys')
    await shows('This needs a key with the role admin')
    await expectSound('role')

    await follow('Hosts')
    await expectSound('hosts-locked')
    await page.getByLabel("the operator's key").fill(platform.operatorKey)
    await page.keyboard.press('Enter')
    await shows(/viewer · operator[^]*local-1/)

    await follow('Sandboxes')
    await catnap.keys.revoke(id)
    await shows(/Sign in to catnap\s+The key is unknown or was revoked/)
  })

  test("another port's page gets nothing from the cookie, and no preview's origin serves the dashboard", async () => {
    const { page, catnap } = await visitors.inNewProject()
    const proof = await page.evaluate("localStorage['catnap.proof.v1']")
    let cookie
    const neighbour = await listen(
      http.createServer((request, response) => ((cookie = request.headers.cookie), response.end('hi'))),
    )
    const other = await page.context().newPage()
    await other.goto(`http://127.0.0.1:${neighbour.port}`)
    await other.evaluate(
      (url) =>
        fetch(`${url}/v1/keys`, { method: 'POST', mode: 'no-cors', credentials: 'include', body: '{}' }).then(
          () => null,
        ),
      platform.url,
    )
    expect(cookie).toContain('catnap_dashboard')

    const preview = `http://3000-sb${'a'.repeat(20)}.localhost:${new URL(platform.url).port}`
    const makeKey = async (key, Origin) =>
      (await platform.api('POST', '/v1/keys', {}, { key, headers: { Cookie: cookie, Origin } })).status
    expect([await makeKey(null, platform.url), await makeKey(proof, preview)]).toEqual([401, 403])
    expect(await Array.fromAsync(catnap.keys.list())).toHaveLength(1)
    expect(await makeKey(proof, platform.url)).toBe(201)
    expect((await other.goto(`${preview}/dashboard`)).status()).toBe(404)
  })

  test('over plain HTTP on a network, the page says why it takes no key', async () => {
    const { page, shows, tolerates } = await visitors.anonymous()
    tolerates(/origin was untrustworthy/)
    await page.goto(platform.url.replace('127.0.0.1', 'lan.test'))
    await shows('This page came over plain HTTP')
    expect(await page.locator('input').count()).toBe(0)
  })
}
