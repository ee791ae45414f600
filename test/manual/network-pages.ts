// The pages about what goes out of a sandbox, and what comes in.
import { expect, vi } from 'vitest'
import { curl, webServer } from '../e2e/internet.ts'
import { sh } from '../e2e/platform.ts'
import { appKey, outside, storeGitHubToken } from './outside.ts'

export default {
  'docs/network.md': {
    async "preset: 'npm'"(reader, text) {
      expect((await (await reader.js(text)).sandbox.refresh()).network).toMatchObject({ default: 'deny', rules: [] })
    },
    async 'untrusted.py'(reader, text) {
      const rules = [
        { host: 'db.example.com', action: 'ask' },
        { host: 'good.test', action: 'allow' },
        { host: '*.test', action: 'deny' },
      ]
      reader.write({ 'untrusted.py': 'print(6 * 7)', 'policy.json': JSON.stringify({ rules }) })
      expect(await reader.sh(text, { SANDBOX: reader.sandbox.id })).toMatch(/^42\n/)
    },
    async 'HTTP/1.1 403'({ sandbox }, text) {
      const reply = (await sh(sandbox, 'curl -si https://evil.test')).split(/\r?\n/)
      expect(reply).toEqual(expect.arrayContaining(text.trim().split('\n')))
    },
    async onApprovals(reader, text) {
      const { url } = await webServer(undefined, { secure: false })
      const held = curl(reader.sandbox, url('db.example.com'))
      await expect.poll(() => reader.sandbox.network.approvals()).toHaveLength(1)
      await reader.js(text)
      expect(await held).toEqual([{ status: 200, body: 'hello' }])
    },
  },

  'docs/secrets.md': {
    async 'git clone'(reader, text) {
      reader.server = await outside(reader)
      await reader.sh(text)
    },
    async MODEL_KEY(reader, text) {
      reader.env.MODEL_KEY = 'the-key-of-the-model'
      await sh((await reader.js(text)).sandbox, 'curl -f -H "X-Api-Key: $MODEL_KEY" https://api.example.com')
      expect(reader.server.requests.at(-1).headers['x-api-key']).toBe(reader.env.MODEL_KEY)
    },
    async '{{secret.model}}'({ sandbox, server, env }, text) {
      await sandbox.network.set({ rules: [JSON.parse(text)] })
      await sh(sandbox, 'curl -f https://api.example.com')
      expect(server.requests.at(-1).headers.authorization).toBe(`Bearer ${env.MODEL_KEY}`)
    },
    async 'set-github-app'(reader, text) {
      reader.write({ 'app.pem': appKey() })
      await reader.sh(text)
    },
  },

  'docs/recordings.md': {
    async 'record: true'(reader, text) {
      reader.server = await outside(reader)
      await reader.js(text)
      expect(reader.server.requests).toHaveLength(1)
    },
    async '--replay'(reader, text) {
      expect(await reader.sh(text, { SANDBOX: reader.scope.live.id })).toContain('This is shop.example.')
      expect(reader.server.requests).toHaveLength(1)
    },
  },

  'docs/workspaces.md': {
    async 'depth: 1'(reader, text) {
      await Promise.all([outside(reader), storeGitHubToken(reader)])
      expect(await sh((await reader.js(text)).sandbox, 'ls')).toBe('test_sum.py')
    },
    '--source-secret': async (reader, text) => expect(await reader.sh(text)).toContain('Ran 1 test'),
  },

  'docs/previews.md': {
    async browserUrl(reader, text) {
      await reader.hasSandbox({ 'index.html': '<!doctype html><h1>Mine</h1><script>console.warn("careful")</script>' })
      reader.scope.iframe = {}
      const { iframe } = await reader.js(text)
      reader.tab = await reader.browser.newPage()
      await reader.tab.goto((await webServer(undefined, { secure: false })).url('127.0.0.1'))
      await reader.tab.setContent(`<iframe id="iframe" src="${iframe.src}"></iframe>`)
      expect(await reader.tab.frameLocator('iframe').locator('h1').textContent()).toBe('Mine')
    },
    async 'sandbox forward'(reader, text) {
      await reader.sandbox.services.set('database', { cmd: 'python3 -m http.server 5432', port: 5432 })
      await reader.sandbox.services.wait('database')
      const shell = reader.start(text, { SANDBOX: reader.sandbox.id })
      await shell.shows(/http:\/\/8000-[^]*15432/)
      expect(await (await vi.waitFor(() => fetch('http://127.0.0.1:15432'))).text()).toContain('Mine')
      await shell.interrupt()
    },
    async addEventListener({ sandbox, tab }, text) {
      const shown = []
      await tab.exposeFunction('show', (...values) => shown.push(values.slice(0, 3)))
      const { browserUrl } = await sandbox.previews.create({ port: 8000, relayConsoleTo: '*' })
      await tab.evaluate(`${text}; iframe.src = '${browserUrl}'`)
      await expect.poll(() => shown).toContainEqual(['console', 'warn', 'careful'])
    },
  },
}
