// The pages for whoever runs a platform.
import path from 'node:path'
import { expect } from 'vitest'

async function expectSignsIn({ browser }, link) {
  const tab = await browser.newPage()
  await tab.goto(link)
  await tab.getByRole('heading', { name: 'Sandboxes', exact: true }).waitFor()
}

export default {
  'docs/architecture.md': {
    'QEMU microvm': 'a diagram',
    thaw: 'a diagram',
  },

  'docs/projects.md': {
    async 'key revoke'(reader, text) {
      await reader.sh(text, { KEY_ID: (await reader.catnap.keys.create({ role: 'viewer' })).id })
    },
    async 'project create'(reader, text) {
      await reader.sh(text, { PROJECT_ID: (await reader.platform.project()).id })
    },
  },

  'docs/usage.md': {
    async '--csv'(reader, text) {
      await reader.hasSandbox({}, { labels: { team: 'tools' } })
      await reader.sandbox.standby()
      await expect.poll(() => reader.sh('catnap usage')).toContain('review-42')
      expect(await reader.sh(`${text}cat usage.csv`)).toMatch(/review-42[^]*tools[^]*always[^]*^"\d{4}-\d\d-\d\d",/im)
    },
    async monthlySpendCapUsd(reader, text) {
      await reader.js(text)
      expect(reader.printed).toMatch(/\d[^]*tools/)
    },
    'catnap prices': async (reader, text) => expect(await reader.sh(text)).toContain('0.04'),
    'catnap spend': async (reader, text) => expect(await reader.sh(text)).toContain('200'),
  },

  'docs/events.md': {
    'catnap events': (reader, text) => reader.sh(text),
    'webhook create': async (reader, text) => expect(await reader.sh(text)).toMatch(/whsec_[^]*hooks\.example\.com/),
    'catnap audit': async (reader, text) => expect(await reader.sh(text)).toContain('webhook.created'),
  },

  'docs/dashboard.md': {
    'catnap dashboard': async (reader, text) => expectSignsIn(reader, /^http\S+/m.exec(await reader.sh(text))[0]),
    dashboardLink: async (reader, text) => expectSignsIn(reader, (await reader.js(text)).url),
  },

  'docs/deployment.md': {
    '--print-env': 'test/deploy/deploy.test.ts runs it, against a stand-in for Cloudflare',
    'host install': 'it needs KVM; test/deploy/host-install.test.ts runs it as far as its refusal to emulate',
  },

  'docs/upgrades.md': {
    '--dry-run': 'test/long/deploy.test.ts runs it, against a stand-in for Cloudflare',
    'host upgrade': 'test/e2e/operations.test.ts runs it, with a stand-in for systemd',
  },

  'docs/monitoring.md': { 'catnap health': 'test/e2e/operations.test.ts runs it, beside an installed host' },

  'docs/backup.md': {
    umask: 'test/e2e/operations.test.ts runs it, on a platform that it has stopped',
    '-xpf': 'test/e2e/operations.test.ts runs it, and starts the copy',
  },

  'docs/hosts.md': {
    async 'host add'(reader, text) {
      reader.token = /catnap_join_\w+/.exec(await reader.sh(text))[0]
    },
    async 'hostd/main.ts'(reader, text) {
      const { hosts } = reader.catnap
      reader.link('bin', 'hostd', 'dist')
      const hostd = reader.start(text, {
        TOKEN: reader.token,
        '/var/lib/catnap/host': path.join(reader.folder, 'host'),
      })
      await hostd.shows(/holding a lease/)
      expect((await hosts.get('rack-1')).state).toBe('ready')
      await hostd.interrupt()
      await hosts.remove('rack-1', { force: true })
    },
  },
}
