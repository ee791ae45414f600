// Previews in Chromium, with the Vite of this project's own packages running in the guest.
import fs from 'node:fs'
import http from 'node:http'
import path from 'node:path'
import { buffer } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import * as tar from 'tar'
import { expect, test } from 'vitest'
import { listen } from '../e2e/internet.ts'
import { sh, stateOf, usePlatform } from '../e2e/platform.ts'
import { useChromium } from './chromium.ts'

const platform = usePlatform()
const root = path.resolve(import.meta.dirname, '../..')
/** Six of the pings that Vite's client sends every 30 s. */
const IDLE_TAB_MS = 180_000
const chromium = useChromium()

function packagesOf(name, found = new Set()) {
  const folder = `node_modules/${name}`
  if (found.has(folder) || !fs.existsSync(path.join(root, folder))) return found
  const { dependencies, optionalDependencies } = JSON.parse(
    fs.readFileSync(path.join(root, folder, 'package.json'), 'utf8'),
  )
  found.add(folder)
  for (const each of Object.keys({ ...dependencies, ...optionalDependencies })) packagesOf(each, found)
  return found
}

/** Another site's page with a frame for each URL. `messages` are what the frames post to it. */
async function embed(urlsFor) {
  let html = ''
  const site = await listen(
    http.createServer((_, response) => response.setHeader('Content-Type', 'text/html').end(html)),
  )
  const origin = `http://127.0.0.1:${site.port}`
  const frames = (await urlsFor(origin)).map((url) => `<iframe src="${url}"></iframe>`)
  html = `<script>messages = []; onmessage = ({ data }) => messages.push(data)</script>${frames.join('')}`
  const page = await chromium.newPage()
  const frameAt = (index) => page.locator('iframe').nth(index).contentFrame()
  return { page, frameAt, open: () => page.goto(origin), messages: () => page.evaluate('messages') }
}

test("a private preview of Vite opens from sleep in another site's frame, hot-reloads, and lets the sandbox sleep", async () => {
  const sandbox = await platform.sandbox({ memoryMiB: 1024, diskMiB: 2048, idleSeconds: 15 })
  const archive = await buffer(tar.create({ cwd: root }, [...packagesOf('vite')]))
  await sandbox.files.unpack('app', archive)
  const main = (text) => `document.querySelector('h1').textContent = '${text}'; import.meta.hot.accept()`
  await sandbox.files.write('app/index.html', '<!doctype html><h1></h1><script type="module" src="/main.js"></script>')
  await sandbox.files.write('app/main.js', main('first'))
  await sandbox.services.set('vite', { cmd: 'node node_modules/vite/bin/vite.js', cwd: 'app', port: 5173 })
  await sandbox.services.wait('vite', { timeoutSeconds: 300 })

  const { page, frameAt, open, messages } = await embed(async (relayConsoleTo) => {
    const { browserUrl } = await sandbox.previews.create({ port: 5173, relayConsoleTo, script: 'injected = true' })
    return [`${browserUrl}#place`]
  })
  await sandbox.standby({ tier: 'disk' })
  await open()
  const heading = () => frameAt(0).locator('h1').textContent()
  await expect.poll(heading).toBe('first')
  const frame = page.frames()[1]
  expect(
    await frame.evaluate('[injected, location.search, location.hash, document.cookie, document.referrer]'),
  ).toEqual([true, '', '#place', '', ''])
  await expect
    .poll(messages)
    .toContainEqual(expect.objectContaining({ source: 'catnap', message: '[vite] connected.' }))
  await frame.evaluate(
    'notReloaded = true; setTimeout(() => { throw new Error("thrown") }); void Promise.reject(new Error("rejected"))',
  )
  for (const [type, text] of [
    ['error', 'thrown'],
    ['unhandledrejection', 'rejected'],
  ])
    await expect
      .poll(messages)
      .toContainEqual(expect.objectContaining({ type, message: expect.stringContaining(text) }))
  await sandbox.files.write('app/main.js', main('second'))
  await expect.poll(heading).toBe('second')

  await expect.poll(stateOf(sandbox)).toBe('frozen')
  const before = await sandbox.usage()
  await sleep(IDLE_TAB_MS)
  const after = await sandbox.usage()
  const [awakeMs, asleepMs] = ['runningMs', 'standbyMs'].map((name) => after[name] - before[name])
  console.log(
    `With the tab open, the sandbox slept ${((100 * asleepMs) / (awakeMs + asleepMs)).toFixed(1)}% of the time`,
  )
  expect(awakeMs).toBeGreaterThan(0)
  expect(asleepMs / (awakeMs + asleepMs)).toBeGreaterThanOrEqual(0.9)

  await sandbox.files.write('app/main.js', main('third'))
  await expect.poll(heading).toBe('third')
  expect(await frame.evaluate('notReloaded')).toBe(true)
})

test("one preview's page cannot use another's cookie", async () => {
  const serve = { name: 'web', cmd: 'python3 -um http.server 8000 2>requests', port: 8000 }
  const [mine, theirs] = [await platform.sandbox({ services: [serve] }), await platform.sandbox({ services: [serve] })]
  const previews = []
  for (const sandbox of [mine, theirs]) {
    await sandbox.files.write('index.html', '<h1>here</h1>')
    await sandbox.services.wait('web')
    previews.push(await sandbox.previews.create({ port: 8000 }))
  }
  const { page, frameAt, open } = await embed(() => previews.map(({ browserUrl }) => browserUrl))
  await open()
  for (const index of [0, 1]) await expect.poll(() => frameAt(index).locator('h1').textContent()).toBe('here')

  const [myFrame, theirFrame] = previews.map(({ url }) => page.frames().find((frame) => frame.url() === url))
  await myFrame.evaluate(async (url) => {
    const load = (tag) =>
      new Promise((resolve) =>
        document.body.append(
          Object.assign(document.createElement(tag), { src: `${url}stolen`, onload: resolve, onerror: resolve }),
        ),
      )
    await Promise.allSettled([
      fetch(`${url}stolen`, { credentials: 'include', mode: 'no-cors' }),
      fetch(`${url}stolen`, { credentials: 'include', mode: 'no-cors', method: 'POST', referrerPolicy: 'no-referrer' }),
      new Promise((resolve) => new WebSocket(`${url.replace('http', 'ws')}stolen`).addEventListener('close', resolve)),
      ...['script', 'img', 'iframe'].map(load),
    ])
  }, previews[1].url)
  expect(await theirFrame.evaluate('fetch("/own").then(({ status }) => status)')).toBe(404)
  const requests = await sh(theirs, 'cat requests')
  expect(requests).toContain('/own')
  expect(requests).not.toContain('stolen')
})
