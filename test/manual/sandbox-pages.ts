// The pages about a sandbox and what is in it.
import fs from 'node:fs'
import path from 'node:path'
import { expect } from 'vitest'
import { newScreen } from '../e2e/clients.ts'
import { sh } from '../e2e/platform.ts'
import { UNIT_TEST } from './outside.ts'

export default {
  'docs/sandboxes.md': {
    async 'sandbox.update'(reader, text) {
      expect((await reader.js(text)).sandbox.info).toMatchObject({ memoryMiB: 2048, idleSeconds: 60 })
    },
  },

  'docs/commands.md': {
    async untrustedText(reader, text) {
      reader.scope.untrustedText = '--help; $(reboot)'
      await reader.hasSandbox({
        'project/test_sum.py': UNIT_TEST,
        'build.sh': '#!/bin/sh\necho built\n',
        'notes.txt': reader.scope.untrustedText,
      })
      await reader.js(text)
    },
    'catnap sandbox exec': async (reader, text) => expect(await reader.sh(text)).toContain('Ran 1 test'),
    async 'processes.start'(reader, text) {
      await reader.js(text)
      expect(reader.printed).toBe('built\nexited 0\n')
    },
    'process logs': async (reader, text) => expect(await reader.sh(text)).toBe('built\n'),
  },

  'docs/files.md': {
    async 'files.unpack'(reader, text) {
      await reader.hasSandbox()
      expect(await reader.js(text)).toMatchObject({ start: 'print', items: [] })
      expect(await reader.sandbox.files.readText('copy/main.py')).toContain('hello')
    },
    async 'sandbox cp'(reader, text) {
      reader.write({ 'project/README.md': 'Read me.', 'project/node_modules/large': '' })
      expect(await reader.sh(text)).toContain('Read me.')
      expect(await sh(reader.sandbox, 'ls project')).toBe('README.md')
    },
    async 'files.watch'(reader, text) {
      await reader.sandbox.processes.start('while sleep 0.2; do date >src/now; done')
      await reader.js(text, { until: /now/ })
    },
  },

  'docs/code.md': {
    async 'import pandas'(reader, text) {
      reader.scope.csv = 'month,sold\n1,3\n2,5\n'
      const { png, error } = await reader.js(text)
      expect([error, png.toString('latin1', 1, 4)]).toEqual([null, 'PNG'])
    },
    async '--save'(reader, text) {
      await reader.sh(text)
      expect(fs.readdirSync(path.join(reader.folder, 'charts'))).toContainEqual(expect.stringMatching(/\.png$/))
    },
    async 'code.stream'(reader, text) {
      await reader.js(text)
      expect(reader.printed).toMatch(/^0\n[^]*8\n$/)
    },
  },

  'docs/services.md': {
    async 'services.wait'(reader, text) {
      await reader.js(text)
      expect(await sh(reader.sandbox, 'curl -s localhost:8000')).toContain('Directory listing')
    },
    async 'service logs'(reader, text) {
      await reader.hasSandbox()
      const shell = reader.start(text)
      await sh(reader.sandbox, 'until curl -s localhost:8000; do sleep 1; done')
      await shell.shows(/"GET \/ HTTP/)
      await shell.interrupt()
    },
  },

  'docs/sessions.md': {
    async '--connect'(reader, text) {
      const terminals = []
      for (const line of text.trim().split('\n')) {
        terminals.push(reader.start(line, {}, { tty: true }))
        await terminals.at(-1).shows(/user@.*\$/)
      }
      terminals[2].type('echo $((6 * 7))th; exit\r')
      for (const terminal of terminals.slice(1)) expect(await terminal.ends()).toContain('42th')
      terminals[0].type('\x1d')
      expect(await terminals[0].ends()).not.toContain('42th')
    },
    async createToken(reader, text) {
      await reader.hasSandbox({ 'src/main.py': '' })
      await reader.js(text)
    },
    async attachTerminal(reader, text) {
      const xterm = (reader.scope.xterm = newScreen())
      const { terminal } = await reader.js(text)
      xterm.input('echo $((6 * 7)); exit\r')
      await xterm.shows('42')
      await terminal.ended
    },
    async 'session.open'(reader, text) {
      await reader.js(text)
      expect(reader.printed).toMatch(/main\.py[^]*exitCode: 0/)
    },
  },

  'docs/checkpoints.md': {
    async 'sandbox.rollback'(reader, text) {
      await reader.hasSandbox({ 'package.json': '{"scripts": {"risky-migration": "echo done >migrated"}}' })
      const { copies, fresh } = await reader.js(text)
      expect([copies.length, await sh(fresh, 'ls'), await sh(copies[19], 'ls')]).toEqual([
        20,
        'package.json',
        'package.json',
      ])
      for (const copy of [fresh, ...copies]) await copy.delete()
      await reader.catnap.checkpoints.delete('deps-installed')
    },
    '--snapshot': (reader, text) => reader.sh(text, { SANDBOX: reader.sandbox.id }),
  },

  'docs/storage.md': {
    async 'volumes.create'(reader, text) {
      await reader.js(text)
      expect(reader.printed).toBe('done\n\n')
      await reader.sandbox.delete()
    },
    async '--volume'(reader, text) {
      const sandbox = await reader.catnap.sandboxes.get((await reader.sh(text)).trim())
      expect(await sh(sandbox, 'mountpoint -q /data && cat /results/report.txt')).toBe('done')
    },
  },

  'docs/trace.md': {
    async 'sandbox.trace'(reader, text) {
      await reader.hasSandbox()
      for (let count = 0; count < 121; count++) await reader.sandbox.files.write('count', String(count))
      await reader.js(text)
      expect(reader.printed).toMatch(/^121 /)
    },
    async '--follow'(reader, text) {
      const shell = reader.start(text, { SANDBOX: reader.sandbox.id })
      await reader.sandbox.exec('echo followed')
      await shell.shows(/echo followed/)
      await shell.interrupt()
    },
  },
}
