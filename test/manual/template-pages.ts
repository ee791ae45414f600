import fs from 'node:fs'
import path from 'node:path'
import { expect } from 'vitest'
import { sh } from '../e2e/platform.ts'
import { busyboxLayer, push } from '../e2e/registry.ts'
import { outside } from './outside.ts'

export default {
  'docs/templates.md': {
    async './my-app'(reader, text) {
      reader.write({
        'my-app/Dockerfile': 'FROM scratch\nCOPY busybox /\nCMD ["/busybox", "httpd", "-f", "-p", "3000"]\n',
      })
      fs.copyFileSync('/bin/busybox', path.join(reader.folder, 'my-app/busybox'))
      expect(await reader.sh(text)).toMatch(/^web:1\nsb\w+\n$/m)
    },
    async 'templates.build'(reader, text) {
      const server = "require('http').createServer((_, reply) => reply.end('up')).listen(3000)"
      reader.scope.url = (await outside(reader, { 'index.js': server })).gitUrl
      expect(await sh((await reader.js(text)).sandbox, 'curl -s localhost:3000')).toBe('up')
    },
    async '--registry'(reader, text) {
      await push('acme/app:1.2', [busyboxLayer()])
      await reader.sh(text)
    },
    async '--mount=type=secret'({ catnap }, dockerfile) {
      await catnap.secrets.set('npm', { value: 'the-token-for-npm', hosts: ['registry.npmjs.org'] })
      const files = {
        'package.json': '{"scripts": {"postinstall": "echo $NPM_TOKEN >token"}}',
        'package-lock.json': '{"lockfileVersion": 3, "packages": {}}',
        '.npmrc': 'audit=false\nupdate-notifier=false\n',
      }
      await catnap.templates.build({ name: 'private', dockerfile, context: { files }, secrets: { NPM_TOKEN: 'npm' } })
      expect(await sh(await catnap.sandboxes.create({ template: 'private' }), 'cat token')).toBe(
        'catnap_secret_npm_placeholder',
      )
    },
  },
}
