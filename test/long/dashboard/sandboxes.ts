import { expect, test } from 'vitest'
import { curl, webServer } from '../../e2e/internet.ts'
import { sh, stateOf } from '../../e2e/platform.ts'
import { MARKUP } from './visitor.ts'

/** Gives a check that the sandbox has not run since now. */
async function putToSleep(sandbox, tier = 'frozen') {
  await sandbox.standby({ tier })
  const look = async () => [await stateOf(sandbox)(), sandbox.info.lastWake, (await sandbox.usage()).runningMs]
  const before = await look()
  return async () => expect(await look()).toEqual(before)
}

export function testSandboxes(platform, visitors) {
  test('the fleet follows states live, filters, and creates, stops and deletes a sandbox', async () => {
    const { page, catnap, sandbox, shows, row, button, follow, submit, dialog, expectSound, tolerates } =
      await visitors.inNewProject()
    tolerates(/status of 40[04]/)
    await expectSound('fleet-empty')
    const web = await sandbox({ name: 'storefront', labels: { team: 'web', branch: 'checkout-v2' } })
    const others = []
    for (const [name, team] of [
      ['review-pr-482', 'platform'],
      ['notebook', 'data'],
      ['nightly-evals', 'evals'],
    ])
      others.push(await sandbox({ name, labels: { team } }))
    await shows('running', row('notebook'))
    for (const each of [web, ...others]) await each.standby().then(() => each.wake())
    await Promise.all([others[0].standby(), others[1].standby(), others[2].standby({ tier: 'disk' })])
    await shows('standby · frozen', row('notebook'))
    await shows('standby · disk', row('nightly-evals'))
    await shows(/Awake\s+1\s[^]*Asleep\s+3\s/)
    await expectSound('fleet', { inDark: true })

    await web.update({ labels: { note: MARKUP } })
    await shows(MARKUP, row('storefront'))
    const names = () => page.locator('tbody .name').allInnerTexts()
    await page.getByLabel('Filter').fill('team:data')
    await expect.poll(names).toEqual(['notebook'])
    await page.getByLabel('Filter').fill('')
    await button('running').click()
    await expect.poll(names).toEqual(['storefront'])

    await submit('New sandbox', { name: 'Not A Name', memoryMiB: '256', diskMiB: '1024' })
    await shows('lower-case letters', dialog.getByRole('alert'))
    await expectSound('fleet-create')
    await dialog.getByLabel('Name').fill('made-here')
    await page.keyboard.press('Enter')
    const state = page.getByRole('status', { name: 'State' })
    await shows('running', state)
    for (const [action, reached] of [
      ['Sleep', 'standby'],
      ['Wake', 'running'],
    ]) {
      await button(action).click()
      await shows(reached, state)
    }
    await button('Stop').click()
    await page.keyboard.press('Escape')
    expect(await page.evaluate('document.activeElement.textContent')).toBe('Stop')
    await submit('Stop')
    await shows('stopped', state)
    await follow('Terminal')
    await shows('The sandbox is stopped.')
    await submit('Delete')
    await shows('Looking at a sandbox')
    await expect(catnap.sandboxes.get('made-here')).rejects.toMatchObject({ code: 'not_found' })
    await page.goBack()
    await shows('Not found')
    await expectSound('sandbox-missing')
  })

  test('no tab wakes a sleeping sandbox, and its terminal loses none of the keys that do', async () => {
    const { page, sandbox, open, shows, follow, card, expectSound } = await visitors.inNewProject()
    const own = await sandbox({ name: 'storefront', labels: { team: 'web' }, env: { NODE_ENV: 'test' } })
    await own.standby()
    await sh(own, `echo '${MARKUP}'`)
    const expectStillAsleep = await putToSleep(own, 'disk')
    await page.addInitScript(() => {
      window.sockets = []
      window.WebSocket = new Proxy(WebSocket, {
        construct: (Socket, given) => window.sockets[window.sockets.push(new Socket(...given)) - 1],
      })
    })
    const heard = []
    page.on('websocket', (socket) => socket.on('framereceived', ({ payload }) => heard.push(payload)))
    await open('sandboxes/storefront')
    const tabs = {
      Overview: 'Asleep on disk',
      Files: 'The sandbox is asleep',
      Previews: 'No previews',
      Network: 'Nothing has been denied',
      Checkpoints: 'No checkpoints',
      Timeline: MARKUP,
      Terminal: 'Asleep. Type to wake it.',
    }
    for (const [tab, text] of Object.entries(tabs)) {
      await follow(tab)
      await shows(text)
      await expectSound(`asleep-${tab.toLowerCase()}`)
    }
    await expect.poll(() => page.evaluate('document.activeElement.tagName')).toBe('TEXTAREA')
    await expectStillAsleep()

    const screen = page.locator('.xterm-rows')
    const types = async (keys, wanted) => {
      await page.keyboard.type(`${keys}\n`)
      await shows(wanted, screen)
    }
    await types(
      String.raw`kept=$((6 * 7)); printf '\e[38;2;255;170;0m%s\e[0m\n' "answer-$kept" '${MARKUP}'`,
      'answer-42',
    )
    const colour = () => screen.getByText('answer-42').evaluate((cell) => getComputedStyle(cell).color)
    await expect.poll(colour).toBe('rgb(255, 170, 0)')
    expect(await screen.evaluate((rows) => getComputedStyle(rows).fontSize)).toBe('13px')

    const expectAsleepAgain = await putToSleep(own)
    await shows('Your next key wakes it', card('Terminal'))
    // The sockets are cut, as when their tokens expire, once the terminal knows that it has all the output.
    await expect.poll(() => heard.join()).toContain('"type":"asleep"')
    await page.evaluate('sockets.splice(0).forEach((socket) => socket.close())')
    await expect.poll(() => page.evaluate('sockets.map(({ readyState }) => readyState)')).toEqual([1, 1])
    await shows('Your next key wakes it', card('Terminal'))
    await expectSound('terminal', { inDark: true })
    await page.setViewportSize({ width: 1000, height: 800 })
    await follow('Overview')
    await expectSound('overview', { inDark: true })
    await follow('Terminal')
    await expectAsleepAgain()
    await types('echo again-$kept', 'again-42')

    const expectAsleepAfterReload = await putToSleep(own)
    await page.reload()
    await expect.poll(() => page.evaluate('document.activeElement.tagName')).toBe('TEXTAREA')
    await expectAsleepAfterReload()
    await types('echo rejoined-$kept', /answer-42[^]*rejoined-42/)
    await page.keyboard.type('exit 3\n')
    await shows('The shell exited with 3')
    await types('echo fresh-${kept:-shell}', 'fresh-shell')
    for (const key of ['Control+]', 'Shift+Tab', 'Enter']) await page.keyboard.press(key)
    await shows(/Awake[^]*Asleep in memory[^]*Asleep on disk/, card('Awake and asleep').locator('.legend'))
    await shows('Newest first')
    await expectSound('timeline')
  })

  test('files are browsed, uploaded and downloaded, and previews and checkpoints are made and used', async () => {
    const { page, sandbox, open, shows, follow, button, row, submit, dialog, downloads, expectSound } =
      await visitors.inNewProject()
    const own = await sandbox({
      name: 'storefront',
      services: [{ name: 'web', cmd: 'python3 -m http.server 8000', port: 8000 }],
    })
    const odd = '<img src=x onerror=alert(1)>.html'
    await own.files.write(`site/${odd}`, `${MARKUP}\n`)
    await own.files.write('index.html', 'the shop')
    await sh(own, 'cp /bin/true site/program; touch site/empty; mkfifo site/pipe; mkdir site/images')
    await own.services.wait('web')
    await own.standby()
    await open(`sandboxes/${own.id}/files`)
    await button('Wake it and show its files').click()
    await button('site').click()
    await button('pipe').click()
    await shows('cannot be shown', page.getByRole('alert'))
    for (const [name, wanted] of [
      ['program', 'that are not text'],
      ['empty', 'This file is empty'],
      [odd, MARKUP],
    ]) {
      await button(name).click()
      await shows(wanted)
      if (name !== odd) await button('site').click()
    }
    await expectSound('file')
    expect((await downloads(button('Download'))).text).toBe(`${MARKUP}\n`)
    await button('site').click()
    await button('Upload').waitFor()
    await page
      .locator('[type=file]')
      .setInputFiles({ name: 'notes.txt', mimeType: 'text/plain', buffer: Buffer.from('mine') })
    await shows('4 B', row('notes.txt'))
    expect(await own.files.readText('site/notes.txt')).toBe('mine')
    await expectSound('files')

    await follow('Previews')
    await submit('New preview')
    await shows('It cannot be shown again', dialog)
    await expectSound('preview-new')
    const [visit] = await Promise.all([page.context().waitForEvent('page'), follow('Open the preview')])
    await expect.poll(() => visit.locator('body').innerText().catch(String)).toBe('the shop')
    await visit.close()
    await button('Done').click()
    await shows('private', row('8000'))
    await expectSound('previews')
    await submit('Revoke')
    await shows('No previews')

    await follow('Checkpoints')
    await submit('New checkpoint', { name: 'before-upgrade' })
    await shows('files and memory', row('before-upgrade'))
    await expectSound('checkpoints')
    await own.files.remove('index.html')
    await submit('Roll back')
    await dialog.waitFor({ state: 'detached' })
    expect(await own.files.readText('index.html')).toBe('the shop')
    await button('Fork').click()
    await shows(/^sb\w{20}$/, page.getByRole('heading', { level: 1 }))
  })

  test('a held connection is approved or denied, and a denied host can be allowed', async () => {
    const { page, sandbox, shows, follow, button, row, card, submit, expectSound } = await visitors.inNewProject()
    const server = await webServer(undefined, { secure: false })
    const rules = [
      { host: 'db.test', methods: ['GET'], action: 'ask' },
      { name: 'no-tracking', host: 'ads.test', action: 'deny' },
    ]
    const own = await sandbox({ name: 'support-agent', network: { default: 'deny', rules } })
    const statusOf = async (host, rest) => (await curl(own, server.url(host, rest)))[0].status
    const held = card('Held connections')

    const approved = statusOf('db.test', '/orders')
    await shows(`GET db.test:${server.port}/orders`, held)
    await expectSound('fleet-held')
    expect(server.requests).toEqual([])
    await button('Approve').click()
    expect(await approved).toBe(200)

    await follow('support-agent')
    await follow('Network')
    expect([await statusOf('ads.test'), await statusOf('docs.test')]).toEqual([403, 403])
    const denied = statusOf('db.test', '/<b>all</b>')
    await shows('/<b>all</b>', held)
    await shows('docs.test', card('Denied connections'))
    await expectSound('network', { inDark: true })
    await button('Deny').click()
    expect(await denied).toBe(403)
    await held.waitFor({ state: 'detached' })

    expect(await row('ads.test').getByRole('button').count()).toBe(0)
    await submit(page.getByRole('button', { name: 'Allow docs.test' }))
    await shows('now allowed')
    expect(await statusOf('docs.test')).toBe(200)
    expect((await own.network.get()).rules).toEqual([
      ...rules,
      { host: 'docs.test', ports: [server.port], action: 'allow' },
    ])
  })
}
